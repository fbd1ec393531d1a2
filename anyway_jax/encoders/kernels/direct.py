"""3×3 convolution and its gradients, as the three operations that accelerators have kernels for."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def native(x: Array, kernel: Array, stride: int = 1) -> Array:
    """`lax.conv`, with half a kernel of zeros on every side."""
    margins = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), margins, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def backward(
    x: Float[Array, "n height width inputs"],
    kernel: Float[Array, "3 3 inputs outputs"],
    dy: Float[Array, "n height width outputs"],
) -> tuple[Array, Array]:
    """The gradients of `sum(native(x, kernel) * dy)` in `x` and in `kernel`."""
    return jax.vjp(native, x, kernel)[1](dy)


def from_patches(
    patches: Float[Array, "n taps pixels"], kernel: Float[Array, "3 3 inputs outputs"]
) -> Float[Array, "n pixels outputs"]:
    """A first layer as one product. Matrix units want its few taps padded to a multiple of 16."""
    padding = (0, -patches.shape[1] % 16)
    filters = jnp.pad(kernel.reshape(-1, kernel.shape[-1]), [padding, (0, 0)])
    return jnp.einsum("ntp,to->npo", jnp.pad(patches, [(0, 0), padding, (0, 0)]), filters)
