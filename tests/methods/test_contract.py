"""One suite for every learner, and proof that it can fail."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import anyway_jax
from anyway_jax.methods.learner import layout_of
from anyway_jax.methods.scoring import from_logits
from anyway_jax.runs.factories import BUILT_IN
from anyway_jax.testing import check_learner
from tests import tiny

VARIANTS = [
    ("maml", {"outputs": 7, "inner_steps": 2, "semantic_weight": 0.5}),
    ("maml", {"outputs": 2, "transductive": False, "head_start": "prototypes", "ensemble_size": 2}),
    ("protonet", {"cumulative": True, "semantic_weight": 0.1}),
    ("soft_kmeans", {}),
    ("nearest_neighbour", {}),
    ("bande", {"threshold": 0.05, "cumulative": True, "semantic_weight": 0.1}),
    ("bande", {"clustering": "hard-hard", "threshold": 0.05, "loss": "all-clusters"}),
    ("bande", {"clustering": "soft-soft", "alpha": 1.0}),
    ("reptile", {"inner_steps": 3, "inner_batch": 4}),
    ("reptile", {"outputs": 1, "head_start": "random", "transductive": False, "inner_steps": 2}),
    ("graph_network", {"outputs": 4, "layers": 1, "growth": 2, "edge_width": 2}),
    ("memory_network", {"slots": 4}),
    ("supervised", {}),
    ("lda", {"learn_shrinkage": True}),
    ("looks", {}),
    ("refined", {}),
    ("cosine", {"form": "simpleshot"}),
    ("ridge", {"learn_penalty": True}),
    ("tim", {"steps": 3, "alpha": 2.5}),
    ("pt_map", {"steps": 2}),
    ("laplacian_shot", {"steps": 2}),
    ("maml", {"outputs": 1, "first_order": True, "temperature": 0.5}),
    ("pretraining", {"loss": "neighbourhood", "rotation_weight": 0.5}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=[name for name, _ in VARIANTS])
def test_learner_keeps_the_contract(name, settings):
    check_learner(tiny.learner(name, **settings), input_shape=tiny.SHAPE)


@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=[name for name, _ in VARIANTS])
def test_variables_and_episodes_may_hold_numpy_arrays(name, settings):
    learner, key = tiny.learner(name, **settings), jax.random.key(0)
    layout = layout_of(learner, anyway_jax.Spec(input_shape=tiny.SHAPE, classes=3))
    variables = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), layout)
    episode = jax.device_get(tiny.episode(way=3, queries=2))

    def use(key):
        task = learner.adapt(variables, key, episode.support)
        loss, _ = learner.loss(variables, key, episode)
        return learner.predict(variables, task, episode.queries), loss

    prediction, loss = jax.eval_shape(use, key)
    assert (prediction.log_probs.shape, loss.shape) == ((6, 3), ())


def test_every_built_in_learner_is_checked():
    assert {name for name, _ in VARIANTS} == set(BUILT_IN["learner"])


def leaks_between_queries(sound):
    def predict(variables, task, queries, mask=None):
        return sound.predict(variables, task, queries - queries.mean(0, keepdims=True), mask)

    return replace(sound, predict=predict)


def reads_query_positions(sound):
    def predict(variables, task, queries, mask=None):
        return from_logits(jnp.eye(3)[jnp.arange(len(queries)) % 3])

    return replace(sound, predict=predict)


def ignores_the_mask(sound):
    def adapt(variables, key, support):
        return sound.adapt(variables, key, replace(support, mask=jnp.ones_like(support.mask)))

    return replace(sound, adapt=adapt)


def reports_means(sound):
    def loss(variables, key, episode):
        value, aux = sound.loss(variables, key, episode)
        return value, replace(aux, statistics=value)

    def init(key, spec):
        return sound.init(key, spec) | {"state": {"usual_loss": jnp.zeros(())}}

    def update(variables, statistics, step):
        return variables | {"state": {"usual_loss": statistics}}

    return replace(sound, init=init, loss=loss, update=update)


@pytest.mark.parametrize(
    ("spoil", "promise"),
    [
        (leaks_between_queries, "must not influence each other"),
        (reads_query_positions, "permuting queries"),
        (ignores_the_mask, "padding must not change predictions"),
        (reports_means, "statistics must add up"),
    ],
)
def test_a_broken_learner_is_caught(spoil, promise):
    with pytest.raises(AssertionError, match=promise):
        check_learner(spoil(anyway_jax.protonet_head(learn_temperature=True)), input_shape=(5,))


@pytest.mark.slow
def test_maml_behind_fixed_blocks_keeps_the_contract_with_every_feature_step():
    network = anyway_jax.Conv4(channels=2, blocks=2, growth=2, path="native")
    steps = {"pool": "windows", "centre": True, "whiten": 1.0, "length": 2.0, "mirror": True}
    encoder = anyway_jax.Features(network, **steps)
    learner = anyway_jax.maml(encoder, outputs=4, fixed_blocks=1, transductive=False)
    check_learner(learner, input_shape=(8, 8, 1))
