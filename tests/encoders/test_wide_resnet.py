import jax
import numpy as np
import pytest

from anyway_jax import InputError, WideResNet
from tests.encoders.passes import in_testing, in_training, shapes_of

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).random((3, 6, 5, 3), np.float32)


@pytest.fixture(scope="module")
def small():
    encoder, rng = WideResNet(depth=10, width=1), np.random.default_rng(1)
    params, running = shapes_of(encoder, IMAGES.shape[1:])
    params = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(np.float32), params)
    running = jax.tree.map(lambda x: rng.uniform(0.5, 1, x.shape).astype(np.float32), running)
    return encoder, params, running


def test_wrn_28_10_has_the_published_size():
    params, _ = shapes_of(WideResNet(), (32, 32, 3))
    classifier = 640 * 10 + 10
    assert round((sum(x.size for x in jax.tree.leaves(params)) + classifier) / 1e6, 1) == 36.5


def test_features_agree_with_numpy(small):
    _, params, running = small

    def conv(x, kernel, stride=1):
        margin = len(kernel) // 2
        x = np.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[:2], (1, 2))
        return np.einsum("nhwcij,ijco->nhwo", windows[:, ::stride, ::stride], kernel)

    def activate(x, affine, stored):
        x = (x - stored["mean"]) / np.sqrt(stored["var"] + 1e-5)
        return np.maximum(x * affine["scale"] + affine["bias"], 0)

    x = conv((IMAGES - 0.473) / 0.251, params["stem"])
    for group, stride in enumerate((1, 2, 2)):
        block, stored = params[f"block_{group}_0"], running[f"block_{group}_0"]
        active = activate(x, block["norm_0"], stored["norm_0"])
        y = activate(conv(active, block["conv_0"], stride), block["norm_1"], stored["norm_1"])
        x = conv(y, block["conv_1"]) + (conv(active, block["shortcut"], stride) if group else x)
    expected = activate(x, params["norm"], running["norm"]).mean((1, 2))
    actual = jax.jit(in_testing, static_argnums=0)(*small, IMAGES)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


def test_dropout_follows_its_key_and_padding_changes_nothing(small):
    run = jax.jit(in_training, static_argnums=0)
    blank = np.full_like(IMAGES[:1], np.nan)
    front, back = np.concatenate([blank, IMAGES]), np.concatenate([IMAGES, blank])
    first, moved, other = (
        np.asarray(run(*small, images, ~np.isnan(images[:, 0, 0, 0]), key)[0])
        for images, key in [(back, KEY), (front, KEY), (back, jax.random.key(1))]
    )
    np.testing.assert_allclose(moved[1:], first[:3], atol=1e-4)
    assert np.abs(other[:3] - first[:3]).max() > 1e-2


def test_half_precision_keeps_full_features_and_trains_without_a_dropout_key(small):
    encoder = WideResNet(depth=10, width=1, dtype="bfloat16")
    traced = jax.make_jaxpr(lambda x: in_training(encoder, *small[1:], x, None)[0])(IMAGES)
    assert [(x.shape, x.dtype) for x in traced.out_avals] == [((3, 64), np.float32)]
    assert "bf16" in str(traced) and "random" not in str(traced)


@pytest.mark.parametrize(
    "settings", [{"depth": 27}, {"depth": 4}, {"width": 0}, {"dropout": 1.0}, {"dtype": "half"}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        WideResNet(**settings)


def test_embeddings_are_not_taken_for_images():
    with pytest.raises(InputError, match="needs images"):
        shapes_of(WideResNet(), (64,))
