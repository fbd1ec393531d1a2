import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from anyway_jax import InputError, chunks
from anyway_jax.encoders.kernels import winograd
from anyway_jax.encoders.kernels.convolution import convolve, resolve_path

fast = functools.partial(convolve, path="matmul")


def reference(x, kernel, stride=1):
    margins = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), margins, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def operands(shape, outputs, size=3, dtype=np.float64):
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=(size, size, shape[-1], outputs)) / (size * shape[-1] ** 0.5)
    return rng.normal(size=shape).astype(dtype), kernel.astype(dtype)


def up_to_second_order(convolution, x, kernel):
    def loss(x, kernel):
        return jnp.sum(jnp.sin(convolution(x, kernel)))

    def curvature(x, kernel):
        dx, dkernel = jax.grad(loss, (0, 1))(x, kernel)
        return jnp.sum(dx**2) + jnp.sum(dkernel**3), (convolution(x, kernel), dx, dkernel)

    return jax.jit(jax.grad(curvature, (0, 1), has_aux=True))(x, kernel)


def assert_close(actual, expected, tolerance):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert ours.shape == theirs.shape
        ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        pytest.param((2, 7, 4, 5), 3, 1, id="winograd"),
        pytest.param((2, 5, 6, 3), 3, 1, id="few channels"),
        pytest.param((2, 5, 6, 5), 3, 2, id="strided"),
        pytest.param((2, 5, 6, 5), 1, 2, id="1x1"),
    ],
)
@pytest.mark.parametrize("path", ["matmul", "direct"])
def test_agrees_with_lax_conv_up_to_second_derivatives(shape, size, stride, path):
    x, kernel = operands(shape, 6, size)
    with jax.enable_x64():
        ours = up_to_second_order(functools.partial(convolve, stride=stride, path=path), x, kernel)
        theirs = up_to_second_order(functools.partial(reference, stride=stride), x, kernel)
    assert_close(ours, theirs, 1e-10)


@pytest.mark.parametrize("tile", range(1, 7))
def test_every_tile_size_is_accurate_in_float32_with_a_ragged_last_chunk(tile, monkeypatch):
    monkeypatch.setattr(winograd, "_plan", lambda x, kernel: (tile, chunks.CACHE_BYTES // 3))
    x, kernel = operands((5, 11, 7, 8), 5, dtype=np.float32)
    dy = np.random.default_rng(1).normal(size=(5, 11, 7, 5)).astype(np.float32)
    assert 5 % chunks.chunk_size(5, chunks.CACHE_BYTES // 3)

    ours = jax.jit(lambda x, k, dy: (winograd.forward(x, k), winograd.backward(x, k, dy)))
    assert_close(ours(x, kernel, dy), with_gradients(x, kernel, dy), 2e-5)


@jax.jit
def with_gradients(x, kernel, dy):
    y, backward = jax.vjp(reference, x, kernel)
    return y, backward(dy)


def test_each_task_of_a_vmap_may_have_its_own_kernel():
    x, kernel = operands((2, 4, 4, 5), 3, dtype=np.float32)
    kernels = np.stack([kernel, kernel[::-1]])

    def gradient(convolution):
        tasks = jax.vmap(convolution, in_axes=(None, 0))
        return jax.jit(jax.grad(lambda *args: jnp.sum(tasks(*args) ** 2), (0, 1)))(x, kernels)

    assert_close(gradient(fast), gradient(reference), 1e-5)


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
@pytest.mark.parametrize("tasks", [2, 5])
def test_an_accelerator_gets_no_grouped_convolution_from_a_vmap(axes, tasks):
    def of_tasks(convolution):
        return functools.partial(up_to_second_order, jax.vmap(convolution, axes))

    pairs = zip(operands((2, 4, 4, 5), 3), axes, strict=True)
    inputs = [
        x if axis is None else np.stack([x / (1 + n) for n in range(tasks)]) for x, axis in pairs
    ]
    ours = of_tasks(functools.partial(convolve, path="direct"))
    with jax.enable_x64():
        assert_close(ours(*inputs), of_tasks(reference)(*inputs), 1e-10)
        text = jax.jit(ours).lower(*inputs).as_text()
    assert set(re.findall(r"_group_count = (\d+)", text)) == {"1"}


def test_a_shared_kernel_has_a_gradient_under_shard_map():
    x, kernel = operands((2, 4, 4, 5), 3, dtype=np.float32)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("tasks",))
    sharded = jax.shard_map(
        fast, mesh=mesh, in_specs=(jax.P("tasks"), jax.P()), out_specs=jax.P("tasks")
    )

    def gradient(convolution):
        return jax.jit(jax.grad(lambda kernel: jnp.sum(convolution(x, kernel) ** 2)))(kernel)

    assert_close(gradient(sharded), gradient(reference), 1e-5)


def test_bfloat16_rounds_only_the_operands_and_the_result():
    x, kernel = operands((2, 12, 12, 16), 8, dtype=jnp.bfloat16)
    ours = jax.jit(fast)(x, kernel)
    assert ours.dtype == jnp.bfloat16
    assert_close(ours, reference(x.astype(np.float32), kernel.astype(np.float32)), 2**-8)


def test_an_image_never_reaches_its_neighbours_in_the_batch():
    x, kernel = operands((3, 5, 5, 5), 2, dtype=np.float32)
    spoiled = x.copy()
    spoiled[1] = np.nan
    convolution = jax.jit(fast)
    np.testing.assert_array_equal(convolution(spoiled, kernel)[::2], convolution(x, kernel)[::2])


@pytest.mark.parametrize(("path", "ordinary"), [("direct", True), ("native", False)])
def test_second_derivatives_for_an_accelerator_have_no_window_as_large_as_the_image(path, ordinary):
    x, kernel = operands((2, 9, 9, 5), 6, dtype=np.float32)
    second = functools.partial(up_to_second_order, functools.partial(convolve, path=path))
    text = jax.jit(second).lower(x, kernel).as_text()
    shapes = re.findall(
        r"stablehlo.convolution.*: \(tensor<(.*)>, tensor<(.*)>\) -> tensor<(.*)>", text
    )
    # The ordinary three have a kernel as their second operand or as their result.
    assert shapes and all(not first.startswith("3x3") for first, _, _ in shapes) == ordinary


@pytest.mark.parametrize(("platform", "path"), [("cpu", "matmul"), ("gpu", "direct")])
def test_the_platform_chooses_the_path(platform, path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    assert resolve_path("auto") == path


@pytest.mark.parametrize("kernel", [(2, 2, 3, 4), (3, 1, 3, 4), (3, 3, 2, 4), (3, 3, 3)])
def test_a_kernel_that_does_not_fit_is_refused(kernel):
    with pytest.raises(InputError, match="odd size"):
        convolve(np.zeros((1, 4, 4, 3)), np.zeros(kernel))


def test_integer_pixels_are_refused_rather_than_truncating_the_kernel():
    with pytest.raises(InputError, match="floating-point"):
        convolve(np.zeros((1, 4, 4, 3), np.uint8), np.zeros((3, 3, 3, 1)))
