from functools import partial

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyway_jax import InputError
from anyway_jax.chunks import CHUNK_ROWS
from anyway_jax.clustering import (
    Prior,
    assign,
    cluster_logits,
    creation_threshold,
    dp_means,
    with_enough_capacity,
)
from tests.clustering import oracles
from tests.clustering.cases import ROWS, WAY, assert_same, blobs, problems, thresholds, variances


@pytest.mark.slow
@pytest.mark.parametrize(
    ("assignment", "compare_with"),
    [("soft", "clusters"), ("hard", "clusters"), ("hard", "class-mean")],
)
@settings(max_examples=80)
@given(problems(), thresholds, variances, variances)
def test_agrees_with_the_loop(assignment, compare_with, problem, threshold, labelled, unlabelled):
    points, labels, mask = problem
    options = {
        "way": WAY,
        "threshold": threshold,
        "variance": labelled,
        "unlabelled_variance": unlabelled,
        "assignment": assignment,
        "compare_with": compare_with,
    }
    expected = oracles.dp_means(points[mask], labels[mask], **options)
    assert_same(dp_means(points, labels, mask, capacity=ROWS, **options), expected, mask)


@pytest.mark.slow
@settings(max_examples=50)
@given(problems(), st.sampled_from([0.1, 0.9]), variances, variances)
def test_estimated_threshold_agrees_with_the_loop(problem, alpha, labelled, unlabelled):
    points, labels, mask = problem
    options = {"way": WAY, "alpha": alpha, "variance": labelled, "unlabelled_variance": unlabelled}
    expected = oracles.dp_means(points[mask], labels[mask], **options)
    assert_same(dp_means(points, labels, mask, capacity=ROWS, **options), expected, mask)


