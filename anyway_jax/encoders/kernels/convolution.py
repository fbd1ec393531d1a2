"""Convolutions, by the formulation that is fastest on each platform.

XLA's CPU backend runs the gradients of `lax.conv` about ten times slower inside a loop or under
`vmap`, so there they are written as matrix products, with derivatives of their own. Elsewhere,
JAX's second derivative of `lax.conv` has windows as large as the image, so it is written out too.

The CPU's path rounds more than `lax.conv`: the tests hold the two to 2e-5 of the largest value in
float32. It has reverse-mode derivatives only, and gains nothing from bfloat16, since its transforms
need float32. A convolution with a stride, or of another size than 3×3, is one product of gathered
windows. Other vector widths, schedulers and threading in XLA give no clear gain, nor do larger
chunks or two chunks side by side.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from anyway_jax.encoders.kernels import direct, winograd
from anyway_jax.errors import InputError, require_choice

PATHS = ("auto", "matmul", "direct", "native")

_AUTO = contextvars.ContextVar("auto", default="")

FEW_CHANNELS = 4
"""With so few input channels, as in an image, Winograd's transforms cost more than they save."""


def resolve_path(path: str) -> str:
    """The one place that chooses a formulation: matrix products on a CPU, else "direct"."""
    require_choice("convolution path", path, PATHS)
    if path != "auto":
        return path
    return _AUTO.get() or ("matmul" if jax.default_backend() == "cpu" else "direct")


@contextlib.contextmanager
def plain_convolutions() -> Iterator[None]:
    """Traces "auto" as XLA's own convolution, for a program that may run on any device."""
    token = _AUTO.set("native")
    try:
        yield
    finally:
        _AUTO.reset(token)


def convolve(
    x: Float[Array, "n height width inputs"],
    kernel: Float[Array, "size size inputs outputs"],
    *,
    stride: int = 1,
    path: str = "auto",
) -> Float[Array, "n new_height new_width outputs"]:
    """A convolution with `size // 2` zeros on every side, as PyTorch pads it, in the type of `x`.

    It has reverse-mode derivatives of every order. Only the "native" path has forward-mode ones.
    """
    size = len(kernel)
    if x.ndim != 4 or size % 2 == 0 or kernel.shape[:-1] != (size, size, x.shape[-1]):
        raise InputError(
            f"convolve needs images [n, height, width, inputs] and a kernel [size, size, inputs, "
            f"outputs] of odd size, but got {x.shape} and {kernel.shape}."
        )
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise InputError(f"convolve needs floating-point images, but got {x.dtype}.")
    kernel = kernel.astype(x.dtype)
    path, ordinary = resolve_path(path), size == 3 and stride == 1
    if path == "native" or not x.size or (path == "direct" and not ordinary):
        return direct.native(x, kernel, stride)
    dtype = x.dtype
    if path == "matmul":  # The transforms would magnify the rounding of a half-precision type.
        wide = jnp.promote_types(dtype, jnp.float32)
        x, kernel = x.astype(wide), kernel.astype(wide)
    if not ordinary:
        return _unrolled(x, kernel, stride).astype(dtype)
    # Under `shard_map`, a custom derivative needs both operands to vary over the same devices.
    x, kernel = x + jnp.zeros_like(kernel, shape=()), kernel + jnp.zeros_like(x, shape=())
    return _forward(path, x, kernel).astype(dtype)


def patches(x: Float[Array, "n height width inputs"]) -> Float[Array, "n taps pixels"]:
    """Each pixel's 3×3 neighbourhood, in the order of a flattened kernel.

    In a flattened image a neighbour is a fixed offset away, so this compiles to one vector loop.
    """
    n, height, width, inputs = x.shape
    pixels = height * width
    planes = x.reshape(n, 1, pixels, inputs).swapaxes(2, 3)
    planes = jnp.pad(planes, [(0, 0)] * 3 + [(width + 1, width + 1)])
    taps = np.arange(9).reshape(1, 9, 1, 1)
    shifted = jnp.zeros((), x.dtype)
    for tap in range(9):
        start = tap // 3 * width + tap % 3
        shifted = jnp.where(taps == tap, planes[..., start : start + pixels], shifted)
    columns = np.arange(pixels) % width + np.arange(9)[:, None] % 3 - 1
    inside = (columns >= 0) & (columns < width)
    return jnp.where(inside[None, :, None], shifted, 0).reshape(n, 9 * inputs, pixels)


