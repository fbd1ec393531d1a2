"""The heads of the prototype family against plain loops, and at their edges."""

from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import pytest

from anyway_jax import (
    InputError,
    bande_head,
    make_support,
    nearest_neighbour_head,
    protonet_head,
    soft_kmeans_head,
)
from tests.clustering import oracles
from tests.methods.embedded import (
    KEY,
    SPEC,
    assert_close,
    episode_of,
    gradients,
    outcome,
    padded,
    random_episode,
    with_support,
)

SIGMAS = {"variance": 1.5, "unlabelled_variance": 3.0}
LEARNED = SIGMAS | {"alpha": 0.1, "learn_unlabelled_variance": True}


def _rows(support):
    points = np.concatenate([support.examples, support.unlabelled])
    return points, np.concatenate([support.labels, np.full(len(support.unlabelled), -1)])


def _prototypes(support):
    clusters = oracles.class_clusters(support.examples, support.labels)
    return [replace(cluster, variance=1.5) for cluster in clusters]


def _neighbours(support):
    pairs = enumerate(zip(support.examples, support.labels, strict=True))
    return [oracles.Cluster(row, label, example) for row, (example, label) in pairs]


def _soft_kmeans(support, distractor, steps):
    clusters = oracles.class_clusters(support.examples, support.labels)
    clusters += [oracles.Cluster(3, -1, np.zeros(2), 100.0)] * distractor
    for _ in range(steps):
        soft = [
            oracles.softmax([oracles.log_normal(x, c.mean, c.variance) for c in clusters])
            for x in support.unlabelled
        ]
        shares = np.concatenate([np.eye(len(clusters))[support.labels], soft])
        for cluster, z in zip(clusters, shares.T, strict=True):
            cluster.mean = z @ _rows(support)[0] / z.sum() if z.sum() > 1e-3 else cluster.mean
    return clusters


def _dp_means(support, **options):
    return oracles.dp_means(*_rows(support), way=3, **SIGMAS, **options)[0]


def _crp(support):
    options = {"variance": 1.5, "base_variance": 3.0, "epsilon": 0.01, "components": "posterior"}
    return oracles.crp(*_rows(support), way=3, alpha=0.1, **options)[0]


METHODS = {
    "protonet": (protonet_head(temperature=3.0, learn_temperature=True), _prototypes),
    "nearest": (nearest_neighbour_head(), _neighbours),
    "kmeans": (
        soft_kmeans_head(distractor=False, steps=2, variance=1.0),
        partial(_soft_kmeans, distractor=False, steps=2),
    ),
    "distractor": (soft_kmeans_head(variance=1.0), partial(_soft_kmeans, distractor=True, steps=1)),
    "hard-soft": (bande_head(**LEARNED), _dp_means),
    "algorithm-1": (bande_head(loss="all-clusters", **LEARNED), _dp_means),
    "hard-hard": (
        bande_head(clustering="hard-hard", threshold=4.0, compare_with="class-mean", **SIGMAS),
        partial(_dp_means, assignment="hard", threshold=4.0, compare_with="class-mean"),
    ),
    "soft-soft": (
        bande_head(
            clustering="soft-soft",
            epsilon=0.01,
            loss="all-clusters",
            components="posterior",
            **LEARNED,
        ),
        _crp,
    ),
}


HEADS = {name: head for name, (head, _) in METHODS.items()}
HEADS |= {"measured": bande_head(), "measured kmeans": soft_kmeans_head()}
HEADS |= {"measured soft-soft": bande_head(clustering="soft-soft")}


@cache
def compiled(name):
    """One program per head: every test gives it the same shapes, with NaN as padding."""
    head = HEADS[name]
    run = jax.jit(lambda *inputs: (outcome(head, *inputs), gradients(head, *inputs)[1]))
    return lambda episode: jax.device_get(run(head.init(KEY, SPEC), padded(episode)))


@pytest.mark.parametrize("name", METHODS)
def test_predictions_and_losses_agree_with_plain_loops(name):
    rejections = 0
    for seed in range(10):
        episode = random_episode(seed)
        (_, prediction, loss, aux), _ = compiled(name)(episode)
        clusters = METHODS[name][1](episode.support)
        labels = np.array([c.label for c in clusters])
        losses, hits = [], []
        for row, (x, y) in enumerate(zip(episode.queries, episode.query_labels, strict=True), 1):
            logits = np.array(
                [c.log_weight + oracles.log_normal(x, c.mean, c.variance) for c in clusters]
            )
            best = np.array([max(logits[labels == c], default=-np.inf) for c in (0, 1, 2, -1)])
            winner = clusters[np.argmax(logits)]
            assert_close(prediction.log_probs[row], best[:3] - np.logaddexp.reduce(best[:3]), 1e-3)
            assert_close(prediction.unknown[row], oracles.softmax(best)[3])
            assert prediction.cluster[row] == winner.slot
            assert prediction.rejected[row] == (winner.label == -1)
            rivals = (
                [best[y], *logits[labels != y]] if name in ("soft-soft", "algorithm-1") else best
            )
            losses.append(np.logaddexp.reduce(rivals) - best[y])
            hits.append(winner.label == y)
            rejections += winner.label == -1
        assert_close((loss, aux.metrics["accuracy"]), (np.mean(losses), np.mean(hits)))
    assert (rejections > 0) == (name not in ("protonet", "nearest", "kmeans"))


