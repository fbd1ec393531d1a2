"""ResNet-12 (Oreshkin et al., 2018), at the widths of Lee et al. (2019)."""

from typing import ClassVar

import flax.linen as nn
from jaxtyping import Array

from anyway_jax.chunks import map_chunks
from anyway_jax.encoders.batch_norm import BatchNorm
from anyway_jax.encoders.blocks import BlockEncoder
from anyway_jax.encoders.dropout import drop, drop_blocks, require_dropout
from anyway_jax.encoders.kernels.convolution import PATHS, convolve, resolve_path
from anyway_jax.encoders.kernels.pooled_block import max_pool
from anyway_jax.errors import InputError, require_at_least, require_choice

_WIDENING = (1, 2.5, 5, 10)
_SLOPE = 0.1
_KERNEL = nn.initializers.variance_scaling(2.0, "fan_out", "normal")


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
        block = _Block(int(_WIDENING[index] * self.channels), self.path, name=f"block_{index}")
        x = block(x, mask=mask, train=train)
        if index < 2:
            return drop(self, x, self.dropout, mask=mask, train=train)
        return drop_blocks(self, x, self.dropout, self.block_size, mask=mask, train=train)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 4 or min(shape[1:3]) < 16:
            raise InputError(
                "ResNet12 takes images of shape [height, width, colours] and at least 16×16 "
                f"pixels, but got {shape[1:]}. See data.image_size."
            )


class _Block(nn.Module):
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
