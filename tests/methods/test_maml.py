import functools
from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from scipy.special import log_softmax, softmax

import anyway_jax
from anyway_jax import inner_loop
from anyway_jax.methods.maml import count_assignments, draw_assignments, vote
from tests import tiny

KEY = jax.random.key(3)
SPEC = anyway_jax.Spec(input_shape=tiny.SHAPE, classes=5)


def dealt(key, outputs, way, count):
    return draw_assignments(key, outputs, way, (count, way)).outputs


def started(encoder=None, **settings):
    learner = anyway_jax.maml(encoder or tiny.Tiny(), **settings)
    return learner, jax.jit(learner.init, static_argnums=1)(KEY, SPEC)


def loss_and_gradient(learner, variables, episode):
    def loss(params):
        return learner.loss({**variables, "params": params}, KEY, episode)[0]

    return jax.jit(jax.value_and_grad(loss))(variables["params"])


def predictions(learner, variables, episode):
    def run(variables):
        return learner.predict(
            variables, learner.adapt(variables, KEY, episode.support), episode.queries
        )

    return jax.jit(run)(variables)


def as_printed(variables, episode, blocks, *, steps, rate, reduce):
    """The paper's algorithm in NumPy, on a linear encoder: the whole head, and S_j on logits."""
    params = jax.tree.map(lambda x: np.asarray(x, float), variables["params"])
    episode = jax.tree.map(np.asarray, episode)
    encoder = params["encoder"]["module"]["layers_1"]["kernel"]
    kernel, bias = params["head"]["kernel"], params["head"]["bias"]
    weight = 1 if reduce == "sum" else 1 / len(blocks)
    x, y = np.reshape(episode.support.examples, (-1, 16)), np.asarray(episode.support.labels)
    for _ in range(steps):
        logits = x @ encoder @ kernel + bias
        slope = np.zeros_like(logits)
        for block in blocks:
            slope[:, block] = (
                weight * (softmax(logits[:, block], 1) - np.eye(len(block))[y]) / len(y)
            )
        encoder, kernel, bias = (
            encoder - rate * x.T @ slope @ kernel.T,
            kernel - rate * (x @ encoder).T @ slope,
            bias - rate * slope.sum(0),
        )
    logits = np.reshape(episode.queries, (-1, 16)) @ encoder @ kernel + bias
    truth = (np.arange(len(logits)), np.asarray(episode.query_labels))
    loss = sum(-weight * log_softmax(logits[:, block], 1)[truth].mean() for block in blocks)
    return loss, sum(logits[:, block] for block in blocks)


