import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyway_jax import InputError
from anyway_jax.clustering import crp
from tests.clustering import oracles
from tests.clustering.cases import ROWS, WAY, assert_same, problems, variances


@pytest.mark.parametrize("components", ["predictive", "posterior", "fixed"])
@settings(max_examples=60)
@given(problems(), st.sampled_from([1.0, 0.01]), variances, variances, st.sampled_from([1e-3, 0.3]))
def test_agrees_with_the_loop(components, problem, alpha, variance, base_variance, epsilon):
    points, labels, mask = problem
    options = {
        "way": WAY,
        "alpha": alpha,
        "variance": variance,
        "base_variance": base_variance,
        "epsilon": epsilon,
        "components": components,
    }
    expected = oracles.crp(points[mask], labels[mask], **options)
    assert_same(crp(points, labels, mask, capacity=ROWS, **options), expected, mask, 1e-3)


def test_overflow_is_data_under_vmap_and_loses_no_point():
    apart = 10 * np.eye(3, dtype=np.float32)
    batch = np.stack([apart, apart[[0, 1, 1]]])
    clusters = jax.jit(jax.vmap(lambda x: crp(x, capacity=2, variance=1.0, base_variance=100.0)))(
        batch
    )
    assert clusters.overflow.tolist() == [True, False]
    np.testing.assert_allclose(np.sum(np.asarray(clusters.counts), 1), 3, rtol=1e-5)


@pytest.mark.parametrize(
    "changes", [{"epsilon": 1.0}, {"epsilon": 0.0}, {"base_variance": -1}, {"components": "x"}]
)
def test_bad_settings_are_named(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        crp([[0.0], [1.0]], capacity=2, **changes)


def test_a_point_whose_square_overflows_is_refused_and_a_large_one_is_clustered():
    with pytest.raises(InputError, match=r"Point 1 holds a value of size 1e\+20"):
        crp([[0.0], [1e20]], capacity=2)
    clusters = crp([[0.0], [1e18]], capacity=2, variance=1.0, base_variance=1.0, epsilon=1e-3)
    np.testing.assert_allclose(clusters.means, [[0], [0.5e18]], rtol=1e-6)