@pytest.mark.slow
@given(problems(labels=(-1,)), st.sampled_from([0.7, 3.1, 8.3, np.inf]))
def test_repeated_unsupervised_passes_agree_with_the_loop(problem, threshold):
    points, labels, mask = problem
    expected = oracles.dp_means(points[mask], labels[mask], way=0, threshold=threshold, passes=3)
    clusters = dp_means(
        points, mask=mask, threshold=threshold, capacity=3 * ROWS, passes=3, variance=1.0
    )
    assert_same(clusters, expected, mask, tolerance=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("assignment", ["soft", "hard"])
def test_several_blocks_far_from_the_origin_agree_with_the_loop(assignment):
    points, which = blobs(2 * CHUNK_ROWS + 7, centres=9)
    points += 3000
    labels = np.where((which < 6) & (np.arange(len(which)) % 4 > 0), which % 2, -1)
    options = {"way": 2, "threshold": 40.0, "variance": 1.0, "assignment": assignment}
    clusters = dp_means(points, labels, capacity=32, **options)
    assert_same(clusters, oracles.dp_means(points, labels, **options), which >= 0, tolerance=2e-3)
    assert set(np.asarray(clusters.labels)[np.asarray(clusters.mask)]) == {-1, 0, 1}
    best = np.argmax(jax.jit(cluster_logits)(clusters, points), 1)
    np.testing.assert_array_equal(assign(clusters, points), best)


def test_threshold_at_the_omniglot_settings():
    formula = jax.jit(partial(creation_threshold, alpha=0.1, variance=5.0))
    means = np.repeat([[-1.0], [0.0], [1.0], [np.nan]], 64, axis=1)  # ρ = 1
    assert formula(means, np.arange(4) < 3) == pytest.approx(10 * np.log(10) + 320 * np.log(1.2))
    assert formula(means, np.arange(4) < 1) == pytest.approx(10 * np.log(10))


def test_a_prior_weighs_on_its_class_and_opens_nothing():
    prior = Prior(means=jnp.array([[9.0], [jnp.nan], [50.0]]), counts=jnp.array([0.5, 0.0, 1.0]))
    clusters = dp_means([[0.0], [20.0]], [0, 1], way=3, capacity=1, threshold=10.0, prior=prior)
    assert clusters.mask.tolist() == [True, True, True, False]
    np.testing.assert_allclose(np.asarray(clusters.means)[:3, 0], [3.0, 20.0, 50.0])


@pytest.mark.slow
def test_overflow_is_data_under_vmap_and_the_host_grows_past_it():
    points = 10 * np.eye(4, dtype=np.float32)
    seen = []

    def cluster(capacity):
        one = lambda threshold: dp_means(points, threshold=threshold, capacity=capacity)  # noqa: E731
        seen.append(jax.jit(jax.vmap(one))(np.array([1.0, 500.0])))
        return seen[-1]

    clusters = with_enough_capacity(cluster, start=2)
    assert [c.overflow.tolist() for c in seen] == [[True, False], [False, False]]
    assert clusters.assignments.tolist() == [[0, 1, 2, 3], [0, 0, 0, 0]]
    with pytest.raises(InputError, match="ignores its `capacity`"):
        with_enough_capacity(lambda capacity: seen[0], start=2)
    with pytest.raises(InputError, match="cannot run under jit"):
        jax.eval_shape(lambda c: with_enough_capacity(lambda capacity: c), clusters)


@pytest.mark.slow
def test_the_gradient_of_a_mean_is_each_points_share():
    points, which = blobs(CHUNK_ROWS + 3, centres=2, dimensions=2)
    labels = np.where(np.arange(len(which)) % 2, which, -1)
    options = {"way": 2, "threshold": 9.0, "variance": 1.0}
    wanted, shares = oracles.dp_means(points, labels, **options)
    last = wanted[-1]
    assert last.slot >= 2

    def coordinate(points):
        return dp_means(points, labels, capacity=24, **options).means[last.slot, 0]

    expected = [[share.get(last.slot, 0) / last.count, 0] for share in shares]
    np.testing.assert_allclose(jax.jit(jax.grad(coordinate))(points), expected, atol=1e-4)


def _largest_array(jaxpr):
    sizes = [getattr(v.aval, "size", 0) for equation in jaxpr.eqns for v in equation.outvars]
    return max([*sizes, *map(_largest_array, jax.extend.core.subjaxprs(jaxpr))], default=0)


@pytest.mark.slow
def test_no_array_grows_as_points_times_clusters_even_under_grad():
    def total(points, labels):
        return jnp.sum(dp_means(points, labels, way=10, capacity=2000).means)

    rows = 100_000
    shapes = jax.ShapeDtypeStruct((rows, 16), "float32"), jax.ShapeDtypeStruct((rows,), "int32")
    assert _largest_array(jax.make_jaxpr(jax.grad(total))(*shapes).jaxpr) < 2 * rows * 16


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"points": np.zeros((2, 2, 2))}, "Embed or flatten"),
        ({"points": [["a"], ["b"]]}, "real numbers"),
        ({"points": [[0.0], [np.inf]]}, "Point 1 holds NaN or infinity"),
        ({"points": [[0.0], [-1e20]]}, "Point 1 holds a value of size 1e.20"),
        ({"points": [[0.0], [1e300]]}, "scale the points down"),
        ({"points": [[0.0], [1e6]], "variance": 1e-30}, "overflow float32"),
        ({"variance": 1e300}, "variance"),
        ({"prior": Prior(means=np.full((2, 1), np.nan), counts=np.ones(2))}, "finite means"),
        ({"points": np.zeros((0, 1)), "labels": None}, "no points"),
        ({"labels": [0, 2]}, "Label 2 does not fit way=2"),
        ({"labels": [0, -2]}, "Label -2"),
        ({"labels": [0.0, 1.0]}, "one integer"),
        ({"mask": [True]}, "each of the 2 points"),
        ({"labels": None, "way": 0, "alpha": 0.1}, "needs classes"),
        ({"unlabelled_variance": 1.0}, "needs `variance`"),
        ({"labels": None, "way": 0, "capacity": 0}, "capacity"),
        ({"capacity": 2.5}, "whole number"),
        ({"threshold": np.nan}, "threshold"),
        ({"threshold": np.ones(2)}, "one number"),
        ({"variance": 0.0}, "variance"),
        ({"alpha": -1}, "alpha"),
        ({"passes": 0}, "passes"),
        ({"assignment": "sof"}, "Did you mean soft"),
        ({"prior": Prior(means=np.zeros((1, 1)), counts=np.zeros(1))}, "prior needs"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = {"points": [[0.0], [1.0]], "labels": [0, 1], "way": 2, "capacity": 2}
    with pytest.raises(InputError, match=message):
        dp_means(**arguments | changes)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e20])
def test_a_point_that_cannot_be_measured_is_assigned_to_no_cluster(bad):
    clusters = dp_means([[0.0], [9.0]], threshold=4.0, capacity=3)
    points = np.array([[8.0], [bad]], np.float32)
    with pytest.raises(InputError, match="Point 1 holds"):
        assign(clusters, points)
    assert jax.jit(assign)(clusters, points).tolist() == [1, -1]


def test_a_far_outlier_that_comes_first_costs_the_others_no_digits():
    clusters = dp_means([[2**40], [0], [9]], threshold=4.0, capacity=3)
    assert clusters.assignments.tolist() == [0, 1, 2]
    assert assign(clusters, [[8.0], [1.0]]).tolist() == [2, 1]
