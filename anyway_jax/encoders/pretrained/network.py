"""A published network: its architecture and its weights, read from its files."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from jaxtyping import Array, Float

from anyway_jax.encoders.pretrained import families, resnet
from anyway_jax.encoders.pretrained.families import IMAGENET, Colours, Read
from anyway_jax.encoders.pretrained.files import CONFIG, WEIGHTS, Files, preprocessor_of
from anyway_jax.encoders.pretrained.vit import ViT
from anyway_jax.episodes.episode import as_pixels
from anyway_jax.errors import InputError
from anyway_jax.progress import notice

IMAGE_SIZE = 224
# A checkpoint with a classifier or a second tower nests the network.
_PREFIXES = ("", "dinov2.", "dinov2_with_registers.", "vit.", "vision_model.", "resnet.")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Network:
    """A module for normalised images of `side` by `side` pixels, and the way to its weights."""

    module: ViT | resnet.ResNet
    side: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    path: Path
    convert: Callable[[Read, Any], dict[str, Any]]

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
        """Reads the module's variables into host memory, and no other tensor of the file."""
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                read = functools.partial(_read, file, frozenset(file.keys()))
                variables = self.convert(read, self.shapes)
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
    """The mean and deviation in the network's preprocessor file, unless they are its family's."""
    if (path := preprocessor_of(files)) is None:
        return None
    with _config_of(files) as config:
        usual = family.colours if (family := families.family_of(config)) else IMAGENET
    with _json(path, "gives no mean and deviation ({}). Repair it") as given:
        mean, std = (
            np.broadcast_to(given.get(key, default), 3)
            for key, default in zip(("image_mean", "image_std"), usual, strict=True)
        )
        if not given.get("do_normalize", True):
            mean, std = np.zeros(3), np.ones(3)
        # The file's statistics are those of the bytes times this factor, and ours of bytes / 255.
        factor = (
            255 * given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 255
        )
        found = np.array([mean, std], float) / factor
        if not np.isfinite(found).all() or found[1].min() <= 0:
            raise ValueError("its deviations must be above 0")
    return None if np.allclose(found, usual) else tuple(map(tuple, found.tolist()))


def own_size(files: Files) -> int:
    """The side that the network was trained on, or that its preprocessor gives, or else 224."""
    with _config_of(files) as config:
        if side := _only_size(config):
            return side
    if (path := preprocessor_of(files)) is None:
        return IMAGE_SIZE
    with _json(path, "gives no size ({}). Repair it") as given:
        cropped = given.get("do_center_crop", True) and given.get("crop_size")
        return families.side_of(cropped or given.get("size") or IMAGE_SIZE)


def _only_size(config: dict[str, Any]) -> int | None:
    family = families.family_of(config)
    if family is None or not family.one_size:
        return None
    return families.side_of(families.image_tower(family, config)["image_size"])


@functools.lru_cache(maxsize=8)
def read_network(files: Files, side: int, own: Colours | None = None) -> Network:
    """Reads the config, but not yet the weights. `own` takes the place of its colours."""
    with _config_of(files) as config:
        family = families.family_of(config)
        module, convert = _transformer(family, config, side) if family else _resnet(config)
        usual, timm = family.colours if family else IMAGENET, config.get("pretrained_cfg", {})
        mean, std = own or (tuple(timm.get("mean", usual[0])), tuple(timm.get("std", usual[1])))
    weights = files.folder / WEIGHTS
    return Network(module=module, side=side, mean=mean, std=std, path=weights, convert=convert)


def _transformer(family: families.Family, config: dict[str, Any], side: int) -> tuple[Any, Any]:
    module = families.from_config(family, config)
    if side < module.design.patch:
        raise InputError(
            f"image_size must be at least {module.design.patch}, the side of this network's "
            f"patches, but is {side}."
        )
    if (trained := _only_size(config)) not in (None, side):
        notice(f"This network was trained on {trained} pixels a side, but image_size is {side}.")
    return module, functools.partial(families.convert, family, module.design)


def _resnet(config: dict[str, Any]) -> tuple[Any, Any]:
    kind = config.get("model_type") or config["architecture"]
    if not kind.startswith("resnet"):
        raise InputError(
            f"A network of the kind {kind!r} is not supported. Choose DINOv2, CLIP, SigLIP or ViT "
            "in the layout of Transformers, or a ResNet."
        )
    module = resnet.from_config(config)
    return module, lambda read, _: resnet.convert(module, read, timm="architecture" in config)


def _config_of(files: Files) -> contextlib.AbstractContextManager[Any]:
    trouble = "is not a network's config ({!r}). Delete it and download it again"
    return _json(files.folder / CONFIG, trouble)


@contextlib.contextmanager
def _json(path: Path, trouble: str) -> Iterator[Any]:
    """The file's content. What goes wrong in using it is the file's fault, told as `trouble`."""
    try:
        yield json.loads(path.read_bytes())
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} {trouble.format(error)}.") from error
