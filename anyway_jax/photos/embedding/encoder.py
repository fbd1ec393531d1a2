"""What embeds the photos: a published network or a trained run, in a form that a file can hold."""

import dataclasses
import functools
import hashlib
import json
import numbers
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from anyway_jax.encoders.kernels.products import has_bfloat16_products, with_rounded_matrices
from anyway_jax.encoders.pretrained.files import PUBLISHED, WEIGHTS, locate
from anyway_jax.encoders.pretrained.network import own_colours, own_size, read_network
from anyway_jax.encoders.pretrained.vit import ViT
from anyway_jax.episodes.episode import as_float
from anyway_jax.errors import InputError
from anyway_jax.methods.learner import Spec
from anyway_jax.runs import shipped
from anyway_jax.storage import visible
from anyway_jax.training import named_arrays

DEFAULT_ENCODER = "dinov2-with-registers-small"
MOST_TILES = 8

Source = str | os.PathLike[str]
Embed = Callable[[np.ndarray], jax.Array]
"""From uint8 images to one row of features each."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoder:
    """Plain data, so that it can be saved or pickled. The network is built on first use.

    Attributes:
        name: The network's source, the run's folder, or the shipped model's name.
        digest: Tells this encoder from all others, wherever its files are.
        input_shape: The height, width and channels that images are brought to.
        invert: Whether it was trained with black and white changed round.
        revision: For a published network, what pins its weights.
        colours: Its own mean and deviation of each colour, if it has those.
        config: For a run, the keys of its config that build its learner.
        classes: For a run, the number of its training classes.
        weights: For a run, its variables by name.
        tiles: A photo is embedded in so many parts each way.
        rounded_by: If set, a transformer multiplies in bfloat16 where the processor is faster at
            that, and first did so with this version of jaxlib. A model file keeps it, since it
            knows a photo again by its embedding.
    """

    name: str = dataclasses.field(compare=False)
    digest: str
    input_shape: tuple[int, ...]
    invert: bool = False
    revision: str | None = None
    colours: Sequence[Sequence[float]] | None = dataclasses.field(default=None, compare=False)
    config: dict[str, Any] | None = dataclasses.field(default=None, compare=False)
    classes: int = 0
    weights: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, compare=False)
    tiles: int = 1
    rounded_by: str = ""

    def function(self) -> Embed:
        """The compiled network, which equal encoders share."""
        return _compile(self)


def open_encoder(source: Source) -> Encoder:
    """The encoder behind a network's name, repository or folder, a run or a shipped model."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"encoder must be a name, a folder or None, but is {source!r}.")
    name = os.fspath(source)
    if shipped.folder_of(source):
        return _of_run(source, name)
    folder = Path(name).expanduser()
    is_run = name not in PUBLISHED and visible(folder).is_dir() and not (folder / WEIGHTS).exists()
    return _of_run(folder, str(folder.resolve())) if is_run else _of_network(name)


def tiled(encoder: Encoder, tiles: int) -> Encoder:
    """An encoder from `open_encoder`, looking at so many parts of a photo each way."""
    if not isinstance(tiles, numbers.Integral) or not 1 <= tiles <= MOST_TILES:
        raise InputError(f"tiles must be a whole number from 1 to {MOST_TILES}, but is {tiles!r}.")
    digest = encoder.digest if tiles == 1 else _digest(encoder.digest, "tiles", int(tiles))
    return dataclasses.replace(encoder, digest=digest, tiles=int(tiles))


def reopen(stored: Encoder, source: Source | None, tiles: int | None = None) -> Encoder:
    """A model file's encoder, ready for use; from `source` if the user names one.

    A file may come from anybody. So code outside this package runs only if the user names the run.
    """
    if tiles not in (None, stored.tiles):
        raise InputError(
            f"The model was fitted with --tiles={stored.tiles}. Leave that out, or fit the "
            "labelled photos with --afresh, naming the encoder."
        )
    if source is not None:
        return _require_same(stored, tiled(open_encoder(source), stored.tiles))
    folder = Path(stored.name)
    if stored.config is None and folder.is_absolute() and not visible(folder).exists():
        raise InputError(
            f"This model's encoder was in {stored.name}, which is gone. "
            "Name its new folder, as in --encoder=FOLDER"
        )
    if stored.config is not None:
        from anyway_jax.runs.config import flattened
        from anyway_jax.runs.factories import code_keys

        config = flattened(stored.config)  # As it will be read: a nested key may hide a dotted one.
        for key in code_keys(config):
            raise InputError(
                f"This model's encoder runs the code in {config[key]}, which "
                "a model file may not import. If you trust it, name its run as the encoder, "
                f"as in --encoder={stored.name}"
            )
    return stored


