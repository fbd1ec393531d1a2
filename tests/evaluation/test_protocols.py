import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest

import anyway_jax
from anyway_jax import evaluation
from anyway_jax.episodes.episode import as_float
from anyway_jax.evaluation import EpisodeShape, make_evaluator
from anyway_jax.evaluation.clustering_quality import cluster_quality
from anyway_jax.evaluation.evaluator import draw_blocks, predict_in_chunks
from anyway_jax.evaluation.protocols import mean_and_ci95
from tests import tiny

KEY = jax.random.key(0)
SHAPE = EpisodeShape(way=3, shot=2, queries=4)
CENTROIDS = anyway_jax.protonet_head()


def facing(learner, examples, labels):
    spec = anyway_jax.Spec(input_shape=examples.shape[1:])
    variables = jax.jit(learner.init, static_argnums=1)(KEY, spec)
    return make_evaluator(learner, variables, anyway_jax.make_pool(examples, labels))


def blobs(classes=10, size=12, spread=0.01, seed=0):
    labels = np.repeat(np.arange(classes), size)
    noise = np.random.default_rng(seed).normal(0, spread, (len(labels), classes))
    return (np.eye(classes)[labels] + noise).astype(np.float32), labels


def nearest_mean(support, labels, queries):
    means = np.stack([support[labels == label].mean(0) for label in np.unique(labels)])
    return np.linalg.norm(queries[:, None] - means[None], axis=-1).argmin(1)


def test_the_interval_is_of_the_mean_and_undefined_for_one_episode():
    # The deviation of these is 0.2, and 1.96 * 0.2 / sqrt(3) = 0.22632.
    assert mean_and_ci95([0.4, 0.6, 0.8]) == pytest.approx((0.6, 0.22632), abs=1e-5)
    assert mean_and_ci95([0.4]) == (0.4, None)


def test_scores_match_a_numpy_loop_over_the_same_episodes():
    points, labels = blobs(spread=0.6)
    evaluator = facing(CENTROIDS, points, labels)
    row = evaluation.episodic(evaluator, SHAPE, episodes=37, seed=5)
    [(_, rows)] = draw_blocks(evaluator.pool.index, SHAPE, 37, 5)
    expected = [
        np.mean(
            nearest_mean(points[support], rows.support.labels[0], points[queries])
            == rows.query_labels[0]
        )
        for support, queries in zip(rows.support.examples, rows.queries, strict=True)
    ]
    assert row["scores"] == pytest.approx(expected, abs=1e-6)
    assert 0.4 < row["accuracy"] < 0.95
    assert row["accuracy"] == pytest.approx(np.mean(expected))
    assert evaluation.episodic(evaluator, SHAPE, episodes=5, seed=5)["scores"] == row["scores"][:5]
    assert evaluation.episodic(evaluator, SHAPE, episodes=37, seed=6)["scores"] != row["scores"]


@pytest.mark.slow
def test_order_does_not_matter_and_nothing_grows_or_changes():
    evaluator = facing(anyway_jax.maml(tiny.Tiny(), outputs=6, transductive=True), *tiny.arrays())
    before = jax.tree.map(np.array, evaluator.variables)
    shapes = [SHAPE, dataclasses.replace(SHAPE, way=4)]
    first = [evaluation.episodic(evaluator, shape, episodes=20, seed=0) for shape in shapes]
    arrays, compilations = len(jax.live_arrays()), []

    def note(event, duration, **details):
        compilations.extend([event] if "backend_compile" in event else [])

    jax.monitoring.register_event_duration_secs_listener(note)
    for episodes in (1500, 700):
        for shape, row in reversed(list(zip(shapes, first, strict=True))):
            again = evaluation.episodic(evaluator, shape, episodes=episodes, seed=0)
            assert again["scores"][:20] == row["scores"]
    assert not compilations
    assert len(jax.live_arrays()) <= arrays
    jax.tree.map(np.testing.assert_array_equal, evaluator.variables, before)
    assert first[0]["transductive"] is True
    evaluation.episodic(evaluator, dataclasses.replace(SHAPE, way=2), episodes=1, seed=0)
    assert compilations


