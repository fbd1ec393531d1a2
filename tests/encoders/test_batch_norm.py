import jax
import numpy as np

from anyway_jax import BatchNorm
from anyway_jax.encoders.batch_norm import update_running

VARIABLES = {
    "params": {"scale": np.array([2.0, -1.0]), "bias": np.array([0.5, 0.0])},
    "batch_stats": {"mean": np.array([1.0, 2.0]), "var": np.array([4.0, 9.0])},
}
X = np.random.default_rng(0).normal(3, 2, (6, 5, 2)).astype(np.float32)


@jax.jit
def in_training(x, mask):
    y, reported = BatchNorm().apply(VARIABLES, x, mask=mask, train=True, mutable=["moments"])
    return y, reported["moments"]


def normalised(x, mean, var):
    return (x - mean) / np.sqrt(var + 1e-5) * [2, -1] + [0.5, 0]


def test_training_uses_the_real_rows_alone():
    mask = np.arange(6) < 4
    y, _ = in_training(np.where(mask[:, None, None], X, np.nan), mask)
    expected = normalised(X[:4], X[:4].mean((0, 1)), X[:4].var((0, 1)))
    np.testing.assert_allclose(y[:4], expected, atol=1e-5)


def test_a_large_mean_does_not_swamp_the_variance():
    y, _ = in_training(X + 3000, np.ones(6, bool))
    np.testing.assert_allclose(y, normalised(X, X.mean((0, 1)), X.var((0, 1))), atol=2e-3)


def test_testing_uses_the_stored_statistics():
    y = jax.jit(lambda x: BatchNorm().apply(VARIABLES, x, mask=None, train=False))(X)
    np.testing.assert_allclose(y, normalised(X, np.array([1, 2]), np.array([4, 9])), atol=1e-5)


def test_moments_add_up_and_only_initial_values_are_forgotten_at_once():
    parts = [in_training(X, mask)[1] for mask in (np.arange(6) < 2, np.arange(6) >= 2)]
    moments, update = jax.tree.map(np.add, *parts), jax.jit(update_running)
    first = update({"mean": np.zeros(2), "var": np.ones(2)}, moments)
    np.testing.assert_allclose(first["mean"], X.mean((0, 1)), rtol=1e-5)
    np.testing.assert_allclose(first["var"], X.var((0, 1)), rtol=1e-5)
    kept = update(VARIABLES["batch_stats"], moments)
    np.testing.assert_allclose(kept["var"], 0.9 * np.array([4, 9]) + 0.1 * X.var((0, 1)), rtol=1e-5)
