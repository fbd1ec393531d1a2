"""The residual networks that are trained from scratch.

ResNet-12 (Oreshkin et al., 2018) has the widths of Lee et al. (2019). Wide residual networks
(Zagoruyko and Komodakis, 2016) are the encoder of the CIFAR experiments.
"""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.chunks import map_chunks
from anyway_jax.encoders.batch_norm import BatchNorm
from anyway_jax.encoders.kernels.convolution import PATHS, convolve, resolve_path
from anyway_jax.encoders.kernels.pooled_block import max_pool
from anyway_jax.encoders.layers import (
    BlockEncoder,
    drop,
    drop_blocks,
    require_dropout,
    require_images,
)
from anyway_jax.errors import InputError, require_at_least, require_choice

_WIDENING = (1, 2.5, 5, 10)
_SLOPE = 0.1
_KERNEL = nn.initializers.variance_scaling(2.0, "fan_out", "normal")

# CIFAR-10's channel statistics, averaged over the colours so that any number of channels works.
_PIXEL_MEAN, _PIXEL_DEVIATION = 0.473, 0.251


class ResNet12(BlockEncoder, kw_only=True):
    """Four residual blocks of three 3×3 convolutions, each with 2×2 max-pooling, and a global mean.

    It returns 10 × `channels` features, for images of at least 16×16 pixels.

    Attributes:
        channels: The first block's filters. The others have 2.5, 5 and 10 times as many. The
            published 64 makes 12.4 million weights, and 16 makes 0.8 million.
        dropout: The share of activations dropped after each block in training: one by one after
            the first two, and in squares (DropBlock) after the last two. It holds from the first
            update, where some published recipes raise it slowly to 0.1.
        block_size: The side of those squares.
        dtype: "float32" or "bfloat16", as in `Conv4`.
        path: "auto", "matmul", "direct" or "native", as in `Conv4`.

    Examples:
        >>> from functools import partial
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import ResNet12
        >>> init = partial(ResNet12(channels=16).init_with_output, mask=None, train=False)
        >>> features, _ = jax.eval_shape(init, jax.random.key(0), np.ones((5, 32, 32, 3)))
        >>> features.shape
        (5, 160)
    """

    channels: int = 64
    dropout: float = 0.0
    block_size: int = 5
    dtype: str = "float32"
    path: str = "auto"

    blocks: ClassVar[int] = len(_WIDENING)
    pool: ClassVar[str] = "mean"

    def __post_init__(self) -> None:
        require_at_least(1, channels=self.channels, block_size=self.block_size)
        require_dropout(self.dropout)
        require_choice("dtype", self.dtype, ("float32", "bfloat16"))
        require_choice("convolution path", self.path, PATHS)
        super().__post_init__()

    @nn.nowrap
    def divisible(self) -> bool:
        """Whether devices can share a batch's images."""
        return True

    def _block(self, index: int, x: Array, mask: Array | None, train: bool) -> Array:
        block = _ResNet12Block(
            int(_WIDENING[index] * self.channels), self.path, name=f"block_{index}"
        )
        x = block(x, mask=mask, train=train)
        if index < 2:
            return drop(self, x, self.dropout, mask=mask, train=train)
        return drop_blocks(self, x, self.dropout, self.block_size, mask=mask, train=train)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        require_images(self, shape, smallest=16)


class _ResNet12Block(nn.Module):
    channels: int
    formulation: str

    @nn.compact
    def __call__(self, x: Array, *, mask: Array | None, train: bool) -> Array:
        def layer(name: object, x: Array, size: int) -> Array:
            kernel = self.param(f"conv_{name}", _KERNEL, (size, size, x.shape[-1], self.channels))
            y = convolve(x, kernel, path=self.formulation)
            return BatchNorm(name=f"norm_{name}")(y, mask=mask, train=train)

        y = nn.leaky_relu(layer(0, x, 3), _SLOPE)
        y = nn.leaky_relu(layer(1, y, 3), _SLOPE)
        y = layer(2, y, 3) + layer("shortcut", x, 1)
        # Pooling commutes with the leaky ReLU, and leaves it a quarter of the values.
        return nn.leaky_relu(_pool(y, resolve_path(self.formulation)), _SLOPE)


