"""Convolutions, by the formulation that is fastest on each platform."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from anyway_jax.errors import require_choice

PATHS = ("auto", "matmul", "native")


def resolve_path(path: str) -> str:
    """The one place that chooses a formulation: matrix products on a CPU, else `lax.conv`."""
    require_choice("convolution path", path, PATHS)
    if path != "auto":
        return path
    return "matmul" if jax.default_backend() == "cpu" else "native"


def convolve(
    x: Float[Array, "n height width inputs"],
    kernel: Float[Array, "size size inputs outputs"],
    *,
    stride: int = 1,
    path: str = "auto",
) -> Float[Array, "n new_height new_width outputs"]:
    """A convolution with `size // 2` zeros on every side, as PyTorch pads it. `size` is odd."""
    kernel = kernel.astype(x.dtype)
    size = len(kernel)
    margin = [(size // 2, size // 2)] * 2
    if resolve_path(path) == "native":
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), margin, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
    _, height, width, _ = x.shape
    padded = jnp.pad(x, [(0, 0), *margin, (0, 0)])
    windows = [
        padded[:, row : row + height : stride, column : column + width : stride]
        for row in range(size)
        for column in range(size)
    ]
    return jnp.concatenate(windows, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])