@pytest.mark.slow
@pytest.mark.parametrize(("outputs", "reduce"), [(3, "sum"), (8, "sum"), (11, "mean")])
def test_gathering_columns_is_the_papers_method(outputs, reduce):
    layers = [functools.partial(jax.lax.collapse, start_dimension=1), nn.Dense(6, use_bias=False)]
    encoder = anyway_jax.PlainEncoder(nn.Sequential(layers))
    learner, variables = started(
        encoder, outputs=outputs, inner_steps=2, inner_rate=0.3, reduction=reduce
    )
    episode = tiny.episode()
    blocks = np.asarray(dealt(KEY, outputs, 3, outputs // 3))
    loss, summed = as_printed(variables, episode, blocks, steps=2, rate=0.3, reduce=reduce)
    assert jax.jit(learner.loss)(variables, KEY, episode)[0] == pytest.approx(loss, rel=1e-4)
    found = predictions(learner, variables, episode).log_probs
    np.testing.assert_allclose(found, log_softmax(summed / len(blocks), 1), atol=1e-4)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_the_support_loss_is_logged_per_assignment_before_and_after_the_inner_loop(reduce):
    layers = [functools.partial(jax.lax.collapse, start_dimension=1), nn.Dense(6, use_bias=False)]
    encoder = anyway_jax.PlainEncoder(nn.Sequential(layers))
    learner, variables = started(encoder, outputs=9, inner_steps=2, reduction=reduce)
    episode, blocks = tiny.episode(), np.asarray(dealt(KEY, 9, 3, 3))
    metrics = jax.jit(learner.loss)(variables, KEY, episode)[1].metrics
    asked = replace(episode, queries=episode.support.examples, query_labels=episode.support.labels)
    for name, steps in (("support_loss_before", 0), ("support_loss_after", 2)):
        loss, _ = as_printed(variables, asked, blocks, steps=steps, rate=0.5, reduce=reduce)
        assert metrics[name] == pytest.approx(loss / (3 if reduce == "sum" else 1), rel=1e-4)


@pytest.mark.slow
def test_meta_gradient_matches_finite_differences_and_first_order_does_not():
    settings = {"outputs": 7, "inner_steps": 2, "head_start": "prototypes"}
    (learner, variables), episode = started(**settings), tiny.episode()
    with jax.enable_x64():
        variables = jax.tree.map(lambda x: np.asarray(x, float), variables)
        episode = jax.tree.map(lambda x: np.asarray(x, float) if x.ndim > 1 else x, episode)
        flat, unravel = ravel_pytree(variables["params"])

        def flat_loss(learner, flat):
            return learner.loss({**variables, "params": unravel(flat)}, KEY, episode)[0]

        both = jax.jit(jax.value_and_grad(functools.partial(flat_loss, learner)))
        flat, nudges = np.asarray(flat), 1e-6 * np.eye(len(flat))
        numeric = (
            np.array([float(both(flat + h)[0]) - float(both(flat - h)[0]) for h in nudges]) / 2e-6
        )
        np.testing.assert_allclose(both(flat)[1], numeric, atol=1e-6)
        first_order = anyway_jax.maml(tiny.Tiny(), first_order=True, **settings)
        rough = np.asarray(jax.jit(jax.grad(functools.partial(flat_loss, first_order)))(flat))
    assert np.linalg.norm(rough - numeric) > 0.1 * np.linalg.norm(numeric)


def test_assignments_are_disjoint_and_use_every_output_equally():
    assert [count_assignments(30, way) for way in (3, 5, 7, 9, 10, 31)] == [10, 6, 4, 3, 3, 1]
    draw = jax.vmap(lambda key: dealt(key, 8, 3, 2))
    drawn = np.asarray(draw(jax.random.split(KEY, 4000))).reshape(4000, 6)
    assert all(len(set(row)) == 6 for row in drawn)
    for position in drawn.T:
        np.testing.assert_allclose(np.bincount(position) / 4000, 1 / 8, atol=0.02)


def test_more_classes_than_outputs_reuse_them_evenly_or_are_refused():
    assert sorted(np.bincount(dealt(KEY, 4, 10, 1)[0])) == [2, 2, 3, 3]
    with pytest.raises(
        anyway_jax.InputError, match=r"4 outputs, too few for 10 ways.*reuse_outputs"
    ):
        anyway_jax.maml(tiny.Tiny(), outputs=4, reuse_outputs=False).check_way(10)


def test_unused_outputs_get_no_gradient():
    _, gradient = loss_and_gradient(*started(outputs=8), tiny.episode())
    used = np.flatnonzero(np.abs(gradient["head"]["kernel"]).sum(0))
    assert sorted(used) == sorted(np.ravel(dealt(KEY, 8, 3, 2)))


def test_the_three_ensembles_can_each_pick_another_class():
    logits = np.array([[[9, 4, 0]], [[-9, 4, 5.5]], [[-9, 4, 5.5]]], np.float32)
    winners = {
        how: int(vote(logits, np.ones(3, bool), np.ones(3, bool), how).cluster[0])
        for how in ("logits", "softmax", "max")
    }
    assert winners == {"logits": 1, "softmax": 2, "max": 0}


@pytest.mark.slow
def test_ensemble_size_reads_out_fewer_assignments_or_repeats_the_inner_loop():
    (_, variables), episode = started(outputs=7), tiny.episode()
    learners = {
        size: anyway_jax.maml(tiny.Tiny(), outputs=7, ensemble_size=size)
        for size in (None, 1, 2, 5)
    }
    scores = {
        size: predictions(one, variables, episode).log_probs for size, one in learners.items()
    }
    np.testing.assert_allclose(scores[2], scores[None], atol=1e-6)
    assert not np.allclose(scores[1], scores[2], atol=1e-3)
    assert not np.allclose(scores[5], scores[2], atol=1e-3)
    assert len(jax.eval_shape(learners[5].adapt, variables, KEY, episode.support)) == 3


@pytest.mark.slow
def test_a_fixed_way_model_at_a_smaller_way_loses_queries_only_to_kept_outputs():
    settings = {"outputs": 6, "assignments": 1, "inner_rate": 0.0}
    (sliced, variables), episode = started(**settings), tiny.episode()
    spare = np.asarray(dealt(KEY, 6, 6, 1))[0, -1]
    variables["params"]["head"]["bias"] = 50.0 * np.eye(6, dtype=np.float32)[spare]
    kept = anyway_jax.maml(tiny.Tiny(), keep_unused_outputs=True, **settings)
    assert not predictions(sliced, variables, episode).rejected.any()
    assert predictions(kept, variables, episode).rejected.all()


@pytest.mark.slow
def test_a_heads_step_scales_with_the_way_and_batch_norm_can_stay_fixed():
    episode = tiny.episode()

    def adapted(**settings):
        learner, variables = started(outputs=6, **settings)
        return jax.jit(learner.adapt)(variables, KEY, episode.support)[0]

    plain, scaled = adapted(inner_rate=0.6), adapted(head_rate_per_way=0.1, adapt_batch_norm=False)
    # 0.1 per way, at 3 ways, averaged over 2 assignments.
    np.testing.assert_allclose(scaled.heads["kernel"], plain.heads["kernel"], atol=1e-6)
    assert np.all(scaled.encoder["BatchNorm_0"]["scale"] == 1)
    assert np.all(plain.encoder["BatchNorm_0"]["scale"] != 1)


@pytest.mark.slow
def test_a_random_head_ignores_the_learned_one():
    _, gradient = loss_and_gradient(*started(outputs=6, head_start="random"), tiny.episode())
    assert not np.any(gradient["head"]["kernel"])
    assert np.any(gradient["encoder"]["Dense_0"]["kernel"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"steps": 0}, 1.0),
        ({"steps": 3}, 1 / 8),
        ({"steps": 3, "remat": True}, 1 / 8),
        # The losses are 1, 1/4, 1/16, 1/64: the fourth is the first within 0.1 of the one before.
        ({"steps": 50, "tolerance": 0.1}, 1 / 16),
    ],
)
def test_inner_loop_on_a_parabola(options, expected):
    end = jax.value_and_grad(lambda start: inner_loop(jnp.square, start, 0.25, **options))
    assert [float(x) for x in jax.jit(end)(1.0)] == pytest.approx([expected, expected])


