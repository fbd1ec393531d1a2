"""Devices that share one episode's images make the update of one device."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import anyway_jax
from anyway_jax import Conv4, EpisodeShape, Features, ResNet12, parallel
from anyway_jax.encoders.dividing import is_divisible
from anyway_jax.episodes.sources import uniform_source
from anyway_jax.training.curriculum import Curriculum
from anyway_jax.training.state import initial_state
from anyway_jax.training.stepper import Stepper
from tests import tiny

SHAPE = (4, 4, 1)
CONV = Conv4(channels=5, blocks=2)
CASES = {
    # Second derivatives, also through the statistics that the support hands to the queries.
    "maml": (anyway_jax.maml(CONV, outputs=6, inner_rate=0.1, transductive=False), 1, (1, 2, 4)),
    "fixed blocks": (anyway_jax.maml(CONV, outputs=3, inner_rate=0.1, fixed_blocks=1), 2, (1, 4)),
    "bande": (anyway_jax.bande(Features(CONV, centre=True)), 1, (1, 4)),
    "dropout": (anyway_jax.protonet(ResNet12(channels=2, dropout=0.3, block_size=2)), 1, (1, 4)),
}


def update(name, devices):
    """One update on episodes with padding, whose rows do not divide evenly."""
    learner, tasks, _ = CASES[name]
    shape = (16, 16, 1) if name == "dropout" else SHAPE
    episode = EpisodeShape(way=3, shot=1, queries=1, unlabelled=int(name == "bande"))
    curriculum = Curriculum(source=uniform_source(episode, (3,), (4, 3)), meta_batch=tasks)
    mesh = None if devices == 4 else parallel.mesh_for(1)
    if devices == 2:
        mesh = jax.sharding.Mesh([jax.devices()[:2]], (parallel.AXIS, parallel.IMAGES))
    pool, optimizer = anyway_jax.make_pool(*tiny.arrays(shape=shape)), optax.sgd(1.0)
    stepper = Stepper(learner, optimizer, curriculum, pool, seed=1, mesh=mesh)
    before = initial_state(learner, optimizer, anyway_jax.Spec(input_shape=shape), 1)
    state, rows = stepper.advance(parallel.place(before, stepper.mesh), 0, 1)
    change = jax.tree.map(np.subtract, parallel.to_host(state.variables), before.variables)
    return tuple(stepper.mesh.shape.values()), rows[0], change


@pytest.fixture(scope="module")
def updates():
    """Made in a process of its own, since the number of devices is fixed when JAX starts."""
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "tests.training.test_dividing"]
    root = Path(tiny.__file__).parents[1]
    done = subprocess.run(command, env=environment, cwd=root, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_several_devices_make_the_update_of_one(updates, name):
    _, tasks, counts = CASES[name]
    _, metrics, change = updates[name, 1]
    assert metrics["gradient_norm"] > 0.01
    for devices in counts[1:]:
        layout, shared_metrics, shared_change = updates[name, devices]
        assert layout == (tasks, devices // tasks)
        assert shared_metrics == pytest.approx(metrics, rel=1e-3)
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4 * metrics["gradient_norm"]),
            shared_change,
            change,
        )


def test_an_encoder_that_may_mix_rows_in_its_own_way_stays_whole():
    class Changed(Conv4):
        pass

    assert is_divisible(Features(CONV)) and all(map(is_divisible, Features(CONV).split(1)))
    assert not any(map(is_divisible, (Changed(), tiny.Tiny(), Features(tiny.Tiny()), None)))


if __name__ == "__main__":
    found = {(name, n): update(name, n) for name, case in CASES.items() for n in case[2]}
    sys.stdout.buffer.write(pickle.dumps(found))