def as_known(stored: Encoder, given: Encoder) -> Encoder:
    """`given`, as a model file knows it if both are of one run or network.

    A run's digest changes when the library gains a setting. So the settings that both have are
    compared, and the weights.
    """
    if stored.config is None or given.config is None:
        is_same = given.digest == stored.digest
        return dataclasses.replace(given, rounded_by=stored.rounded_by) if is_same else given
    known, settings = dataclasses.replace(given, digest=stored.digest), _recipe(given.config)
    is_same = (
        known == stored
        and all(settings.get(key, value) == value for key, value in _recipe(stored.config).items())
        and all(
            np.array_equal(one, stored.weights.get(name, ())) for name, one in given.weights.items()
        )
    )
    return known if is_same else given


def _require_same(fitted: Encoder, given: Encoder) -> Encoder:
    """Refuses another encoder, whose embeddings would mean nothing to the model."""
    if given.config is None and given.revision == fitted.revision and given.tiles == fitted.tiles:
        return dataclasses.replace(fitted, name=given.name)  # with the colours of its embeddings
    given = as_known(fitted, given)
    if given.digest != fitted.digest:
        raise InputError(
            f"The model was fitted with the encoder {fitted.name}, and {given.name} has other "
            "weights. Leave the encoder out, or name that one. To change the encoder, use fit."
        )
    return given


def arithmetic(encoder: Encoder) -> str:
    """Names the platform and the width of floats, which set an embedding's last digits."""
    products = "-bfloat16" if _is_rounded(encoder) else ""
    return f"{jax.default_backend()}-{jax.dtypes.canonicalize_dtype(float)}{products}"


def repeats(encoder: Encoder) -> bool:
    """Whether it gives here the embeddings that it first gave. Rounded ones follow every detail."""
    return encoder.rounded_by in ("", _rounds_by())


def _rounds_by() -> str:
    """What a new transformer's `rounded_by` is here."""
    return jaxlib.__version__ if has_bfloat16_products() else ""


def _is_rounded(encoder: Encoder) -> bool:
    return bool(encoder.rounded_by) and has_bfloat16_products()


def _of_network(source: str) -> Encoder:
    files = locate(source)
    side = own_size(files)
    module = read_network(files, side).module  # Refuses an unknown kind before any photo is read.
    colours = own_colours(files)
    return Encoder(
        name=files.source,
        digest=_digest(files.revision, side, *colours or ()),
        colours=colours,
        input_shape=(side, side, 3),
        revision=files.revision,
        rounded_by=_rounds_by() if isinstance(module, ViT) else "",
    )


def _of_run(run: Source, name: str) -> Encoder:
    from anyway_jax.runs import config, loading

    model = loading.load(run)
    loading.require_images(model, f"The run {name}")
    flat = config.flattened(model.config)
    kept = {k: v for k, v in flat.items() if k.startswith(("learner.", "encoder.", "features."))}
    weights = jax.device_get(named_arrays.flatten(model.variables))
    return Encoder(
        name=name,
        digest=_digest(model.digest, _recipe(kept), model.spec.input_shape, model.inverted),
        input_shape=model.spec.input_shape,
        invert=model.inverted,
        config=kept,
        classes=model.spec.classes,
        weights=weights,
    )


def _recipe(config: dict[str, Any]) -> dict[str, str]:
    """Settings without weights change the features too. A factory's file may move with its run."""
    return {
        k: json.dumps(Path(v).name if k.endswith(".name") else v) for k, v in sorted(config.items())
    }


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@functools.lru_cache(maxsize=2)
def _compile(encoder: Encoder) -> Embed:
    embed, variables = _published(encoder) if encoder.config is None else _trained(encoder)

    @jax.jit
    def compiled(variables: Any, images: jax.Array) -> jax.Array:
        # A GPU or TPU would round to 10 or 7 bits, and a model file may be used on any platform.
        with jax.default_matmul_precision("highest"):
            return embed(variables, as_float(images))

    return functools.partial(compiled, jax.device_put(variables))


def _published(encoder: Encoder) -> tuple[Callable[..., Any], Any]:
    colours = tuple(map(tuple, encoder.colours)) if encoder.colours else None
    network = read_network(locate(encoder.name, encoder.revision), encoder.input_shape[0], colours)

    def embed(variables: Any, images: jax.Array) -> Any:
        return network.module.apply(variables, network.prepare(images), mask=None, train=False)

    return embed, with_rounded_matrices(network.load()) if _is_rounded(encoder) else network.load()


def _trained(encoder: Encoder) -> tuple[Callable[..., Any], Any]:
    from anyway_jax.runs.loading import model_from

    spec = Spec(input_shape=encoder.input_shape, classes=encoder.classes)
    model = model_from(encoder.config or {}, encoder.weights, spec)
    return model.learner.embed, model.variables