def patch_means(x: Float[Array, "n height width inputs"]) -> Float[Array, "n taps"]:
    """`patches(x).mean(-1)`, without making them: each tap sees all but one edge of the image."""
    n, height, width, inputs = x.shape
    seen = np.zeros((3, 3, height, width), x.dtype)
    for row, column in np.ndindex(3, 3):
        seen[
            row, column, max(row - 1, 0) : height + row - 1, max(column - 1, 0) : width + column - 1
        ] = 1
    planes = x.reshape(n, -1, inputs)
    sums = jnp.einsum("tp,npi->nti", seen.reshape(9, -1), planes, precision="highest")
    return sums.reshape(n, -1) / (height * width)


def _unrolled(x: Array, kernel: Array, stride: int) -> Array:
    """Any size and stride, as one product of the gathered windows and the flattened kernel."""
    size, (_, height, width, _) = len(kernel), x.shape
    padded = jnp.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2, (0, 0)])
    windows = [
        padded[:, row : row + height : stride, column : column + width : stride]
        for row in range(size)
        for column in range(size)
    ]
    rows, filters = jnp.concatenate(windows, axis=-1), kernel.reshape(-1, kernel.shape[-1])
    if rows.shape[1] * rows.shape[2] < len(filters):
        return rows @ filters
    # With a product for each image, the filters' gradient needs no transposed copy of the output's.
    each = jnp.broadcast_to(filters, (len(x), *filters.shape))
    return (rows.reshape(len(x), -1, len(filters)) @ each).reshape(*rows.shape[:3], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
@functools.partial(jax.jit, static_argnums=0)
def _forward(path: str, x: Array, kernel: Array) -> Array:
    if x.shape[-1] > FEW_CHANNELS:
        return (winograd if path == "matmul" else direct).forward(x, kernel)
    if path == "matmul":
        return direct.native(x, kernel)
    return direct.from_patches(patches(x), kernel).reshape(*x.shape[:3], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
@functools.partial(jax.jit, static_argnums=0)
def _backward(path: str, x: Array, kernel: Array, dy: Array) -> tuple[Array, Array]:
    """The gradients of `sum(_forward(path, x, kernel) * dy)` in `x` and in `kernel`."""
    if x.shape[-1] > FEW_CHANNELS:
        return (winograd if path == "matmul" else direct).backward(x, kernel, dy)
    # One product over all pixels would have a small result, and so keep few cores busy.
    per_image = patches(x) @ dy.reshape(len(dy), -1, dy.shape[-1])
    mirrored = kernel[::-1, ::-1].swapaxes(2, 3)
    return direct.native(dy, mirrored), per_image.sum(0).reshape(kernel.shape)


def _second_derivative(
    path: str, operands: tuple[Array, Array, Array], cotangents: tuple[Array, Array]
) -> tuple[Array, Array, Array]:
    """The gradient of `_backward`. A convolution is bilinear, so it needs no third function."""
    (x, kernel, dy), (dx, dkernel) = operands, cotangents
    of_dy = _forward(path, dx, kernel) + _forward(path, x, dkernel)
    return *_backward(path, dx, dkernel, dy), of_dy


_forward.defvjp(
    lambda path, *args: (_forward(path, *args), args),
    lambda path, args, dy: _backward(path, *args, dy),
)
_backward.defvjp(lambda path, *args: (_backward(path, *args), args), _second_derivative)
