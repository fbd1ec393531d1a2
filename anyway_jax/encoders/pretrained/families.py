"""The families of vision transformers: how Transformers describes each, and names its tensors."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flax import traverse_util
from jaxtyping import Float

from anyway_jax.encoders.pretrained.vit import ACTIVATIONS, Design, ViT
from anyway_jax.errors import InputError, require_choice

Read = Callable[[str], np.ndarray]
"""Gives a checkpoint's tensor by its PyTorch name."""

Colours = tuple[tuple[float, ...], ...]
"""The mean of each colour, and then the deviation of each."""

IMAGENET: Colours = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_HALVES: Colours = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """What sets one family apart.

    Attributes:
        names: The checkpoint's name for each of our layers. "block" is that of the list of blocks,
            and the names of a block's layers follow its number. An optional layer that has no name
            here is not part of the family.
        defaults: What its configs mean by leaving out a key, where that differs from `_DEFAULTS`.
        colours: What its images are normalised by, unless a network has its own.
        one_size: Whether it is trained on images of its config's size alone.
        antialias: Whether its positions are smoothed as they are resized.
    """

    names: Mapping[str, str]
    defaults: Mapping[str, Any]
    colours: Colours
    one_size: bool = True
    antialias: bool = False
    patch_bias: bool = True


_DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "image_size": 224,
    "patch_size": 16,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-6,
    "qkv_bias": True,
}
_VIT_NAMES = {
    "patches": "embeddings.patch_embeddings.projection",
    "class_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "block": "encoder.layer",
    "norm1": "layernorm_before",
    **{name: f"attention.attention.{name}" for name in ("query", "key", "value")},
    "output": "attention.output.dense",
    "norm2": "layernorm_after",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "norm": "layernorm",
}
_MLP_NAMES = {"expand": "mlp.fc1", "contract": "mlp.fc2"}
_SWIGLU_NAMES = {"expand": "mlp.weights_in", "contract": "mlp.weights_out"}
_DINOV2_NAMES = {
    **_VIT_NAMES,
    **_MLP_NAMES,
    **{f"norm{i}": f"norm{i}" for i in (1, 2)},
    **{f"scale{i}": f"layer_scale{i}.lambda1" for i in (1, 2)},
}
_TOWER_NAMES = {
    "patches": "embeddings.patch_embedding",
    "positions": "embeddings.position_embedding.weight",
    "block": "encoder.layers",
    **{f"norm{i}": f"layer_norm{i}" for i in (1, 2)},
    **{name: f"self_attn.{name[0]}_proj" for name in ("query", "key", "value")},
    "output": "self_attn.out_proj",
    **_MLP_NAMES,
    "norm": "post_layernorm",
}
_POOL_NAMES = {"probe": "probe", "output": "attention.out_proj", "norm": "layernorm", **_MLP_NAMES}