def test_cached_embeddings_give_the_same_scores_and_are_computed_once():
    embedded = []

    class Counting(nn.Module):
        @nn.compact
        def __call__(self, x):
            jax.debug.callback(lambda rows: embedded.append(set(map(bytes, np.asarray(rows)))), x)
            return nn.Dense(4)(x.reshape(len(x), -1))

    learner = anyway_jax.protonet(Counting())
    cached = facing(learner, *tiny.arrays())
    each_time = dataclasses.replace(learner, adapt=lambda *arguments: learner.adapt(*arguments))
    expected = evaluation.episodic(facing(each_time, *tiny.arrays()), SHAPE, episodes=200, seed=0)
    embedded.clear()
    row = evaluation.episodic(cached, SHAPE, episodes=200, seed=0)
    assert row == expected
    assert len(set().union(*embedded)) == 120
    embedded.clear()
    evaluation.episodic(cached, SHAPE, episodes=200, seed=1)
    assert not embedded


def test_inductive_queries_in_chunks_score_as_they_do_together():
    learner = anyway_jax.maml(tiny.Tiny(), outputs=6, transductive=False)
    queries = as_float(tiny.arrays(classes=7, size=43)[0])

    @jax.jit
    def both(support):
        variables = learner.init(KEY, anyway_jax.Spec(input_shape=tiny.SHAPE))
        task = learner.adapt(variables, KEY, support)
        return predict_in_chunks(learner, variables, task, queries), learner.predict(
            variables, task, queries
        )

    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *both(tiny.episode().support)
    )


def test_nan_predictions_are_not_scored():
    evaluator = facing(
        anyway_jax.maml(tiny.Tiny(), outputs=3, inner_rate=float("inf")), *tiny.arrays()
    )
    with pytest.raises(anyway_jax.RunError, match="hold NaN"):
        evaluation.episodic(evaluator, SHAPE, episodes=2, seed=0)


def test_all_classes_and_many_shot():
    (support, labels), (queries, truth) = blobs(size=30, spread=0.5), blobs(spread=0.5, seed=1)
    evaluator = facing(CENTROIDS, queries[::-1], truth[::-1])
    row = evaluation.many_shot(evaluator, anyway_jax.make_pool(support, labels), seed=0)
    right = nearest_mean(support, labels, queries) == truth
    assert (row["accuracy"], row["ci95"]) == pytest.approx(mean_and_ci95(right))
    assert (row["way"], row["shot"]) == (10, 30)
    assert evaluation.all_classes(evaluator, shot=3, queries=2, episodes=2, seed=0)["way"] == 10
    with pytest.raises(anyway_jax.InputError, match="split_by=image"):
        evaluation.many_shot(evaluator, anyway_jax.make_pool(support[:60], labels[:60]), seed=0)


@pytest.mark.slow
def test_discovery_reports_known_and_unknown_apart_and_grows_the_capacity():
    def sorted_by(head):
        row = evaluation.discovery(
            facing(head, *blobs()), way=4, shot=1, images=3, episodes=3, seed=0
        )
        return [
            row[name] for name in ("known_accuracy", "unknown_accuracy", "accuracy", "clusters")
        ]

    assert sorted_by(anyway_jax.bande_head(threshold=0.5, capacity=2)) == [1, 1, 1, 4]
    assert sorted_by(CENTROIDS) == [1, 0, 0.5, 0]


def test_purity_and_nmi_of_a_case_worked_by_hand():
    quality = cluster_quality(np.array([0, 0, 1, 1]), np.array([5, 5, 5, 9]))
    # I = 0.31128 bits, H(classes) = 1 and H(clusters) = 0.81128.
    assert quality == pytest.approx({"nmi": 0.34371, "purity": 0.75, "clusters": 2}, abs=1e-5)


@pytest.mark.slow
def test_clustering_takes_its_threshold_from_the_validation_classes():
    points, labels = blobs()
    test, options = (
        facing(CENTROIDS, points, labels),
        {"way": 6, "images": 4, "episodes": 3, "seed": 0},
    )
    alike = evaluation.clustering(test, facing(CENTROIDS, *blobs(seed=1)), **options)
    assert (alike["nmi"], alike["purity"], alike["clusters"]) == pytest.approx((1, 1, 6))
    misled = evaluation.clustering(test, facing(CENTROIDS, 100 * points, labels), **options)
    assert misled["clusters"] == 1
