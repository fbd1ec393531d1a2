"""Ways that share one padded program make the updates of separate programs."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import anyway_jax
from anyway_jax import Conv4, EpisodeShape, parallel, step_rules
from anyway_jax.episodes.sampling import Augmenting
from anyway_jax.episodes.sources import uniform_source
from anyway_jax.evaluation import episodic
from anyway_jax.runs import padding
from anyway_jax.runs.config import complete, settings_from
from anyway_jax.training.curriculum import Curriculum
from anyway_jax.training.state import initial_state
from anyway_jax.training.stepper import Stepper
from tests import tiny

SHAPE = (4, 4, 1)
CONV = Conv4(channels=4, blocks=1, path="native")
POOL = anyway_jax.make_pool(*tiny.arrays(shape=SHAPE))


def curriculum(ways, queries=1):
    source = uniform_source(EpisodeShape(way=2, shot=1, queries=queries), ways, (1,))
    return Curriculum(source=source, meta_batch=2, augmenting=Augmenting(flip=True))


def shared(shapes):
    return dict.fromkeys(shapes, dataclasses.replace(shapes[-1], least_way=shapes[0].way))


def settings_of(changes):
    return settings_from(complete(anyway_jax.load_config("amaml"), changes))


@pytest.mark.slow
def test_one_program_makes_the_updates_of_every_way():
    learner, sgd = anyway_jax.maml(CONV, outputs=7, inner_rate=0.1), optax.sgd(0.1)
    episodes = curriculum((2, 3))

    def run(pad):
        stepper = Stepper(learner, sgd, episodes, POOL, seed=1)
        stepper.share_programs(shared(episodes.source.shapes) if pad else {})
        state = initial_state(learner, sgd, anyway_jax.Spec(input_shape=SHAPE), 1)
        state, rows = stepper.advance(parallel.place(state, stepper.mesh), 0, 6)
        return len(stepper._programs), (rows, parallel.to_host(state.variables))

    (one, found), (separate, expected) = run(True), run(False)
    assert (one, separate) == (1, 2)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"outputs": 9, "reduction": "sum", "ensemble": "max", "head_rate_per_way": 0.1},
        {"outputs": 2, "head_start": "prototypes", "transductive": False, "inner_steps": 2},
        {"outputs": 9, "ensemble": "softmax", "head_rate_per_way": 0.1, "assignments": 3},
        {"outputs": 7, "ensemble_size": 3, "semantic_weight": 0.5},
        {"outputs": 4, "keep_unused_outputs": True, "temperature": 0.01},
        *({"outputs": 4, "step_rule": getattr(step_rules, name)()} for name in step_rules.__all__),
    ],
)
@jax.enable_x64()
def test_classes_of_padding_change_nothing(settings):
    learner, key = anyway_jax.maml(anyway_jax.MLP(hidden=(6,)), **settings), jax.random.key(0)
    rows, labels = np.random.default_rng(0).normal(size=(20, 3)).astype("f"), np.arange(20) % 3

    def episode(way, count, least_way=0):
        mask, kept = np.arange(count) < 6, labels[:count]
        support = anyway_jax.make_support(rows[:count], kept, mask=mask)
        support = dataclasses.replace(support, way=way, least_way=least_way)
        return anyway_jax.make_episode(
            support, rows[10:][:count], kept, mask=mask, class_ids=range(way)
        )

    @jax.jit
    def both(real, padded):
        variables = learner.init(key, anyway_jax.Spec(input_shape=(3,), classes=5))
        variables, real, padded = jax.tree.map(
            lambda x: x.astype(float) if x.dtype.kind == "f" else x, (variables, real, padded)
        )

        def outputs(one, episode):
            task = one.adapt(variables, key, episode.support)
            found = one.predict(variables, task, episode.queries, episode.query_mask)
            gradients = jax.value_and_grad(one.loss, has_aux=True)(variables, key, episode)
            answers = found.unknown[:6], found.cluster[:6], found.rejected[:6]
            return jax.numpy.exp(found.log_probs[:6, :3]), answers, gradients

        return outputs(learner, padded), outputs(learner, real)

    found, expected = both(episode(3, 6), episode(5, 10, least_way=2))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-7), found, expected)


def test_only_a_short_run_is_padded():
    sizes = curriculum((3, 5, 7, 9), queries=5), (28, 28, 1), np.zeros(113_000)
    assert len(padding.training_rooms(settings_of({"train.steps": 400}), *sizes)) == 4
    assert not padding.training_rooms(settings_of({"train.steps": 10_000}), *sizes)


@pytest.mark.slow
def test_tests_of_several_ways_share_a_program_and_score_as_before():
    learner = anyway_jax.maml(CONV, outputs=7, inner_rate=0.1)
    variables = jax.jit(learner.init, static_argnums=1)(
        jax.random.key(0), anyway_jax.Spec(input_shape=SHAPE)
    )
    shapes = [EpisodeShape(way=way, shot=1, queries=2, unlabelled=1) for way in (2, 3)]

    def run(rooms):
        evaluator = anyway_jax.evaluation.make_evaluator(learner, variables, POOL)
        evaluator.runner.rooms = rooms
        rows = [episodic(evaluator, shape, episodes=30, seed=0) for shape in shapes]
        return rows, len(evaluator.runner._programs)

    (found, one), (expected, separate) = run(shared(shapes)), run({})
    assert (found, one, separate) == (expected, 1, 2) and len(set(found[0]["scores"])) > 1


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {(3, 10)}),
        ({"eval.queries": 15}, {(3, 9)}),
        ({"eval.episodes": 10_000}, set()),
        ({"eval.head.name": "protonet"}, set()),
        ({"eval.learner.inner_steps": 2}, set()),
    ],
)
def test_only_short_tests_are_padded(changes, expected):
    rooms = padding.testing_rooms(settings_of(changes), (28, 28, 1), np.zeros(113_000))
    assert {(room.least_way, room.way) for room in rooms.values()} == expected


def test_only_what_padding_cannot_change_is_padded():
    settings = settings_of({})
    assert padding.may_pad(settings) and padding.may_pad(settings_of({"step_rule.name": "anil"}))
    assert not padding.may_pad(settings_of({"learner.head_start": "random"}))
    assert not padding.may_pad(dataclasses.replace(settings, step_rule={"name": "my.py:rule"}))
    assert not padding.may_pad(dataclasses.replace(settings, learner={"name": "<object>"}))


@pytest.mark.slow
def test_other_work_is_done_once_while_the_first_update_compiles():
    learner, sgd, done = anyway_jax.protonet(CONV), optax.sgd(0.1), []
    stepper = Stepper(learner, sgd, curriculum((2,)), POOL, seed=1)
    stepper.meanwhile.append(lambda: done.append(len(stepper._programs)))
    state = initial_state(learner, sgd, anyway_jax.Spec(input_shape=SHAPE), 1)
    stepper.advance(parallel.place(state, stepper.mesh), 0, 2)
    assert done == [0]