def _edge_cases():
    episode = random_episode()
    support = episode.support
    yield replace(episode, queries=np.repeat(support.examples[3:4], 5, 0))  # on a prototype
    yield with_support(episode, mask=support.labels != 1)
    yield with_support(episode, mask=support.labels == 0)
    yield with_support(episode, mask=support.labels < 0)
    yield with_support(episode, mask=support.labels < 0, unlabelled_mask=np.zeros(4, bool))
    yield replace(episode, query_mask=np.zeros(5, bool))
    yield random_episode(scale=0.0)
    yield random_episode(scale=1e3)  # class means lose all their points


@pytest.mark.parametrize("name", HEADS)
def test_everything_is_finite_at_the_edges(name):
    for episode in _edge_cases():
        results = compiled(name)(episode)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))
        (_, prediction, loss, _), _ = results
        assert loss < 1e10
        assert_close(np.exp(prediction.log_probs).sum(1), np.ones(6))


@pytest.mark.parametrize("name", HEADS)
def test_a_class_without_examples_is_never_predicted(name):
    episode = random_episode()
    (_, prediction, _, _), _ = compiled(name)(
        with_support(episode, mask=episode.support.labels != 0)
    )
    assert not np.exp(prediction.log_probs[:, 0]).any()


@pytest.mark.slow
@pytest.mark.parametrize("clustering", ["hard-soft", "hard-hard", "soft-soft"])
def test_no_class_swallows_the_unlabelled_embeddings_of_an_untrained_encoder(clustering):
    """They are wide, off the origin, and close together beside σ."""
    rng = np.random.default_rng(0)
    points = (1 + rng.normal(0, 0.6, (5, 64)) + rng.normal(0, 0.3, (7, 5, 64))).astype(np.float32)
    support = make_support(points[0], np.arange(5), unlabelled=points[1:6].reshape(-1, 64))
    head = bande_head(clustering=clustering)
    variables = head.init(KEY, replace(SPEC, input_shape=(64,)))
    task = jax.jit(head.adapt)(variables, KEY, support)
    assert head.predict(variables, task, points[6]).log_probs.argmax(1).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("name", ["hard-soft", "soft-soft"])
def test_gradients_reach_every_embedding_and_both_variances(name):
    _, found = compiled(name)(random_episode(2))
    assert set(found["params"]) == {"log_variance", "log_unlabelled_variance"}
    assert all(abs(value) > 1e-3 for value in found["params"].values())
    for rows in ("examples", "unlabelled", "queries"):
        assert not found[rows][0].any()
        assert found[rows][1:].any(axis=1).all()


def test_the_variances_learn_through_the_query_logits_alone():
    episode = random_episode(2)
    clusters = _dp_means(episode.support)

    def loss(labelled, unlabelled):
        total = 0
        for x, y in zip(episode.queries, episode.query_labels, strict=True):
            best = {}
            for c in clusters:
                logit = oracles.log_normal(x, c.mean, unlabelled if c.label < 0 else labelled)
                best[c.label] = max(logit, best.get(c.label, -np.inf))
            total += np.logaddexp.reduce(list(best.values())) - best[y]
        return total / len(episode.queries)

    up = np.exp(1e-6)
    expected = {
        "log_variance": (loss(1.5 * up, 3.0) - loss(1.5, 3.0)) / 1e-6,
        "log_unlabelled_variance": (loss(1.5, 3.0 * up) - loss(1.5, 3.0)) / 1e-6,
    }
    assert_close(compiled("hard-soft")(episode)[1]["params"], expected, 1e-3)


def test_without_a_variance_of_their_own_unlabelled_clusters_take_the_learned_one():
    tied = bande_head(threshold=4.0, unlabelled_variance=None, learn_unlabelled_variance=True)
    assert set(tied.init(KEY, SPEC)["params"]) == {"log_variance"}
    trained = {"params": {"log_variance": np.log(np.float32(0.7))}, "state": {}}
    clusters = jax.jit(tied.adapt)(trained, KEY, random_episode(2).support)
    assert -1 in clusters.labels[clusters.mask]
    np.testing.assert_allclose(clusters.variances[clusters.mask], 0.7, rtol=1e-6)