FAMILIES = {
    "vit": Family(names=_VIT_NAMES, defaults={"layer_norm_eps": 1e-12}, colours=_HALVES),
    "dinov2": Family(
        names=_DINOV2_NAMES,
        defaults={"patch_size": 14, "mlp_ratio": 4},
        colours=IMAGENET,
        one_size=False,
    ),
    "dinov2_with_registers": Family(
        names=_DINOV2_NAMES | {"registers": "embeddings.register_tokens"},
        defaults={"mlp_ratio": 4, "num_register_tokens": 4},
        colours=IMAGENET,
        one_size=False,
        antialias=True,
    ),
    "clip": Family(
        names={
            **_TOWER_NAMES,
            "class_token": "embeddings.class_embedding",
            "first_norm": "pre_layrnorm",  # So it is spelt there.
            "projection": "visual_projection",
        },
        defaults={
            "patch_size": 32,
            "hidden_act": "quick_gelu",
            "layer_norm_eps": 1e-5,
            "projection_dim": 512,
        },
        colours=((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
        patch_bias=False,
    ),
    "siglip": Family(
        names=_TOWER_NAMES | {"pool": "head"},
        defaults={"hidden_act": "gelu_pytorch_tanh"},
        colours=_HALVES,
    ),
}
"""By the config's `model_type`."""

_UNPROJECTED = {"CLIPVisionModel", "CLIPForImageClassification"}


def family_of(config: Mapping[str, Any]) -> Family | None:
    """The family of a Transformers `config.json`, of two towers or of the image's alone."""
    return FAMILIES.get((config.get("model_type") or "").removesuffix("_vision_model"))


def image_tower(family: Family, config: Mapping[str, Any]) -> dict[str, Any]:
    """The config of the image's network, with nothing left out."""
    own = {**(config.get("vision_config") or config), **(config.get("vision_config_dict") or {})}
    # In a pair of towers, the projection belongs to the pair.
    own["projection_dim"] = config.get("projection_dim", family.defaults.get("projection_dim"))
    return {**_DEFAULTS, **family.defaults, **own}


def from_config(family: Family, config: Mapping[str, Any]) -> ViT:
    """The network that a Transformers `config.json` describes."""
    tower, names = image_tower(family, config), family.names
    require_choice("activation", tower["hidden_act"], ACTIVATIONS)
    if not tower.get("vision_use_head", True):
        raise InputError("A SigLIP without its pooling head is not supported. Choose another.")
    width, swiglu = tower["hidden_size"], tower.get("use_swiglu_ffn", False)
    by_ratio = "mlp_ratio" in family.defaults
    hidden = int(width * tower["mlp_ratio"]) if by_ratio else tower["intermediate_size"]
    projects = "projection" in names and _UNPROJECTED.isdisjoint(config.get("architectures") or ())
    design = Design(
        width=width,
        depth=tower["num_hidden_layers"],
        heads=tower["num_attention_heads"],
        patch=side_of(tower["patch_size"]),
        hidden=(int(hidden * 2 / 3) + 7) // 8 * 8 if swiglu else hidden,
        epsilon=tower["layer_norm_eps"],
        activation=tower["hidden_act"],
        swiglu=swiglu,
        class_token="class_token" in names,
        registers=tower["num_register_tokens"] if "registers" in names else 0,
        first_norm="first_norm" in names,
        layer_scale="scale1" in names,
        patch_bias=family.patch_bias,
        qkv_bias=tower["qkv_bias"],
        projection=tower["projection_dim"] if projects else 0,
    )
    if design.heads < 1 or width % design.heads:
        raise ValueError(f"{design.heads} heads do not divide a width of {width}")
    return ViT(design)


def side_of(size: Any) -> int:
    """The side of a square, from any of the ways in which Transformers writes a size."""
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size["height"], size["width"]]
    side, *others = set(size) if isinstance(size, list) else [size]
    if others or type(side) is not int or side < 1:
        raise ValueError(f"{size} is not the size of a square")
    return side


def convert(family: Family, design: Design, read: Read, shapes: Any) -> dict[str, Any]:
    """The variables that have these shapes, from a Transformers checkpoint."""
    names = {**family.names, **(_SWIGLU_NAMES if design.swiglu else {})}

    def tensor(path: tuple[Any, ...], wanted: Any) -> np.ndarray:
        top, *rest = path[1:]
        if top.startswith("block"):
            block = f"{names['block']}.{top.removeprefix('block')}"
            return _layer(read, f"{block}.{names[rest[0]]}", *rest[1:])
        if top == "pool":
            return _of_pool(read, names[top], *rest)
        found = _layer(read, names[top], *rest)
        if top == "positions":
            return _positions(found, wanted.shape[1], design.class_token, family.antialias)
        return found.reshape(1, 1, -1) if top == "class_token" else found

    return dict(traverse_util.path_aware_map(tensor, shapes))


def _layer(read: Read, name: str, leaf: str | None = None) -> np.ndarray:
    """A tensor that stands alone, or a layer's "kernel", "scale" or "bias"."""
    if leaf is None:
        return read(name)
    found = read(f"{name}.{'bias' if leaf == 'bias' else 'weight'}")
    # The convolution that cuts the patches is a dense layer on each.
    return found.transpose(2, 3, 1, 0).reshape(-1, len(found)) if found.ndim == 4 else found.T


def _of_pool(read: Read, head: str, layer: str, leaf: str | None = None) -> np.ndarray:
    if layer in _POOL_NAMES:
        return _layer(read, f"{head}.{_POOL_NAMES[layer]}", leaf)
    joined = read(f"{head}.attention.in_proj_{'bias' if leaf == 'bias' else 'weight'}")
    return np.split(joined, 3)[("query", "key", "value").index(layer)].T


def _positions(stored: np.ndarray, count: int, first: int, antialias: bool) -> np.ndarray:
    """`count` positions: the `first` as they are, and the patches' resized to fill their grid."""
    stored = stored.reshape(-1, stored.shape[-1])
    old, new = (round((tokens - first) ** 0.5) for tokens in (len(stored), count))
    weights = _bicubic(old, new, antialias)
    patches = stored[first:].reshape(old, old, -1)
    resized = np.einsum("ia,jb,abc->ijc", weights, weights, patches, optimize=True)
    return np.concatenate([stored[:first], resized.reshape(new**2, -1)], dtype=np.float32)[None]


def _bicubic(old: int, new: int, antialias: bool) -> Float[np.ndarray, "new old"]:
    """PyTorch's resampling matrix.

    That is Keys's kernel at a = −0.75, with the edges repeated. With `antialias`, a is −0.5, the
    kernel widens as the grid shrinks, and it is cut off at the edges.
    """
    a, spread, margin = (-0.5, max(old / new, 1), 0) if antialias else (-0.75, 1, 2)
    centres, taps = (np.arange(new) + 0.5) * old / new - 0.5, np.arange(-margin, old + margin)
    t = np.minimum(np.abs(taps - centres[:, None]) / spread, 2)
    kernel = np.where(t <= 1, ((a + 2) * t - a - 3) * t**2 + 1, a * (((t - 5) * t + 8) * t - 4))
    return kernel / kernel.sum(1, keepdims=True) @ np.eye(old)[taps.clip(0, old - 1)]
