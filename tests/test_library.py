"""The package as other JAX code sees it."""

import subprocess
import sys

import jax
import numpy as np
import optax
import pytest

import anyway_jax
from anyway_jax import evaluation
from tests import tiny


@pytest.mark.slow
def test_a_plain_optax_loop_trains_on_its_own_arrays():
    pool = anyway_jax.make_pool(*tiny.arrays(classes=40))
    learner = anyway_jax.maml(tiny.Tiny(features=12), outputs=6, inner_rate=1.0)
    untrained = learner.init(jax.random.key(0), anyway_jax.Spec(input_shape=tiny.SHAPE))
    optimizer = optax.adam(0.02)

    @jax.jit
    def step(variables, opt_state, number):
        sampler_key, learner_key = jax.random.split(jax.random.key(number))
        episode = anyway_jax.sample_episode(sampler_key, pool, way=3, shot=1, queries=8)

        def loss(params):
            return learner.loss({**variables, "params": params}, learner_key, episode)

        gradients, aux = jax.grad(loss, has_aux=True)(variables["params"])
        updates, opt_state = optimizer.update(gradients, opt_state)
        variables = {**variables, "params": optax.apply_updates(variables["params"], updates)}
        return learner.update(variables, aux.statistics, number), opt_state

    variables, opt_state = untrained, optimizer.init(untrained["params"])
    for number in range(600):
        variables, opt_state = step(variables, opt_state, number)

    images, labels = tiny.arrays(classes=3, seed=1)
    support = anyway_jax.make_support(images[::10], labels[::10])
    task = jax.jit(learner.adapt)(variables, jax.random.key(1), support)
    assert np.mean(jax.jit(learner.predict)(variables, task, images).cluster == labels) > 0.9

    unseen, shape = (
        anyway_jax.make_pool(*tiny.arrays(seed=2)),
        evaluation.EpisodeShape(way=3, shot=1, queries=5),
    )
    before, after = (
        evaluation.episodic(
            evaluation.make_evaluator(learner, one, unseen), shape, episodes=50, seed=0
        )
        for one in (untrained, variables)
    )
    assert before["accuracy"] < 0.5 < 0.85 < after["accuracy"]


@pytest.mark.slow
def test_importing_every_public_name_changes_nothing_in_the_process():
    program = """
import logging, os, signal, sys, jax
from jax._src import xla_bridge

def settings():
    jax_options = {name: jax.config.values[name] for name in names}
    kept = {k: v for k, v in os.environ.items() if not k.startswith("KMP_")}  # scikit-learn's own
    return kept, jax_options, signal.getsignal(signal.SIGINT), list(logging.root.handlers)

names = list(jax.config.values)
before = settings()
from anyway_jax import *
assert settings() == before
assert not xla_bridge.backends_are_initialized()
assert not {"torch", "tensorflow", "tensorflow_datasets"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
