"""Convolution, batch normalisation, ReLU and max-pooling, reordered to touch less memory.

Normalisation is monotonic in each channel and so is ReLU, so pooling can come first, once each
filter has the sign of its scale. Everything after it then works on a quarter of the values.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int8

from anyway_jax.chunks import map_chunks
from anyway_jax.encoders.batch_norm import (
    Normaliser,
    Statistics,
    batch_statistics,
    count_values,
    mean_of_real,
    per_channel,
)
from anyway_jax.encoders.dividing import all_rows
from anyway_jax.encoders.kernels.convolution import FEW_CHANNELS, convolve, patch_means, patches

# An edge filter's variance is a small difference of large covariances, which the three digits of an
# accelerator's usual products would lose.
_EXACT = jax.lax.Precision.HIGHEST


class PooledBlock(Normaliser):
    """A whole block on the "matmul" or "direct" path. It holds the variables of a `BatchNorm`."""

    formulation: str = "matmul"

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "n height width inputs"],
        kernel: Float[Array, "3 3 inputs outputs"],
        kernel_bias: Float[Array, " outputs"],
        *,
        mask: Bool[Array, " n"] | None,
        train: bool,
    ) -> Float[Array, "n half_height half_width outputs"]:
        scale, bias, mean, var = self._declare(kernel.shape[-1])
        path, wide = self.formulation, jnp.promote_types(x.dtype, jnp.float32)
        # The convolution's bias only moves the mean, so it is never added to the large array.
        mean = mean - kernel_bias
        if train and x.shape[-1] > FEW_CHANNELS:
            sign = jnp.where(scale < 0, -1.0, 1.0)
            y = convolve(x, kernel * per_channel(sign, kernel), path=path).astype(wide)
            count, mean, var = batch_statistics(y, mask)
            mean, gain = sign * mean, self._gain(scale, var)
            pooled = max_pool(y) * per_channel(sign * gain, y)
        else:
            if train:
                count, mean, var = _patch_statistics(x.astype(wide), kernel, mask, path)
            gain = self._gain(scale, var)
            pooled = _pooled_convolution(x, kernel * per_channel(gain, kernel), path).astype(wide)
        if train:
            self._report(count, mean + kernel_bias, var)
        return nn.relu(pooled + per_channel(bias - mean * gain, pooled)).astype(x.dtype)


def _pooled_convolution(x: Array, kernel: Array, path: str) -> Array:
    def block(x: Array) -> Array:
        return max_pool(convolve(x, kernel, path=path))

    if x.shape[-1] > FEW_CHANNELS or path != "matmul":
        return block(x)
    # The first layer's output is by far the largest array, and this way it never leaves the cache.
    return map_chunks(block, x, bytes_each=4 * x.shape[1] * x.shape[2] * kernel.shape[-1])


def _patch_statistics(x: Array, kernel: Array, mask: Array | None, path: str) -> Statistics:
    """The statistics of a convolution's output, from the mean and covariance of its patches."""
    _, height, width, inputs = x.shape

    def scatter(chunk: tuple[Array, Array]) -> Array:
        centred = patches(chunk[0]) - chunk[1][..., None]
        return jnp.einsum("nip,njp->nij", centred, centred, precision=_EXACT) / (height * width)

    # Centring each image first keeps a faint one's variance from cancelling away.
    means = patch_means(x)
    if path == "matmul":
        within = map_chunks(scatter, (x, means), bytes_each=4 * height * width * 9 * inputs)
    else:
        within = scatter((x, means))
    each, real = all_rows(jnp.concatenate([means[:, None], within], 1), mask)
    mean = mean_of_real(each[:, 0], real)
    offsets = each[:, 0] - mean[None]
    covariance = mean_of_real(each[:, 1:] + offsets[:, :, None] * offsets[:, None], real)
    filters = kernel.reshape(9 * inputs, -1)
    var = jnp.sum(filters * jnp.matmul(covariance, filters, precision=_EXACT), 0)
    mean = jnp.matmul(mean, filters, precision=_EXACT)
    # Rounding can take a variance below zero. `maximum` would halve the gradient at zero itself.
    return count_values(x, mask), mean, jnp.where(var < 0, 0, var)


def max_pool(y: Float[Array, "n height width channels"]) -> Array:
    """2×2 max-pooling. As in PyTorch, a tie sends the gradient to the first of its values."""
    return _max_pool(y, y.shape)


def _corners(y: Array) -> list[Array]:
    n, height, width, channels = y.shape
    windows = y[:, : height // 2 * 2, : width // 2 * 2].reshape(n, height // 2, 2, -1, 2, channels)
    return [windows[:, :, row, :, column] for row in (0, 1) for column in (0, 1)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _max_pool(y: Array, shape: tuple[int, ...]) -> Array:
    return functools.reduce(jnp.maximum, _corners(y))


def _pool_and_winners(y: Array, shape: tuple[int, ...]) -> tuple[Array, Int8[Array, "..."]]:
    """The gradient needs one byte for each window, not the window's four floats."""
    a, b, c, d = _corners(y)
    upper, lower = (b > a).astype(jnp.int8), 2 + (d > c).astype(jnp.int8)
    return _max_pool(y, shape), jnp.where(jnp.maximum(c, d) > jnp.maximum(a, b), lower, upper)


def _unpool(shape: tuple[int, ...], winners: Array, gradient: Array) -> tuple[Array]:
    n, height, width, channels = shape
    corners = np.arange(4, dtype=np.int8).reshape(1, 1, 2, 1, 2, 1)
    windows = jnp.where(winners[:, :, None, :, None] == corners, gradient[:, :, None, :, None], 0)
    even = windows.reshape(n, height // 2 * 2, width // 2 * 2, channels)
    return (jnp.pad(even, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)]),)


_max_pool.defvjp(_pool_and_winners, _unpool)
