import inspect
from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import numpy as np
import pytest

import anyway_jax
from anyway_jax import BatchNorm, metric_learner
from anyway_jax.episodes.episode import map_examples
from tests.methods.embedded import KEY, SPEC, assert_close, outcome, padded, random_episode


class Standardise(nn.Module):
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x, *, mask, train):
        x = BatchNorm(name="norm")(x, mask=mask, train=train)
        return nn.Dropout(self.dropout, deterministic=not self.has_rng("dropout"))(x)


def standardised(rows, by):
    return (rows - by.mean(0)) / np.sqrt(by.var(0) + 1e-5)


@pytest.mark.parametrize(
    ("head", "sets"),
    [(anyway_jax.soft_kmeans_head(), 3), (anyway_jax.protonet_head(semantic_weight=1.0), 2)],
    ids=["semi-supervised", "supervised"],
)
def test_training_normalises_each_set_by_itself_and_testing_by_the_running_statistics(head, sets):
    learner, episode = metric_learner(Standardise(), head), random_episode()
    run_head = jax.jit(partial(outcome, head, head.init(KEY, SPEC)))

    @jax.jit
    def train_then_test(episode):
        variables = learner.init(KEY, SPEC)
        loss, aux = learner.loss(variables, KEY, episode)
        variables = learner.update(variables, aux.statistics, 0)
        embedded = map_examples(partial(learner.embed, variables), episode)
        predictions = (
            outcome(learner, variables, episode),
            outcome(learner.head, variables, embedded),
        )
        return loss, variables, *(found[1] for found in predictions)

    loss, variables, prediction, cached = jax.device_get(train_then_test(padded(episode)))
    assert_close(loss, run_head(map_examples(lambda x: standardised(x, x), episode))[2])
    seen = np.concatenate(
        [episode.support.examples, episode.queries, episode.support.unlabelled][:sets]
    )
    assert_close(variables["state"]["encoder"]["norm"], {"mean": seen.mean(0), "var": seen.var(0)})
    wanted = run_head(map_examples(lambda x: standardised(x, seen), episode))[1]
    assert_close(prediction.log_probs[1:], wanted.log_probs)
    assert_close(cached.log_probs[1:], wanted.log_probs)
    if sets == 2:
        assert variables["state"]["head"]["semantic"]["seen"].sum() == 3


def test_each_pass_has_its_own_dropout_and_padding_reaches_no_gradient():
    def report(variables, key, episode):
        loss, aux = head.loss(variables, key, episode)
        return loss, replace(aux, metrics={"a": episode.support.examples, "b": episode.queries})

    head = anyway_jax.protonet_head()
    learner = metric_learner(Standardise(dropout=0.5), replace(head, loss=report))
    episode = random_episode(unlabelled=0)
    episode = padded(
        replace(
            episode,
            queries=episode.support.examples,
            query_labels=episode.support.labels,
            query_mask=episode.support.mask,
        )
    )
    run = jax.jit(
        lambda key: jax.grad(learner.loss, has_aux=True)(learner.init(KEY, SPEC), key, episode)
    )
    (found, aux), (_, other) = jax.device_get((run(KEY), run(jax.random.key(1))))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))
    assert found["params"]["encoder"]["norm"]["scale"].all()
    assert not np.array_equal(aux.metrics["a"], aux.metrics["b"])
    assert not np.array_equal(aux.metrics["a"], other.metrics["a"])


def test_many_examples_embed_in_order():
    learner = anyway_jax.protonet(Standardise())
    rows = np.arange(2 * 515, dtype=np.float32).reshape(-1, 2)
    assert_close(jax.jit(lambda x: learner.embed(learner.init(KEY, SPEC), x))(rows), rows)


def test_growth_passes_through_to_the_learner_and_its_head():
    learner, support = anyway_jax.bande(Standardise(), capacity=2), random_episode().support
    variables = jax.eval_shape(lambda: learner.init(KEY, SPEC))

    def slots(learner):
        return jax.eval_shape(learner.adapt, variables, KEY, support).mask.size

    assert [slots(x) for x in (learner, learner.grow(), learner.head.grow().grow())] == [5, 7, 11]
    assert anyway_jax.protonet(Standardise()).grow is None


@pytest.mark.parametrize(
    "name", ["bande", "cosine", "nearest_neighbour", "protonet", "soft_kmeans"]
)
def test_a_learner_hands_every_setting_to_its_head(name, monkeypatch):
    module = inspect.getmodule(getattr(anyway_jax, name))
    factory, head_factory = getattr(module, name), getattr(module, f"{name}_head")
    _, *settings = inspect.signature(factory).parameters.values()
    assert settings == list(inspect.signature(head_factory).parameters.values())
    given, received = {setting.name: object() for setting in settings}, {}
    monkeypatch.setattr(module, f"{name}_head", lambda **kw: received.update(kw) or head_factory())
    factory(Standardise(), **given)
    assert received == given