def _pool(y: Array, path: str) -> Array:
    if path == "native" or not len(y):
        return nn.max_pool(y, (2, 2), (2, 2))
    if path == "direct":
        return max_pool(y)
    # Only a loop stops XLA from working the winners out again, unvectorised, in every reader of
    # the gradient. Chunks a sixteenth of the usual size make one wherever that would cost much.
    return map_chunks(max_pool, y, bytes_each=16 * y[0].nbytes)


class WideResNet(nn.Module, kw_only=True):
    """WRN-depth-width: a 16-channel stem, three groups of residual blocks, and an average pool.

    It returns 64 × `width` features, for images of any size.

    Attributes:
        depth: 6n + 4, for n blocks in each group.
        width: The factor on the groups' 16, 32 and 64 channels.
        dropout: The share of activations dropped before each block's second convolution.
        dtype: "float32" or "bfloat16", for the convolutions. Parameters, batch statistics and
            features keep full precision.

    Examples:
        >>> from functools import partial
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import WideResNet
        >>> init = partial(WideResNet(depth=10, width=2).init_with_output, mask=None, train=False)
        >>> features, _ = jax.eval_shape(init, jax.random.key(0), np.ones((5, 32, 32, 3)))
        >>> features.shape
        (5, 128)
    """

    depth: int = 28
    width: int = 10
    dropout: float = 0.3
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if not self.depth >= 10 or self.depth % 6 != 4:
            raise InputError(f"depth must be one of 10, 16, 22, 28, ..., but is {self.depth}.")
        require_dropout(self.dropout)
        require_at_least(1, width=self.width)
        require_choice("dtype", self.dtype, ("float32", "bfloat16"))
        super().__post_init__()

    def __call__(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n features"]:
        return self.feature_map(x, mask=mask, train=train).mean((1, 2))

    @nn.nowrap
    def divisible(self) -> bool:
        """Whether devices can share a batch's images."""
        return True

    @nn.compact
    def feature_map(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n rows columns channels"]:
        """The last group's output, normalised and rectified."""
        if x.ndim != 4:
            raise InputError(
                f"WideResNet needs images of shape [height, width, colours], not {x.shape[1:]}."
            )
        full = jnp.promote_types(x.dtype, jnp.float32)
        x = (x.astype(full) - _PIXEL_MEAN) / _PIXEL_DEVIATION
        x = _conv(self, "stem", x.astype(self.dtype) if self.dtype == "bfloat16" else x, 16, 3, 1)
        for group in range(3):
            for index in range((self.depth - 4) // 6):
                channels, stride = 16 * 2**group * self.width, 2 if group and not index else 1
                block = _WideBlock(channels, stride, self.dropout, name=f"block_{group}_{index}")
                x = block(x, mask=mask, train=train)
        x = nn.relu(BatchNorm(name="norm")(x, mask=mask, train=train))
        return x.astype(full)


def _conv(module: nn.Module, name: str, x: Array, outputs: int, size: int, stride: int) -> Array:
    kernel = module.param(name, nn.initializers.he_normal(), (size, size, x.shape[-1], outputs))
    return convolve(x, kernel, stride=stride)


class _WideBlock(nn.Module):
    """A pre-activation residual block."""

    channels: int
    stride: int
    dropout: float

    @nn.compact
    def __call__(self, x: Array, *, mask: Array | None, train: bool) -> Array:
        active = nn.relu(BatchNorm(name="norm_0")(x, mask=mask, train=train))
        y = _conv(self, "conv_0", active, self.channels, 3, self.stride)
        y = nn.relu(BatchNorm(name="norm_1")(y, mask=mask, train=train))
        y = drop(self, y, self.dropout, mask=mask, train=train)
        y = _conv(self, "conv_1", y, self.channels, 3, 1)
        if x.shape[-1] != self.channels:
            x = _conv(self, "shortcut", active, self.channels, 1, self.stride)
        return x + y
