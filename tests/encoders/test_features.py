import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
import scipy.linalg

import anyway_jax
from anyway_jax import Features, InputError
from anyway_jax.encoders.batch_norm import update_running, with_batch_statistics
from tests import tiny
from tests.encoders.passes import in_testing, in_training, initial

KEY = jax.random.key(0)
MAPS = np.random.default_rng(0).random((6, 5, 4, 3), np.float32)


class Identity(nn.Module):
    def __call__(self, x, *, mask, train):
        return x


def windows(maps):
    corners = [maps[:, :3, :2], maps[:, :3, 2:], maps[:, 2:, :2], maps[:, 2:, 2:]]
    return np.hstack([corner.mean((1, 2)) for corner in corners])


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        ("mean", MAPS.mean((1, 2))),
        ("max", MAPS.max((1, 2))),
        ("flatten", MAPS.reshape(6, -1)),
        ("windows", windows(MAPS)),
    ],
)
def test_pooling(pool, expected):
    found = in_testing(Features(Identity(), pool=pool), {}, {}, MAPS)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.slow
def test_the_steps_follow_their_formulas_in_order():
    encoder = Features(Identity(), pool="windows", centre=True, whiten=2.0, length=3.0, mirror=True)
    labels, (_, running) = np.arange(6) % 2, initial(encoder, MAPS.shape[1:])
    cells = (windows(MAPS) + windows(MAPS[:, :, ::-1])).reshape(6, 4, 3) / 2
    running = encoder.measured(running, cells, labels)

    residuals = np.concatenate([cells[k::2] - cells[k::2].mean(0) for k in (0, 1)]).reshape(-1, 3)
    scatter = residuals.T @ residuals
    matrix = np.linalg.inv(scipy.linalg.sqrtm(np.eye(3) + scatter / (2 * np.trace(scatter) / 3)))
    rows = ((cells - cells.mean(0)) @ matrix).reshape(6, -1)
    expected = 3 * rows / np.linalg.norm(rows, axis=1, keepdims=True)
    np.testing.assert_allclose(in_testing(encoder, {}, running, MAPS), expected, atol=1e-4)

    again = encoder.measured(running, 1 - cells**2, labels)
    chex.assert_trees_all_equal(again, running)


def test_each_window_gets_length_one_before_it_is_centred():
    encoder = Features(Identity(), pool="windows", unit_cells=True, centre=True)
    cells = windows(MAPS).reshape(6, 4, 3)
    cells /= np.linalg.norm(cells, axis=2, keepdims=True)
    running = {"centre_of_unit_windows": {"mean": np.full(12, 2, np.float32)}}
    found = in_testing(encoder, {}, running, MAPS)
    np.testing.assert_allclose(found, cells.reshape(6, 12) - 2, rtol=1e-5)


def test_classes_of_one_image_give_no_whitening():
    encoder = Features(Identity(), pool="mean", whiten=1.0)
    running = encoder.measured(initial(encoder, MAPS.shape[1:])[1], MAPS[:, 0], np.arange(6))
    np.testing.assert_allclose(running["whitening_of_mean"]["matrix"], np.eye(3))


def test_the_centre_follows_training_but_never_one_episode():
    encoder, mask = Features(Identity(), pool="mean", centre=True), np.arange(6) < 4
    running = {"centre_of_mean": {"mean": np.full(3, 2, np.float32)}}
    features, moments = in_training(encoder, {}, running, MAPS, mask)
    np.testing.assert_allclose(features[:4], MAPS[:4].mean((1, 2)) - 2, rtol=1e-5)
    assert np.all(with_batch_statistics(running, moments)["centre_of_mean"]["mean"] == 2)
    moved = update_running(running, moments)["centre_of_mean"]["mean"]
    np.testing.assert_allclose(moved, 1.8 + 0.1 * MAPS[:4].mean((0, 1, 2)), rtol=1e-5)


def test_frozen_statistics_normalise_as_in_a_test_under_the_encoders_own_names():
    params, running = jax.jit(lambda: initial(tiny.Tiny(), MAPS.shape[1:]))()
    frozen = Features(tiny.Tiny(), frozen_statistics=True)
    features, moments = in_training(frozen, params, running, MAPS, None)
    assert not moments
    np.testing.assert_allclose(features, in_testing(tiny.Tiny(), params, running, MAPS), rtol=1e-5)


def test_the_two_parts_of_a_split_encoder_make_the_whole():
    encoder = anyway_jax.Conv4(channels=2, blocks=2, growth=2, path="native")
    first, rest = encoder.split(1)

    @jax.jit
    def both_ways():
        variables = initial(encoder, MAPS.shape[1:])
        maps = in_testing(first, *variables, MAPS)
        return maps, in_testing(rest, *variables, maps), in_testing(encoder, *variables, MAPS)

    maps, found, expected = both_ways()
    assert (maps.shape, found.shape) == ((6, 2, 2, 2), (6, 4)) and np.any(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_split_encoder_still_averages_over_the_mirror_image():
    network = anyway_jax.Conv4(channels=6, blocks=2, path="native")
    encoder = Features(network, pool="mean", unit_cells=True, centre=True, mirror=True)
    first, rest = encoder.split(1)

    @jax.jit
    def three_ways():
        variables = initial(encoder, MAPS.shape[1:])
        maps = in_testing(first, *variables, MAPS)
        wholes = (
            in_testing(one, *variables, MAPS) for one in (encoder, encoder.clone(mirror=False))
        )
        return in_testing(rest, *variables, maps), *wholes

    found, expected, one_view = three_ways()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    assert np.abs(found - one_view).max() > 1e-3


def test_what_an_encoder_cannot_do_is_named():
    with pytest.raises(InputError, match="Tiny has no feature map"):
        jax.eval_shape(lambda: initial(Features(tiny.Tiny(), pool="max"), tiny.SHAPE))
    with pytest.raises(InputError, match="Tiny cannot be split"):
        anyway_jax.maml(tiny.Tiny(), fixed_blocks=1)
    with pytest.raises(InputError, match="4 blocks, so 5 cannot be fixed"):
        anyway_jax.maml(anyway_jax.Conv4(), fixed_blocks=5)
