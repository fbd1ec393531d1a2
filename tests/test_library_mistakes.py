"""Mistakes in calls from Python, each of which once gave a wrong result or a bare traceback."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import anyway_jax
from anyway_jax import InputError, evaluation
from anyway_jax.methods.scoring import from_logits
from tests import tiny

KEY, SPEC = jax.random.key(0), anyway_jax.Spec(input_shape=tiny.SHAPE)


def trace_loss(learner):
    episode = tiny.episode()
    return jax.eval_shape(lambda: learner.loss(learner.init(KEY, SPEC), KEY, episode))


@pytest.mark.slow
def test_the_learner_given_is_the_learner_scored():
    def always_the_first(variables, task, queries, mask=None):
        return from_logits(jnp.zeros((len(queries), 4)).at[:, 0].set(1))

    sound = anyway_jax.bande(tiny.Tiny())
    mine = replace(sound, predict=always_the_first)
    pool = anyway_jax.make_pool(*tiny.arrays(noise=0.01))
    evaluator = evaluation.make_evaluator(mine, jax.jit(lambda: mine.init(KEY, SPEC))(), pool)
    shape = evaluation.EpisodeShape(way=4, shot=1, queries=2)
    assert evaluation.episodic(evaluator, shape, episodes=3, seed=0)["accuracy"] == 0.25
    assert mine.head is None and replace(sound, loss=print).head is sound.head


def test_replacing_one_function_leaves_every_other_field():
    for learner in (anyway_jax.bande(tiny.Tiny()), anyway_jax.maml(tiny.Tiny())):
        assert vars(replace(learner, loss=print)) == vars(learner) | {"loss": print}


@pytest.mark.slow
def test_an_overflow_never_swaps_in_the_learner_that_a_function_was_replaced_in():
    sound = anyway_jax.bande_head(threshold=0.0, capacity=1)
    mine = replace(sound, predict=lambda *arguments: sound.predict(*arguments))
    pool = anyway_jax.make_pool(np.arange(36.0).reshape(12, 3), np.arange(12) // 4)
    variables = sound.init(KEY, anyway_jax.Spec(input_shape=(3,)))
    shape = evaluation.EpisodeShape(way=2, shot=2, queries=1)
    with pytest.raises(anyway_jax.RunError, match="no `grow` to enlarge it"):
        evaluator = evaluation.make_evaluator(mine, variables, pool)
        evaluation.episodic(evaluator, shape, episodes=1, seed=0)


def test_a_head_that_looks_at_other_queries_must_say_so():
    def logits(params, support, queries, mask=None):
        weights = jnp.ones(len(queries)) if mask is None else mask.astype(float)
        centre = weights @ queries / weights.sum()
        members = jax.nn.one_hot(support.labels, support.way) * support.mask[:, None]
        return params["scale"] * (queries - centre[None]) @ support.examples.T @ members

    hidden = anyway_jax.make_head(logits, params={"scale": 1})
    with pytest.raises(InputError, match="transductive=True"):
        trace_loss(anyway_jax.metric_learner(tiny.Tiny(), hidden))
    declared = anyway_jax.make_head(logits, params={"scale": 1}, transductive=True)
    assert anyway_jax.metric_learner(tiny.Tiny(), declared).transductive
    anyway_jax.testing.check_learner(declared, input_shape=(3,))


def test_an_nnx_module_behind_the_bridge_has_its_weights_among_the_params():
    encoder = anyway_jax.PlainEncoder(nnx.bridge.to_linen(nnx.Linear, 1, 3))
    learner = anyway_jax.protonet(encoder)
    params = jax.eval_shape(lambda: learner.init(KEY, SPEC))["params"]
    assert sorted(leaf.shape for leaf in jax.tree.leaves(params)) == [(1, 3), (3,)]
    assert trace_loss(learner)[0].shape == ()


@pytest.mark.parametrize(
    ("examples", "labels", "message"),
    [
        (np.array([[1.0], [1e300]]), [0, 1], "Row 1 of examples holds NaN or infinity, as float32"),
        (np.ones((2, 3), np.uint8), [0, 1], "may be features or pixels"),
        ([[1.0], [1.0, 2.0]], [0, 1], "rows of examples do not all have the same shape"),
        (np.ones((2, 3)), [[0], [0, 1]], "rows of labels do not all have the same shape"),
    ],
)
def test_arrays_that_would_be_misread_are_refused(examples, labels, message):
    with pytest.raises(InputError, match=message):
        anyway_jax.make_support(examples, labels)


def test_what_must_be_known_at_compile_time_says_so():
    with pytest.raises(InputError, match="cannot be checked under jit"):
        jax.jit(lambda x: anyway_jax.make_support(x, [0, 1]))(np.ones((2, 3)))
    pool = anyway_jax.make_pool(*tiny.arrays())
    with pytest.raises(InputError, match=r"shot must be one whole number.*\(1, 2, 5\)"):
        anyway_jax.sample_episode(KEY, pool, way=2, shot=(1, 2, 5), queries=1)


def test_a_head_of_ones_own_gives_a_class_without_examples_no_probability():
    head = anyway_jax.make_head(lambda params, support, queries: jnp.ones((len(queries), 3)))
    support = replace(anyway_jax.make_support([[0.0], [1.0]], [0, 1]), way=3)
    variables = {"params": {}, "state": {}}
    found = head.predict(variables, head.adapt(variables, KEY, support), np.zeros((1, 1)))
    assert np.exp(found.log_probs).tolist() == [[0.5, 0.5, 0.0]]