@pytest.mark.slow
def test_semantic_gradient_reaches_the_encoder_through_queries_alone():
    (learner, variables), episode = started(outputs=6, semantic_weight=0.5), tiny.episode()

    def semantic(params, examples, queries):
        changed = replace(
            episode, support=replace(episode.support, examples=examples), queries=queries
        )
        return learner.loss({**variables, "params": params}, KEY, changed)[1].metrics[
            "semantic_loss"
        ]

    arguments = (variables["params"], episode.support.examples, episode.queries)
    value, (params, examples, queries) = jax.jit(jax.value_and_grad(semantic, (0, 1, 2)))(
        *arguments
    )
    assert not np.any(examples)
    assert np.any(queries)
    assert np.any(params["encoder"]["Dense_0"]["kernel"])
    assert np.any(params["semantic"]["kernel"])
    assert not np.any(params["head"]["kernel"])

    plain, plain_variables = started(outputs=6, semantic_weight=0.0)
    assert set(plain_variables["params"]) == {"encoder", "head"}
    total, task = (jax.jit(one.loss)(variables, KEY, episode)[0] for one in (learner, plain))
    assert task == jax.jit(started(outputs=6)[0].loss)(plain_variables, KEY, episode)[0]
    assert total == pytest.approx(float(task + 0.5 * value), rel=1e-5)


def test_mixup_gives_the_semantic_classifier_a_soft_target():
    (learner, variables), episode = started(semantic_weight=1.0, inner_steps=0), tiny.episode()
    loss = jax.jit(
        lambda episode: learner.loss(variables, KEY, episode)[1].metrics["semantic_loss"]
    )
    others = episode.class_ids + 2
    ours, theirs = loss(episode), loss(replace(episode, class_ids=others))
    mixed = loss(replace(episode, partner_ids=others, mix_ratio=jnp.float32(0.25)))
    assert abs(ours - theirs) > 0.01
    assert mixed == pytest.approx(float(0.25 * ours + 0.75 * theirs), rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reduction": "summ"}, "Did you mean sum"),
        ({"outputs": 0}, "outputs must be at least 1"),
        ({"inner_rate": -0.1}, "inner_rate must be at least 0"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(anyway_jax.InputError, match=message):
        anyway_jax.maml(tiny.Tiny(), **settings)


def test_adam_as_a_step_rule_has_a_meta_gradient_where_an_inner_gradient_is_zero():
    def outer(weights):
        loss = lambda w: (w[0] - 1) ** 2  # noqa: E731
        return anyway_jax.inner_loop(loss, weights, 0.1, steps=1, step_rule=optax.adam(0.1)).sum()

    np.testing.assert_allclose(jax.jit(jax.grad(outer))(np.float32([3, 5])), [1, 1], atol=1e-3)
