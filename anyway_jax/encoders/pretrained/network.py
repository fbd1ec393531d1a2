"""A published network: its architecture and its weights, read from its files."""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from jaxtyping import Array, Float

from anyway_jax.encoders.pretrained import dinov2, resnet
from anyway_jax.encoders.pretrained.files import CONFIG, WEIGHTS, Files, preprocessor_of
from anyway_jax.episodes.episode import as_pixels
from anyway_jax.errors import InputError

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_PREFIXES = ("", "dinov2.", "resnet.")  # A checkpoint with a classifier nests the network.

Colours = tuple[tuple[float, ...], ...]
"""The mean of each colour, and then the deviation of each."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Network:
    """A module for normalised images of `side` by `side` pixels, and the way to its weights."""

    module: nn.Module
    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    path: Path
    convert: Callable[[dinov2.Read], dict[str, Any]]

    @functools.cached_property
    def shapes(self) -> dict[str, Any]:
        """The shapes of the module's variables."""
        blank = jax.ShapeDtypeStruct((1, self.side, self.side, 3), jnp.float32)
        return jax.eval_shape(
            lambda x: self.module.init(jax.random.key(0), x, mask=None, train=False), blank
        )

    def prepare(self, x: Float[Array, "n height width channels"]) -> Float[Array, "n side side 3"]:
        """Resizes the whole frame of grey or colour images, and normalises it."""
        if x.ndim != 4 or x.shape[-1] not in (1, 3):
            raise InputError(
                "A pretrained encoder takes images of shape [height, width, 1 or 3], "
                f"but these have the shape {x.shape[1:]}."
            )
        x = as_pixels(x)
        if x.shape[1:3] != (self.side, self.side):
            shape = (len(x), self.side, self.side, x.shape[-1])
            x = jax.image.resize(x, shape, "bicubic").clip(0, 1)
        mean, std = (np.asarray(v, np.float32).reshape(1, 1, 1, 3) for v in (self.mean, self.std))
        return (x - mean) / std

    def load(self) -> dict[str, Any]:
        """Reads the module's variables into host memory."""
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                variables = self.convert(functools.partial(_read, file, frozenset(file.keys())))
            return jax.tree.map(_checked, variables, self.shapes)
        except (safetensors.SafetensorError, OSError, ValueError) as error:
            raise InputError(
                f"{self.path} is damaged or does not fit its {CONFIG}: {error}. "
                "Delete it and download it again."
            ) from error


def _read(file: Any, names: frozenset[str], name: str) -> np.ndarray:
    for prefix in _PREFIXES:
        if prefix + name in names:
            return np.asarray(file.get_tensor(prefix + name), np.float32)
    raise ValueError(f"it lacks {name}")


def _checked(array: np.ndarray, wanted: jax.ShapeDtypeStruct) -> np.ndarray:
    if array.shape != wanted.shape:
        raise ValueError(f"a tensor has the shape {array.shape} where {wanted.shape} is needed")
    return np.ascontiguousarray(array)


def own_colours(files: Files) -> Colours | None:
    """The mean and deviation in the network's preprocessor file, unless they are ImageNet's."""
    if (path := preprocessor_of(files)) is None:
        return None
    try:
        given = json.loads(path.read_bytes())
        mean, std = (np.broadcast_to(given.get(f"image_{k}", v), 3) for k, v in _IMAGENET.items())
        if not given.get("do_normalize", True):
            mean, std = np.zeros(3), np.ones(3)
        # The file's statistics are those of the bytes times this factor, and ours of bytes / 255.
        factor = (
            255 * given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 255
        )
        found = np.array([mean, std], float) / factor
        if not np.isfinite(found).all() or found[1].min() <= 0:
            raise ValueError("its deviations must be above 0")
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} gives no mean and deviation ({error}). Repair it.") from error
    return None if np.allclose(found, [*_IMAGENET.values()]) else tuple(map(tuple, found.tolist()))


@functools.lru_cache(maxsize=8)
def read_network(files: Files, side: int, own: Colours | None = None) -> Network:
    """Reads the config, but not yet the weights. `own` takes the place of its colours."""
    path = files.folder / CONFIG
    try:
        config = json.loads(path.read_bytes())
        module, convert = _architecture(config, side)
        colours = _IMAGENET | config.get("pretrained_cfg", {})
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a network's config ({error!r}). Delete it and download it again."
        ) from error
    mean, std = own or (tuple(colours["mean"]), tuple(colours["std"]))
    weights = files.folder / WEIGHTS
    return Network(module=module, side=side, mean=mean, std=std, path=weights, convert=convert)


def _architecture(config: dict[str, Any], side: int) -> tuple[nn.Module, Callable[..., Any]]:
    kind = config.get("model_type") or config["architecture"]
    if kind == "dinov2":
        transformer = dinov2.from_config(config)
        if side < transformer.patch:
            raise InputError(f"image_size must be at least {transformer.patch}, but is {side}.")
        return transformer, functools.partial(dinov2.convert, transformer, side=side)
    if kind.startswith("resnet"):
        network = resnet.from_config(config)
        return network, functools.partial(resnet.convert, network, timm="architecture" in config)
    raise InputError(f"A network of the kind {kind!r} is not supported. Choose DINOv2 or a ResNet.")