@pytest.mark.slow
def test_bande_without_a_threshold_or_unlabelled_data_is_protonet():
    head = bande_head(threshold=np.inf, variance=1.5)
    episodes = [random_episode(seed, unlabelled=0) for seed in range(4)]
    run = jax.vmap(lambda *inputs: (outcome(head, *inputs), gradients(head, *inputs)[1]), (None, 0))
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *episodes)
    (_, prediction, loss, _), found = jax.device_get(jax.jit(run)(head.init(KEY, SPEC), batch))
    for seed in range(4):
        (_, wanted, wanted_loss, _), by = compiled("protonet")(random_episode(seed))
        assert_close((prediction.log_probs[seed], loss[seed]), (wanted.log_probs[1:], wanted_loss))
        assert_close(found["examples"][seed], by["examples"][1:])
        assert_close(found["params"]["log_variance"][seed], by["params"]["log_temperature"])


@pytest.mark.parametrize("name", ["hard-soft", "distractor"])
def test_unlabelled_rows_that_are_all_padding_count_as_none(name):
    episode = random_episode(1)
    (task, *_), _ = compiled(name)(with_support(episode, unlabelled_mask=np.zeros(4, bool)))
    bare = random_episode(1, unlabelled=0).support
    wanted = _dp_means(bare) if name == "hard-soft" else _prototypes(bare)
    assert_close(task.means[task.mask], np.array([c.mean for c in wanted]))


@pytest.mark.slow
def test_overflow_is_reported_until_the_head_has_grown():
    strangers = [[100, 0], [200, 0]]
    episode = episode_of([0, 0], [0], strangers, [0, 0], strangers, way=1, ids=[0])
    head = bande_head(alpha=0.1, capacity=1, cumulative=True, semantic_weight=0.1)
    variables = head.init(KEY, SPEC)
    _, prediction, _, aux = jax.jit(partial(outcome, head))(variables, episode)
    assert prediction.overflow and aux.metrics["overflow"] == 1
    task, prediction, _, aux = jax.jit(partial(outcome, head.grow()))(variables, episode)
    assert not prediction.overflow and aux.metrics["overflow"] == 0
    assert prediction.cluster.tolist() == [1, 2] and task.labels.tolist() == [0, -1, -1]
    assert aux.metrics["unlabelled_clusters"] == 2
    assert set(aux.statistics) == {"head", "semantic"}


def test_many_queries_score_as_they_do_in_small_batches():
    episode, head = random_episode(), METHODS["hard-soft"][0]
    (task, prediction, _, _), _ = compiled("hard-soft")(episode)
    many = jax.jit(head.predict)({}, task, np.tile(episode.queries, (103, 1)))
    assert_close(many.log_probs, np.tile(prediction.log_probs[1:], (103, 1)))
    np.testing.assert_array_equal(many.cluster, np.tile(prediction.cluster[1:], 103))


@pytest.mark.parametrize(
    ("head", "names"),
    [
        (bande_head(), {"log_variance"}),
        (bande_head(learn_variance=False), set()),
        (bande_head(clustering="hard-hard"), set()),
        (soft_kmeans_head(), {"log_distractor_variance"}),
        (soft_kmeans_head(distractor=False), set()),
        (protonet_head(), set()),
    ],
)
def test_only_what_is_learned_is_a_parameter(head, names):
    assert set(head.init(KEY, SPEC)["params"]) == names


@pytest.mark.parametrize(
    ("factory", "settings", "message"),
    [
        (bande_head, {"clustering": "hard_soft"}, "Did you mean hard-soft"),
        (bande_head, {"loss": "hinge"}, "Unknown loss"),
        (bande_head, {"compare_with": "all"}, "compare_with"),
        (bande_head, {"components": "all"}, "components"),
        (bande_head, {"alpha": 0.0}, "alpha"),
        (bande_head, {"epsilon": 2.0}, "epsilon"),
        (bande_head, {"threshold": -1.0}, "threshold"),
        (bande_head, {"threshold": 1.0, "clustering": "soft-soft"}, "no threshold"),
        (bande_head, {"unlabelled_variance": np.nan}, "unlabelled_variance"),
        (bande_head, {"capacity": 0}, "capacity"),
        (bande_head, {"semantic_weight": -1.0}, "semantic weight"),
        (protonet_head, {"semantic_rate": 1.5}, "semantic rate"),
        (protonet_head, {"temperature": 0.0}, "temperature"),
        (nearest_neighbour_head, {"temperature": np.inf}, "temperature"),
        (soft_kmeans_head, {"steps": 0}, "steps"),
    ],
)
def test_bad_settings_are_named(factory, settings, message):
    with pytest.raises(InputError, match=message):
        factory(**settings)
