"""The four-block convolutional network of the few-shot literature (Vinyals et al., 2016)."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.encoders.batch_norm import BatchNorm, per_channel
from anyway_jax.encoders.kernels.convolution import PATHS, convolve, resolve_path
from anyway_jax.encoders.kernels.pooled_block import PooledBlock
from anyway_jax.encoders.layers import BlockEncoder
from anyway_jax.errors import InputError, require_at_least, require_choice


class Conv4(BlockEncoder, kw_only=True):
    """Blocks of 3×3 convolution, batch normalisation, ReLU and 2×2 max-pooling.

    Block `i` keeps `conv_i/kernel` as [3, 3, inputs, outputs], `conv_i/bias`, `norm_i/scale` and
    `norm_i/bias`. They are the same whatever the `dtype` and the `path`.

    Attributes:
        channels: The number of filters in the first block.
        blocks: The number of blocks. Each halves the height and the width.
        initializer: "torch" is PyTorch's default, which MAML's step sizes were tuned for. "xavier"
            is Xavier-uniform with a gain of √2 and zero biases, as in BANDE.
        strided: Whether convolutions of stride 2 take the place of pooling.
        pool: "flatten" keeps the features of every position, and "mean" averages over positions.
        dtype: "float32" or "bfloat16", for the convolutions and the activations. Parameters,
            statistics and features stay float32. On a CPU, bfloat16 is no faster.
        path: "matmul" is made for a CPU and "direct" for an accelerator; "auto" chooses between
            them by JAX's default platform. "native" is plain `lax.conv`, which also has
            forward-mode derivatives.
        growth: Each block has this many times the filters of the one before. `channels=32` with
            `growth=2` takes about as many operations as the usual 64 throughout.

    Examples:
        The features of five 84×84 photos, worked out from the shapes alone:

        >>> from functools import partial
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Conv4
        >>> init = partial(Conv4().init_with_output, mask=None, train=False)
        >>> features, variables = jax.eval_shape(init, jax.random.key(0), np.ones((5, 84, 84, 3)))
        >>> features.shape, variables["params"]["conv_0"]["kernel"].shape
        ((5, 1600), (3, 3, 3, 64))
    """

    channels: int = 64
    blocks: int = 4
    initializer: str = "torch"
    strided: bool = False
    pool: str = "flatten"
    dtype: str = "float32"
    path: str = "auto"
    growth: int = 1

    def __post_init__(self) -> None:
        require_at_least(1, channels=self.channels, blocks=self.blocks, growth=self.growth)
        require_choice("initializer", self.initializer, ("torch", "xavier"))
        require_choice("pool", self.pool, ("flatten", "mean"))
        require_choice("dtype", self.dtype, ("float32", "bfloat16"))
        require_choice("convolution path", self.path, PATHS)
        super().__post_init__()

    @nn.nowrap
    def divisible(self) -> bool:
        """Whether devices can share a batch's images."""
        return True

    def _block(self, index: int, x: Array, mask: Array | None, train: bool) -> Array:
        outputs = self.channels * self.growth**index
        kernel, bias = _Filters(outputs, self.initializer, name=f"conv_{index}")(x.shape[-1])
        if (path := resolve_path(self.path)) != "native" and not self.strided and len(x):
            block = PooledBlock(formulation=path, name=f"norm_{index}")
            return block(x, kernel, bias, mask=mask, train=train)
        x = convolve(x, kernel, stride=2 if self.strided else 1, path=self.path)
        x = x + per_channel(bias.astype(x.dtype), x)
        x = nn.relu(BatchNorm(name=f"norm_{index}")(x, mask=mask, train=train))
        return x if self.strided else nn.max_pool(x, (2, 2), (2, 2))

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 4 or not shape[3]:
            raise InputError(
                f"Conv4 takes images of shape [height, width, colours], but got {shape[1:]}. "
                "A grey image needs a last axis of size 1. For vectors, take encoder.name=mlp."
            )
        smallest = 1 if self.strided else 2**self.blocks
        if min(shape[1:3]) < smallest:
            raise InputError(
                f"Conv4 with {self.blocks} blocks needs images of at least {smallest}×{smallest} "
                f"pixels, but got {shape[1]}×{shape[2]}. Use larger images (data.image_size) with "
                "the colours last, or fewer blocks."
            )


class _Filters(nn.Module):
    """The parameters of one 3×3 convolution."""

    outputs: int
    initializer: str

    @nn.compact
    def __call__(self, inputs: int) -> tuple[Array, Array]:
        fan_in, fan_out = 9 * inputs, 9 * self.outputs
        if self.initializer == "torch":
            kernel_bound = bias_bound = fan_in**-0.5
        else:
            kernel_bound, bias_bound = (12 / (fan_in + fan_out)) ** 0.5, 0.0
        kernel = self.param("kernel", _uniform, (3, 3, inputs, self.outputs), kernel_bound)
        return kernel, self.param("bias", _uniform, (self.outputs,), bias_bound)


def _uniform(key: PRNGKeyArray, shape: tuple[int, ...], bound: float) -> Array:
    # Drawn flat, which compiles several times faster on a CPU.
    return jax.random.uniform(key, (math.prod(shape),), jnp.float32, -bound, bound).reshape(shape)
