"""The baselines' networks against NumPy, in the order in which their authors apply the layers."""

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from anyway_jax import InputError, LeakyConvNet, PairedConvNet
from tests.encoders.passes import in_training, shapes_of

KEY = jax.random.key(0)


def trained_pass(network, size):
    """Random parameters, three images, and their features beside a row of NaN padding."""
    rng = np.random.default_rng(0)
    params, running = jax.tree.map(
        lambda leaf: rng.normal(size=leaf.shape).astype(np.float32),
        shapes_of(network, (size, size, 1)),
    )
    images = rng.random((4, size, size, 1), np.float32)
    images[0] = np.nan
    features, _ = jax.jit(in_training, static_argnums=0)(
        network, params, running, images, np.arange(4) > 0
    )
    return params, images[1:].astype(float), np.asarray(features)[1:]


def conv(x, kernel, margin):
    x = np.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    return np.einsum("nhwcij,ijco->nhwo", sliding_window_view(x, (3, 3), (1, 2)), kernel)


def pool(x):
    return sliding_window_view(x, (2, 2), (1, 2))[:, ::2, ::2].max((-1, -2))


def norm(x, layer):
    rows = x.reshape(-1, x.shape[-1])
    return (x - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-5) * layer["scale"] + layer["bias"]


def test_leaky_conv_net():
    params, x, found = trained_pass(LeakyConvNet(channels=2, features=3), 24)
    for index in range(4):
        x = norm(conv(x, params[f"conv_{index}"], int(index < 2)), params[f"norm_{index}"])
        x = pool(x) if index < 2 else x
        x = np.maximum(x, 0.1 * x)
    x = norm(x.reshape(3, -1) @ params["dense"]["kernel"], params["norm"])
    np.testing.assert_allclose(found, np.maximum(x, 0.01 * x), rtol=1e-3, atol=1e-4)


def test_paired_conv_net():
    params, x, found = trained_pass(PairedConvNet(channels=2, features=3), 8)
    for index in range(4):
        x = np.maximum(conv(x, params[f"conv_{index}"], 1) + params[f"bias_{index}"], 0)
        x = pool(x) if index % 2 else x
    assert x.any()
    expected = x.reshape(3, -1) @ params["dense"]["kernel"] + params["dense"]["bias"]
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def test_dropout_keeps_the_mean_and_padding_shifts_no_draw():
    network = PairedConvNet(channels=1, features=4000, dropout=0.7)
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape), shapes_of(network, (4, 4, 1))[0])
    params["dense"]["bias"] += 1
    run = jax.jit(
        lambda mask: in_training(network, params, {}, np.ones((3, 4, 4, 1)), mask, KEY)[0]
    )
    front, back = np.asarray(run(np.arange(3) > 0))[1:], np.asarray(run(np.arange(3) < 2))[:2]
    np.testing.assert_array_equal(front, back)
    np.testing.assert_allclose([front.mean(), np.mean(front == 0)], [1, 0.7], atol=0.05)


@pytest.mark.parametrize(("network", "size"), [(LeakyConvNet, 19), (PairedConvNet, 3)])
def test_small_images_are_refused(network, size):
    with pytest.raises(InputError, match=f"at least {size + 1}×{size + 1} pixels"):
        shapes_of(network(), (size, 28, 1))
