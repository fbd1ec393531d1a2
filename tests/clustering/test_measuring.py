"""The defaults: λ and σ come from the data, in whatever units."""

import functools
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import anyway_jax as aj
from anyway_jax.clustering import crp, dp_means
from anyway_jax.runs.factories import BUILT_IN, find_factory

KEY, ROWS = jax.random.key(0), 120
scales = st.sampled_from([1e-4, 0.01, 1.0, 100.0, 1e4])


def blobs(seed, count, dimensions, gap=25):
    """Unit Gaussians in a shuffled order, on corners and sides of a grid."""
    random = np.random.default_rng(seed)
    centres = np.zeros((count, dimensions))
    centres[:, :2] = np.transpose(np.divmod(random.permutation(16)[:count], 4))
    which = random.permutation(np.arange(ROWS) % count)
    points = gap * np.sqrt(dimensions / 2) * centres[which] + random.normal(size=(ROWS, dimensions))
    return np.float32(points + 7), which


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [dp_means, crp])
@pytest.mark.parametrize("dimensions", [2, 32])
@given(st.integers(0, 99), st.integers(2, 10), scales)
def test_blobs_are_found_exactly(cluster, dimensions, seed, count, scale):
    points, which = blobs(seed, count, dimensions)
    found = cluster(scale * points)
    assert found.mask.sum() == count
    assert adjusted_rand_score(which, found.assignments) == 1


def test_neither_an_outlier_nor_a_far_group_of_blobs_joins_the_others():
    points, which = blobs(0, 6, 32)
    assert (
        adjusted_rand_score(which, dp_means(points + 3e3 * (which < 2)[:, None]).assignments) == 1
    )
    points[0], which[0] = 1e4, 6
    assert adjusted_rand_score(which, dp_means(points).assignments) == 1


@pytest.mark.slow
@pytest.mark.parametrize("dimensions", [2, 32])
def test_chance_seldom_divides_one_blob(dimensions):
    counts = [dp_means(blobs(seed, 1, dimensions)[0]).mask.sum() for seed in range(50)]
    assert counts.count(1) >= 45


@pytest.mark.slow
@pytest.mark.parametrize("dimensions", [2, 32])
@given(st.integers(0, 99))
def test_near_duplicates_are_no_clusters_of_their_own(dimensions, seed):
    points, which = (np.concatenate([x[:60]] * 2) for x in blobs(seed, 4, dimensions))
    points[:60] += np.float32(0.001)
    assert adjusted_rand_score(which, dp_means(points).assignments) == 1


def test_more_passes_at_a_given_threshold_leave_no_empty_cluster():
    points, which = blobs(0, 8, 32)
    found = dp_means(points / 1000, threshold=1e-3, passes=5)
    assert found.mask.sum() == 8 and adjusted_rand_score(which, found.assignments) == 1


@pytest.mark.slow
def test_points_that_are_all_alike_are_one_cluster():
    for cluster, labels in itertools.product((dp_means, crp), (None, [0] * 6 + [-1])):
        found = cluster(np.full((7, 2), 0.3), labels, way=bool(labels) * 1)
        assert found.assignments.tolist() == [0] * 7 and np.isfinite(found.means).all()
        assert 0 < found.variances[0] < np.inf


@functools.partial(jax.jit, static_argnums=0)
def answers(head, support, queries):
    """Each query's class, or -1 if it is rejected, and its probabilities."""
    learner = head()
    variables = learner.init(KEY, aj.Spec(input_shape=queries.shape[1:]))
    found = learner.predict(variables, learner.adapt(variables, KEY, support), queries)
    return jax.numpy.where(found.rejected, -1, found.log_probs.argmax(1)), found.log_probs


@pytest.mark.slow
@pytest.mark.parametrize("shot", [1, 5])
@given(st.integers(0, 99), scales)
def test_the_head_labels_known_blobs_and_rejects_the_others(shot, seed, scale):
    points, which = blobs(seed, 8, 32)
    rows = np.concatenate([np.flatnonzero(which == label)[:shot] for label in range(5)])
    pile, truth = scale * np.delete(points, rows, 0), np.delete(which, rows)
    support = aj.make_support(scale * points[rows], which[rows], unlabelled=pile)
    np.testing.assert_array_equal(
        answers(aj.bande_head, support, pile)[0], np.where(truth < 5, truth, -1)
    )


def on_digits(head, way, kinds, shot, unlabelled=0, scale=1.0, episodes=60):
    """The accuracy in points. Five other digits are among any unlabelled examples."""
    (x, y), random, right = load_digits(return_X_y=True), np.random.default_rng(0), []
    x, labels = np.float32(scale * x), np.arange(way * kinds) // kinds
    for _ in range(episodes):
        rows = [random.permutation(np.flatnonzero(y == one))[:90] for one in random.permutation(10)]
        known, pile = np.stack(rows)[: len(labels)], np.stack(rows)[:, 90 - unlabelled :].ravel()
        support = aj.make_support(
            x[known[:, :shot].ravel()], np.repeat(labels, shot), unlabelled=x[pile]
        )
        given, _ = answers(head, support, x[known[:, 50:80].ravel()])
        right.append(given == np.repeat(labels, 30))
    return 100 * np.mean(right)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "kinds", "shot", "gain"), [(5, 1, 2, -1), (5, 1, 5, -1), (5, 1, 50, 0), (3, 3, 15, 8)]
)
def test_the_head_keeps_up_with_class_means_and_gains_on_several_looks(way, kinds, shot, gain):
    found = [on_digits(aj.bande_head, way, kinds, shot, scale=scale) for scale in (0.01, 100)]
    assert found[0] == pytest.approx(found[1], abs=0.1)
    assert found[0] >= on_digits(aj.protonet_head, way, kinds, shot) + gain


@pytest.mark.slow
@pytest.mark.parametrize("shot", [1, 5])
def test_unlabelled_examples_of_other_classes_cost_less_than_a_point(shot):
    assert on_digits(aj.bande_head, 5, 1, shot, 5) > on_digits(aj.protonet_head, 5, 1, shot) - 1


@pytest.mark.slow
@pytest.mark.parametrize("head", [aj.bande_head, aj.soft_kmeans_head])
def test_the_probabilities_do_not_depend_on_the_units(head):
    x, y = (array[:40] for array in load_digits(return_X_y=True))
    small, large = (
        answers(head, aj.make_support(k * x[:30], y[:30]), np.float32(k * x[30:]))[1]
        for k in (0.01, 100)
    )
    np.testing.assert_allclose(small, large, rtol=1e-3, atol=1e-3)
    assert 0.3 < np.exp(small).max(1).mean() < 0.999


@pytest.mark.parametrize("name", sorted(set(BUILT_IN["head"]) - {"bande"}))
def test_no_other_head_depends_on_the_units(name):
    head = find_factory("eval.head", name)
    small, large = (on_digits(head, 5, 1, 2, 5, scale, episodes=5) for scale in (1e-4, 100))
    assert small == pytest.approx(large, abs=0.5) and small > 70
