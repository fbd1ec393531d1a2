import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from anyway_jax import Conv4, InputError, chunks
from anyway_jax.encoders.kernels.pooled_block import max_pool
from tests.encoders.passes import in_testing, in_training, initial, shapes_of

SMALL = {"channels": 6, "blocks": 2}
SHAPE = (11, 9, 3)


def statistics_of(moments):
    def layer(sums):
        mean, squares = (sums[name] / jnp.maximum(sums["count"], 1) for name in ("sum", "squares"))
        return {"mean": mean, "var": squares - mean**2}

    return {name: layer(sums) for name, sums in moments.items()}


def weights(dtype=np.float64):
    """Scales of both signs, and biases far from zero."""
    rng = np.random.default_rng(0)
    params, _ = shapes_of(Conv4(**SMALL), SHAPE)
    params = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(dtype), params)
    assert all(len(set(np.sign(params[f"norm_{i}"]["scale"]))) == 2 for i in range(2))
    return params


def images(count, dtype=np.float64):
    """Their lower halves are flat, so that pooling meets ties."""
    pixels = np.random.default_rng(count).random((count, *SHAPE)).astype(dtype)
    pixels[:, 5:] = 1
    return pixels


def running(dtype=np.float64):
    layer = {"mean": np.full(6, 0.3, dtype), "var": np.full(6, 2, dtype)}
    return {"norm_0": layer, "norm_1": layer}


def plain_network(params, x, statistics=None, stride=1):
    """The textbook order of operations, on `lax.conv`. Returns features and statistics."""
    used = {}
    for i in range(2):
        conv, norm = params[f"conv_{i}"], params[f"norm_{i}"]
        x = jax.lax.conv_general_dilated(
            x, conv["kernel"], (stride,) * 2, [(1, 1)] * 2, None, None, ("NHWC", "HWIO", "NHWC")
        )
        with jax.numpy_rank_promotion("allow"):
            x = x + conv["bias"]
            own = {"mean": x.mean((0, 1, 2)), "var": x.var((0, 1, 2))}
            layer = used[f"norm_{i}"] = statistics[f"norm_{i}"] if statistics else own
            x = (x - layer["mean"]) / jnp.sqrt(layer["var"] + 1e-5) * norm["scale"] + norm["bias"]
        x = jax.nn.relu(x)
        if stride == 1:
            x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return x.reshape(len(x), -1), used


def inductive_meta_gradient(on_support, on_queries, params):
    """One inner step, then queries under the support's statistics: every use of the encoder."""

    def inner(params):
        features, statistics = on_support(params)
        return jnp.mean(jnp.sin(features)), statistics

    def outer(params):
        gradient, statistics = jax.grad(inner, has_aux=True)(params)
        adapted = jax.tree.map(lambda w, g: w - 0.5 * g, params, gradient)
        features = on_queries(adapted, statistics)
        return jnp.mean(features**2), (features, gradient, statistics)

    return jax.jit(jax.grad(outer, has_aux=True))(params)


@functools.cache
def expected_meta_gradient():
    return inductive_meta_gradient(
        lambda params: plain_network(params, images(4)),
        lambda params, statistics: plain_network(params, images(3), statistics)[0],
        weights(),
    )


@pytest.mark.slow
@pytest.mark.parametrize("path", ["matmul", "direct", "native"])
def test_second_derivatives_match_a_plain_network_whatever_the_padding_holds(path, monkeypatch):
    # Three images to a chunk, so that five leave a ragged last one.
    monkeypatch.setattr(chunks, "CACHE_BYTES", 0)
    encoder = Conv4(**SMALL, path=path)
    padded = np.insert(images(4), 1, np.nan, axis=0)

    def on_support(params):
        features, moments = in_training(encoder, params, running(), padded, np.arange(5) != 1)
        return features[np.array([0, 2, 3, 4])], statistics_of(moments)

    with jax.enable_x64():
        actual = inductive_meta_gradient(
            on_support, lambda *variables: in_testing(encoder, *variables, images(3)), weights()
        )
        expected = expected_meta_gradient()
        chex.assert_trees_all_close(actual, expected, rtol=1e-8, atol=1e-10)


def test_strides_replace_pooling_and_positions_can_be_averaged():
    encoder = Conv4(**SMALL, strided=True, pool="mean")
    params, x = weights(np.float32), images(3, np.float32)
    actual = jax.jit(lambda: in_training(encoder, params, running(), x, None)[0])()
    expected = jax.jit(lambda x: plain_network(params, x, stride=2)[0].reshape(3, 9, 6).mean(1))(x)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("path", ["matmul", "direct", "native"])
