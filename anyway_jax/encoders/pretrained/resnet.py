"""ResNet (He et al., 2016), as timm and Transformers publish it for ImageNet."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import RUNNING, BatchNorm
from anyway_jax.encoders.kernels import precision
from anyway_jax.errors import InputError, require_choice

_TIMM_DEPTHS = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}


class ResNet(nn.Module):
    """Takes normalised images, and returns the mean of the last feature map, or the map.

    `steps` picks what runs: 0 is the stem, 1 to `depth` are the stages, and the last is the mean.
    """

    stem: int = 64
    widths: tuple[int, ...] = (64, 128, 256, 512)
    depths: tuple[int, ...] = (2, 2, 2, 2)
    bottleneck: bool = False

    @property
    def depth(self) -> int:
        """The number of stages."""
        return len(self.depths)

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "n height width channels"],
        *,
        mask: Bool[Array, " n"] | None,
        train: bool,
        as_map: bool = False,
        steps: range | None = None,
    ) -> Float[Array, " n *features"]:
        def layer(name: str, x: Array, width: int, size: int, stride: int) -> Array:
            margin = size // 2
            conv = nn.Conv(width, (size, size), stride, margin, use_bias=False, name=f"conv_{name}")
            with precision(train=train):
                x = conv(x)
            return BatchNorm(name=f"norm_{name}")(x, mask=mask, train=train)

        steps = steps or range(self.depth + 2)
        if 0 in steps:
            x = jax.nn.relu(layer("stem", x, self.stem, 7, 2))
            x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, block, width, stride, projects in _blocks(self):
            if stage + 1 not in steps:
                continue
            name, y = f"{stage}_{block}", x
            shapes = [(width, 3, stride), (width, 3, 1)]
            if self.bottleneck:
                shapes = [(width // 4, 1, 1), (width // 4, 3, stride), (width, 1, 1)]
            for index, shape in enumerate(shapes):
                y = layer(f"{name}_{index}", jax.nn.relu(y) if index else y, *shape)
            x = jax.nn.relu(y + (layer(f"{name}_skip", x, width, 1, stride) if projects else x))
        return x.mean((1, 2)) if self.depth + 1 in steps and not as_map else x

    @nn.nowrap
    def step_of(self, name: str) -> int:
        """The step that uses the variables of this name."""
        stage = name.split("_")[1]
        return 0 if stage == "stem" else int(stage) + 1


def _blocks(network: ResNet) -> Iterator[tuple[int, int, int, int, bool]]:
    """Each block's stage, number, width and stride, and whether its shortcut is a convolution."""
    previous = network.stem
    for stage, (width, depth) in enumerate(zip(network.widths, network.depths, strict=True)):
        for block in range(depth):
            stride = 2 if stage and not block else 1
            yield stage, block, width, stride, stride > 1 or width != previous
            previous = width


def from_config(config: Mapping[str, Any]) -> ResNet:
    """The network that a timm or Transformers `config.json` describes."""
    if "architecture" in config:
        name = config["architecture"]
        require_choice("timm architecture", name, _TIMM_DEPTHS)
        bottleneck = name not in ("resnet18", "resnet34")
        widths = tuple((256 if bottleneck else 64) * 2**stage for stage in range(4))
        return ResNet(widths=widths, depths=_TIMM_DEPTHS[name], bottleneck=bottleneck)
    require_choice("ResNet activation", config.get("hidden_act", "relu"), ["relu"])
    for option in ("downsample_in_first_stage", "downsample_in_bottleneck"):
        if config.get(option):
            raise InputError(f"A ResNet with {option} is not supported. Choose another encoder.")
    return ResNet(
        stem=config["embedding_size"],
        widths=tuple(config["hidden_sizes"]),
        depths=tuple(config["depths"]),
        bottleneck=config.get("layer_type", "bottleneck") == "bottleneck",
    )


def convert(network: ResNet, read: Callable[[str], np.ndarray], *, timm: bool) -> dict[str, Any]:
    """The network's variables, from a checkpoint in timm's names or in those of Transformers."""
    params, running = {}, {}
    for ours, timm_names, other in _layer_names(network):
        conv, norm = timm_names if timm else (f"{other}.convolution", f"{other}.normalization")
        params[f"conv_{ours}"] = {"kernel": read(f"{conv}.weight").transpose(2, 3, 1, 0)}
        params[f"norm_{ours}"] = {"scale": read(f"{norm}.weight"), "bias": read(f"{norm}.bias")}
        running[f"norm_{ours}"] = {key: read(f"{norm}.running_{key}") for key in ("mean", "var")}
    return {"params": params, RUNNING: running}


def _layer_names(network: ResNet) -> Iterator[tuple[str, tuple[str, str], str]]:
    """Each layer's name here, its two names in timm, and its name in Transformers."""
    yield "stem", ("conv1", "bn1"), "embedder.embedder"
    for stage, block, _, _, projects in _blocks(network):
        ours, timm = f"{stage}_{block}", f"layer{stage + 1}.{block}"
        other = f"encoder.stages.{stage}.layers.{block}"
        for i in range(3 if network.bottleneck else 2):
            yield f"{ours}_{i}", (f"{timm}.conv{i + 1}", f"{timm}.bn{i + 1}"), f"{other}.layer.{i}"
        if projects:
            pair = (f"{timm}.downsample.0", f"{timm}.downsample.1")
            yield f"{ours}_skip", pair, f"{other}.shortcut"
