"""Flax modules that were not written for this library."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import anyway_jax
from anyway_jax.encoders.batch_norm import update_running
from anyway_jax.encoders.calling import encode_batch, encode_each, init_encoder
from anyway_jax.encoders.foreign import as_linen
from tests import tiny

KEY, X = jax.random.key(0), np.random.default_rng(0).random((6, 3), np.float32)
MASK = np.array([True, False, True, True, False, True])


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, training=False):
        calls, gain = (self.variable("mine", k, jnp.ones, (), int) for k in ("calls", "gain"))
        calls.value += int(training)
        x = nn.BatchNorm(use_running_average=not training, name="norm")(x * gain.value)
        return nn.Dropout(0.5, deterministic=not training)(x)


class Counter(nnx.Variable):
    pass


class NNX(nnx.Module):
    def __init__(self):
        self.norm = nnx.BatchNorm(3, rngs=nnx.Rngs(0))
        self.dropout, self.calls = nnx.Dropout(0.5, rngs=nnx.Rngs(1)), Counter(jnp.ones((), int))

    def __call__(self, x, train):
        self.calls[...] += int(train)
        return self.dropout(self.norm(x))


@pytest.mark.parametrize("make", [Linen, NNX])
def test_batch_norm_leaves_padding_out_and_all_state_is_carried(make):
    encoder = as_linen(make())

    @jax.jit
    def run():
        params, running, _ = init_encoder(encoder, KEY, (3,))
        features, moments = encode_batch(encoder, params, running, X, MASK)
        dropped = [
            encode_batch(encoder, params, running, X, MASK, k)[0] for k in jax.random.split(KEY)
        ]
        moved = update_running(running, jax.tree.map(lambda x: 2 * x, moments))
        return features, dropped, moved, encode_each(encoder, params, moved, X)

    features, dropped, moved, tested = jax.device_get(run())
    expected = (X - X[MASK].mean(0)) / np.sqrt(X[MASK].var(0) + 1e-5)
    np.testing.assert_allclose(features[MASK], expected[MASK], atol=1e-3)
    np.testing.assert_allclose(tested, expected, atol=1e-3)
    for one in dropped:
        assert np.all((one == 0) | np.isclose(one, 2 * features))
    assert not np.array_equal(*dropped)
    assert moved.get("other_collections", {"mine": moved})["mine"]["calls"] == 2


class Unflagged(nn.Module):
    @nn.compact
    def __call__(self, x):
        return jnp.tanh(nn.BatchNorm()(nn.Dense(3)(x)))


class Small(nnx.Module):
    def __init__(self, rngs):
        self.linear, self.norm = nnx.Linear(2, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs)

    def __call__(self, x):
        return jnp.tanh(self.norm(self.linear(x)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        lambda: anyway_jax.maml(Unflagged(), outputs=4, transductive=False),
        lambda: anyway_jax.maml(anyway_jax.Features(Small(nnx.Rngs(0)), centre=True), outputs=4),
    ],
    ids=["linen", "nnx"],
)
def test_the_contract_holds_through_second_derivatives(learner):
    anyway_jax.testing.check_learner(learner(), input_shape=(2, 2))


def test_frozen_statistics_reach_a_module_without_a_mode():
    encoder = anyway_jax.Features(Unflagged(), frozen_statistics=True)
    params, running, _ = init_encoder(encoder, KEY, (3,))
    features, moments = encode_batch(encoder, params, running, X, None)
    assert moments == {}
    np.testing.assert_array_equal(features, encode_each(encoder, params, running, X))


class Centring(nn.Module):
    always: bool = False

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(x - x.mean(0, keepdims=True) if train or self.always else x)


def test_mixing_rows_is_refused_only_where_it_would_mislead(tiny_data, tmp_path):
    def train(encoder, shots):
        config = tiny.config(tiny_data, train__shots=shots, train__steps=0, eval__protocols=())
        return anyway_jax.train(config, tmp_path, learner=anyway_jax.protonet(encoder))

    with pytest.raises(anyway_jax.InputError, match="cannot be masked"):
        train(Centring(), (3, 4))
    with pytest.raises(anyway_jax.InputError, match="reported as inductive"):
        train(Centring(always=True), 1)
    assert train(Centring(), (1, 2, 4)).model.step == 0


class Forwarding(nn.Module):
    @nn.compact
    def __call__(self, x, **options):
        return nn.Dense(2)(x, **options)


@pytest.mark.parametrize(
    "module",
    [
        anyway_jax.PlainEncoder(Forwarding()),
        nn.Sequential([nn.Dense(2), nn.relu]),
        nnx.bridge.to_linen(nnx.Linear, 3, 2),
    ],
    ids=["plain", "sequential", "bridge"],
)
def test_a_wrapper_gets_no_keyword_that_its_layers_lack(module):
    learner = anyway_jax.protonet(module)
    variables = learner.init(KEY, anyway_jax.Spec(input_shape=(3,)))
    chex.assert_shape(learner.embed(variables, X), (6, 2))


def test_something_else_than_a_module_is_refused():
    with pytest.raises(anyway_jax.InputError, match=r"must be a Flax module.*Conv4"):
        anyway_jax.protonet(anyway_jax.Conv4)
