"""3×3 convolution and its gradients, as the three operations that accelerators have kernels for."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_TASKS_UNROLLED = 4


def native(x: Array, kernel: Array, stride: int = 1) -> Array:
    """`lax.conv`, with half a kernel of zeros on every side."""
    margins = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), margins, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _task_by_task(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, calls the function once for each task, unless only its first operand varies.

    JAX would make one grouped convolution of them. XLA does not know its filters' gradient for
    one, and runs it as a forward convolution whose window is as large as the image.
    """
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, varies: list[bool], *operands: Array) -> tuple[Any, Any]:
        def one(_: None, own: list[Array | None]) -> tuple[None, Any]:
            pairs = zip(own, operands, strict=True)
            return None, wrapped(*(shared if x is None else x for x, shared in pairs))

        if varies == [True, False]:
            merged = wrapped(jax.lax.collapse(operands[0], 0, 2), operands[1])
            return merged.reshape(size, -1, *merged.shape[1:]), True
        tasks = [x if flag else None for x, flag in zip(operands, varies, strict=True)]
        _, results = jax.lax.scan(one, None, tasks, unroll=_TASKS_UNROLLED)
        return results, jax.tree.map(lambda _: True, results)

    return wrapped


@_task_by_task
def forward(
    x: Float[Array, "n height width inputs"], kernel: Float[Array, "3 3 inputs outputs"]
) -> Float[Array, "n height width outputs"]:
    """`native`, for a caller that has derivatives of its own."""
    return native(x, kernel)


@_task_by_task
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
