"""The memory network on unit vectors in the plane, where every case can be worked by hand."""

import jax
import numpy as np
import pytest

from anyway_jax import InputError, PlainEncoder, memory_network
from tests.methods.embedded import KEY, assert_close, episode_of, gradients

IDENTITY = PlainEncoder(lambda x: x)
VARIABLES = {
    "params": {"encoder": {}, "head": {"projection": 3 * np.eye(2, dtype=np.float32)}},
    "state": {"encoder": {}, "head": {}},
}


def at(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=-1)


def test_right_hits_merge_and_wrong_ones_take_the_oldest_slot():
    # In rounds: 0° and 90° are written, 20° merges into 10°, and 170° into 130°. Then 120°, of the
    # first class, meets 130° and takes the empty slot. 135° does too, and evicts 10°.
    episode = episode_of(
        at(0, 20, 120, 135, 90, 170), [0, 0, 0, 0, 1, 1], at(100, 129), [0, 1], way=2, ids=(0, 1)
    )
    learner = memory_network(IDENTITY, slots=3)

    @jax.jit
    def run():
        task = learner.adapt(VARIABLES, KEY, episode.support)
        return task, learner.predict(VARIABLES, task, episode.queries)

    task, prediction = jax.device_get(run())
    assert task.labels.tolist() == [0, 1, 0]
    assert_close(task.means, at(135, 130, 120))
    assert prediction.cluster.tolist() == [2, 1]
    logits = 40 * np.cos(np.radians([[20, 30], [6, 1]]))
    assert_close(prediction.log_probs, logits - np.logaddexp.reduce(logits, 1, keepdims=True))


def test_the_loss_is_a_hinge_and_queries_are_written_after_they_are_scored():
    # 50° is nearer to the wrong key, at 90°, and is written. 170° is safe by more than the margin,
    # and moves that key to 130°. So 88° lies 38° from its own class, and 42° from the other.
    episode = episode_of(at(0, 90), [0, 1], at(50, 88, 170), [0, 0, 1], way=2, ids=(0, 1))
    learner = memory_network(IDENTITY, margin=0.1)
    value, slopes = jax.jit(lambda: gradients(learner, VARIABLES, episode))()

    cos = np.cos(np.radians([40, 50, 42, 38]))
    assert_close(value, (cos[0] - cos[1] + 0.1 + cos[2] - cos[3] + 0.1) / 3)
    # Keys are constants, and a unit vector can move only along the circle.
    gaps, tangents = at(90, 130) - at(0, 50), at(140, 178)
    expected = (gaps * tangents).sum(1, keepdims=True) * tangents / 3
    assert_close(slopes["queries"], np.vstack([expected, [0, 0]]))
    assert not np.any(slopes["examples"])


def test_more_ways_than_slots_are_refused():
    with pytest.raises(InputError, match="3 slots, too few for 4 ways"):
        memory_network(IDENTITY, slots=3).check_way(4)