def test_bfloat16_gives_float32_features_within_its_rounding(path):
    encoder = Conv4(**SMALL, dtype="bfloat16", path=path)
    params, x = weights(np.float32), images(4, np.float32)
    actual, moments = jax.jit(lambda x: in_training(encoder, params, running(), x, None))(x)
    expected, _ = jax.jit(plain_network)(params, x)
    chex.assert_type(jax.tree.leaves((actual, moments)), np.float32)
    assert 1e-4 < np.abs(actual - expected).max() / np.abs(expected).max() < 0.03


def test_faint_blank_and_fully_masked_batches_keep_their_statistics_and_gradients():
    encoder, params = Conv4(**SMALL), weights(np.float32)

    @jax.jit
    def run(x, mask):
        def loss(params):
            features, moments = in_training(encoder, params, running(np.float32), x, mask)
            return jnp.sum(features**2), statistics_of(moments)

        return jax.grad(loss, has_aux=True)(params)

    faint, everything = 0.9 + images(4, np.float32) / 100, np.ones(4, bool)
    _, expected = jax.jit(plain_network)(params, faint)
    np.testing.assert_allclose(
        run(faint, everything)[1]["norm_0"]["var"], expected["norm_0"]["var"], rtol=1e-4
    )
    for results in (run(0 * faint, everything), run(faint, ~everything)):
        chex.assert_tree_all_finite(results)


def test_a_tie_in_pooling_sends_the_gradient_to_the_first_value_only():
    y = np.array([[1, 1, 0, 2, 0, 0, 9], [1, 1, 2, 2, 3, 3, 9], [9] * 7], np.float32)
    gradient = jax.jit(jax.grad(lambda y: max_pool(y[None, :, :, None]).sum()))(y)
    assert np.argwhere(gradient).tolist() == [[0, 0], [0, 3], [1, 4]]
    assert gradient.sum() == 3


@pytest.mark.parametrize("options", [{}, {"path": "native"}, {"dtype": "bfloat16"}])
def test_the_names_and_shapes_of_the_variables_are_a_stored_format(options):
    params, statistics = shapes_of(Conv4(**options), (28, 28, 1))
    assert jax.tree.map(lambda leaf: leaf.shape, params) == {
        **{f"conv_{i}": {"kernel": (3, 3, 64 if i else 1, 64), "bias": (64,)} for i in range(4)},
        **{f"norm_{i}": {"scale": (64,), "bias": (64,)} for i in range(4)},
    }
    assert {name: sorted(layer) for name, layer in statistics.items()} == {
        f"norm_{i}": ["mean", "var"] for i in range(4)
    }
    assert {leaf.dtype for leaf in jax.tree.leaves(params)} == {np.dtype("float32")}


@pytest.mark.parametrize(("size", "count", "features"), [(28, 2, 64), (84, 2, 1600), (16, 0, 64)])
def test_the_number_of_features(size, count, features):
    variables = shapes_of(Conv4(), (size, size, 3))
    x, mask = np.zeros((count, size, size, 3), np.uint8), np.ones(count, bool)
    output, _ = jax.eval_shape(functools.partial(in_training, Conv4()), *variables, x, mask)
    assert output.shape == (count, features)


@pytest.mark.parametrize(
    ("initializer", "kernel_bound", "bias_bound"),
    [("torch", 1 / 27**0.5, 1 / 27**0.5), ("xavier", 2**0.5 * (6 / (27 + 576)) ** 0.5, 0)],
)
def test_initial_weights_fill_their_published_range(initializer, kernel_bound, bias_bound):
    encoder = Conv4(blocks=1, initializer=initializer)
    conv = jax.jit(lambda key: initial(encoder, (2, 2, 3), key)[0])(jax.random.key(0))
    assert np.abs(conv["conv_0"]["kernel"]).max() == pytest.approx(kernel_bound, rel=0.01)
    assert np.abs(conv["conv_0"]["bias"]).max() == pytest.approx(bias_bound, rel=0.1)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((15, 28, 1), "at least 16×16"), ((3, 28, 28), "colours last"), ((28, 28), "last axis")],
)
def test_images_that_do_not_fit_are_refused(shape, message):
    with pytest.raises(InputError, match=message):
        shapes_of(Conv4(), shape)


@pytest.mark.parametrize("field", ["channels", "blocks", "initializer", "pool", "dtype", "path"])
def test_a_bad_setting_is_refused_by_name(field):
    with pytest.raises(InputError, match=field):
        Conv4(**{field: 0 if field in ("channels", "blocks") else "other"})
