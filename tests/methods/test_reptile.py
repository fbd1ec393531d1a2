"""Reptile against a plain NumPy loop, on an encoder without parameters."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from anyway_jax import InputError, reptile
from anyway_jax.methods.baselines.reptile import absorb, adam_descend, minibatch, no_squares
from tests.methods.embedded import KEY, SPEC, assert_close, random_episode

RATE, STEPS = 0.05, 3


class Scaled(nn.Module):
    @nn.compact
    def __call__(self, x, *, mask, train):
        return x * self.param("scale", nn.initializers.ones, (2,))[None]


def numpy_adam(weights, squares, count, x, labels):
    """Weights are (scale, kernel, bias). Returns them adapted, and their summed squared slopes."""
    sums = [0, 0, 0]
    for step in range(count + 1, count + STEPS + 1):
        scale, kernel, bias = weights
        odds = np.exp(x * scale @ kernel + bias)
        error = odds / odds.sum(1, keepdims=True) - np.eye(len(bias))[labels]
        slopes = [(error @ kernel.T * x).sum(0), (x * scale).T @ error, error.sum(0)]
        squares = [0.999 * v + 0.001 * g**2 for v, g in zip(squares, slopes, strict=True)]
        sums = [total + g**2 for total, g in zip(sums, slopes, strict=True)]
        weights = [
            w - RATE * g / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
            for w, g, v in zip(weights, slopes, squares, strict=True)
        ]
    return weights, sums


def listed(tree, columns=slice(None)):
    head = tree["head"]
    return [tree["encoder"]["scale"], head["kernel"][:, columns], head["bias"][columns]]


def test_the_gradient_is_the_way_back_from_the_adapted_weights():
    learner = reptile(Scaled(), outputs=4, inner_steps=STEPS, inner_rate=RATE, inner_batch=None)
    episode, variables = (
        random_episode(),
        jax.device_get(jax.jit(lambda: learner.init(KEY, SPEC))()),
    )
    adam = variables["state"]["adam"]
    adam["squares"] = jax.tree.map(lambda x: x + 0.5, adam["squares"])
    adam["steps"] = jax.tree.map(lambda x: x + 40, adam["steps"])

    @jax.jit
    def run(params):
        def loss(params):
            return learner.loss({**variables, "params": params}, KEY, episode)

        (value, aux), gradients = jax.value_and_grad(loss, has_aux=True)(params)
        updated = learner.update(variables, aux.statistics, 0)["state"]["adam"]
        unmoved = reptile(Scaled(), outputs=4, inner_steps=0, inner_batch=None)
        start = unmoved.adapt({**variables, "params": params}, KEY, episode.support).weights
        return value, gradients, aux.statistics["adam"], updated, start

    value, gradients, sums, updated, start = jax.device_get(run(variables["params"]))
    columns = [variables["params"]["head"]["bias"].tolist().index(b) for b in listed(start)[2]]
    (unused,) = {0, 1, 2, 3} - set(columns)
    support, first = episode.support, listed(variables["params"], columns)
    tuned, squares = numpy_adam(first, [0.5] * 3, 40, support.examples, support.labels)

    assert_close(listed(gradients, columns), [a - b for a, b in zip(first, tuned, strict=True)])
    assert_close(listed(sums["squares"], columns), squares)
    logits = episode.queries * tuned[0] @ tuned[1] + tuned[2]
    assert_close(value, np.mean(np.log(np.exp(logits).sum(1)) - logits[range(5), [0, 1, 2, 0, 1]]))
    keep = 0.999**STEPS
    assert_close(
        listed(updated["squares"], columns), [keep / 2 + (1 - keep) * s / STEPS for s in squares]
    )
    assert updated["steps"]["head"]["bias"][columns].tolist() == [43, 43, 43]
    assert updated["steps"]["head"]["bias"][unused] == 40
    assert updated["squares"]["head"]["bias"][unused] == 0.5
    assert not gradients["head"]["kernel"][:, unused].any()


def test_a_random_head_takes_any_way_and_leaves_the_learned_one_alone():
    learner = reptile(Scaled(), outputs=1, head_start="random", inner_steps=1, inner_batch=None)

    @jax.jit
    def run():
        variables = learner.init(KEY, SPEC)
        return jax.grad(
            lambda params: learner.loss({**variables, "params": params}, KEY, random_episode()),
            has_aux=True,
        )(variables["params"])

    gradients, aux = jax.device_get(run())
    # Adam's first step is the rate, times the gradient's sign.
    np.testing.assert_allclose(np.abs(gradients["encoder"]["scale"]), 1e-3, rtol=1e-3)
    assert not any(leaf.any() for leaf in gradients["head"].values())
    assert not aux.statistics["adam"]["steps"]["head"]["bias"].any()


def test_the_inner_optimizer_is_optax_adam_and_stops_at_the_tolerance():
    def loss(w, step):
        return (w**2).sum(), (w**2).sum()

    start, adam = np.array([1.0, -0.3], np.float32), optax.adam(0.1, b1=0.0)

    @jax.jit
    def reference(w, state):
        updates, state = adam.update(2 * w, state)
        return w + updates, state

    path, state = [start], adam.init(start)
    for _ in range(60):
        w, state = reference(path[-1], state)
        path.append(np.asarray(w))
    changes = np.abs(np.diff((np.array(path) ** 2).sum(1)))
    expected = np.argmax(changes < 0.01) + 2  # A change is seen one step after it is made.

    found, sums = jax.jit(
        lambda: adam_descend(loss, start, no_squares(start), rate=0.1, steps=60, tolerance=0.01)
    )()
    assert 5 < expected < 60
    assert sums["steps"].tolist() == [expected] * 2
    assert_close(found, path[expected])


def test_absorbing_equal_steps_at_once_is_taking_them_in_turn():
    state = {"squares": np.array([2.0]), "steps": np.array([7.0])}
    found = jax.jit(absorb)(state, {"squares": np.array([25 * 9.0]), "steps": np.array([25.0])})
    expected = 2.0
    for _ in range(25):
        expected = 0.999 * expected + 0.001 * 9
    assert_close(found, {"squares": np.array([expected]), "steps": np.array([32.0])}, 1e-6)


def test_minibatches_pass_through_the_real_rows_in_ever_new_orders():
    batches = jax.jit(lambda mask: jax.vmap(lambda s: minibatch(KEY, mask, 3, s))(np.arange(7)))
    padded, shifted = np.arange(9) >= 2, np.arange(9) < 7
    rows, real = jax.device_get(batches(padded))
    passes = rows.reshape(3, 7)
    assert real.all()
    assert np.sort(passes).tolist() == [list(range(2, 9))] * 3
    assert len({tuple(one) for one in passes}) == 3
    np.testing.assert_array_equal(batches(shifted)[0], rows - 2)

    rows, real = jax.device_get(batches(np.isin(np.arange(9), [4, 6])))
    assert all(sorted(one[kept]) == [4, 6] for one, kept in zip(rows, real, strict=True))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"inner_tolerance": 0.1}, "inner_batch=None"),
        ({"inner_batch": 0}, "inner_batch must be at least 1"),
        ({"head_start": "prototypes"}, "Unknown head_start"),
        ({"outputs": 2}, "2 outputs, too few for 3 ways"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        reptile(Scaled(), **settings).check_way(3)
