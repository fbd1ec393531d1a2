"""Linear discriminant analysis, with the covariance shrunk towards a sphere."""

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from anyway_jax.clustering.means import class_clusters
from anyway_jax.clustering.points import Points
from anyway_jax.methods.heads.angular import Prototypes, angular_head, prototypes_of
from anyway_jax.methods.heads.prototypes import Params, Positive
from anyway_jax.methods.learner import Learner

SHRINKAGE = 2.0
"""Chosen on the validation classes of mini-ImageNet and Cars, with DINOv2's embeddings."""

_NO_SCATTER = 1e-10


def lda_head(
    *,
    shrinkage: float | None = SHRINKAGE,
    scale: float = 10.0,
    learn_shrinkage: bool = False,
    learn_scale: bool = True,
) -> Learner:
    """The nearest class mean by angle, after damping the directions in which a class varies.

    Embeddings are scaled to length 1. S is their covariance within the classes, pooled, and
    Σ = S + s (tr S / d) I mixes it with a sphere of the same size. Every embedding is multiplied
    by Σ^-½ and scaled to length 1 again. A class's logit is τ cos(h, μ), where μ is the mean of its
    examples in that view. So pose or background, which differ within every class, count for less.
    With one example a class S is 0, and nothing is damped. Unlabelled examples are ignored.

    Examples:
        The classes differ in the second number, and the first varies widely within both:

        >>> import jax, numpy as np, anyway_jax as aj
        >>> examples = [[-9, 1, 9], [3, 1, 9], [-3, -1, 9], [9, -1, 9]]
        >>> support = aj.make_support(np.float32(examples), [0, 0, 1, 1])
        >>> def classify(head, query):
        ...     key = jax.random.key(0)
        ...     variables = head.init(key, aj.Spec(input_shape=(3,)))
        ...     task = head.adapt(variables, key, support)
        ...     return int(head.predict(variables, task, np.float32([query])).log_probs.argmax())
        >>> classify(aj.lda_head(shrinkage=0.01), [5, 1, 9])
        0
        >>> classify(aj.lda_head(shrinkage=None), [5, 1, 9])
        1

    Args:
        shrinkage: s. A smaller one trusts the measured covariance more. None damps nothing, which
            leaves the nearest centroid.
        scale: τ. It sets the loss and the probabilities, but not which class wins.
        learn_shrinkage: Whether the optimizer trains s.
        learn_scale: Whether it trains τ.
    """
    sphere = [] if shrinkage is None else [Positive("shrinkage", shrinkage, learn_shrinkage)]

    def fit(params: Params, points: Points, bursts: Array, way: int) -> Prototypes:
        factors = _whitening(_residuals(points, way), sphere[0].read(params)) if sphere else ()
        classes = jnp.arange(way, dtype=jnp.int32)
        return prototypes_of(
            points, bursts, way=way, labels=classes, assignments=points.labels, factors=factors
        )

    return angular_head(fit, Positive("scale", scale, learn_scale), *sphere)


def _residuals(points: Points, way: int) -> Float[Array, "n d"]:
    means = class_clusters(points, way=way).means
    return jnp.where(points.mask[:, None], points.values - means[points.labels], 0)


def _whitening(residuals: Float[Array, "n d"], shrinkage: Array | float) -> tuple[Array, ...]:
    """Factors of I − T, where T Tᵀ is Σ⁻¹ up to a constant. Any such T gives the angles of Σ^-½.

    They come from Cholesky's factor, since the gradient of an eigendecomposition is NaN wherever
    two eigenvalues are equal, as they are with fewer examples than dimensions.
    """
    rows, width = residuals.shape
    scatter = jnp.sum(residuals**2)
    sphere = shrinkage * jnp.maximum(scatter, _NO_SCATTER) / width
    scaled = jnp.where(scatter > _NO_SCATTER, residuals / jnp.sqrt(sphere), 0)  # Σ ∝ I + RᵀR
    identity = jnp.eye(min(rows, width), dtype=scaled.dtype)
    tall = scaled if rows >= width else scaled.T
    root = jnp.linalg.cholesky(identity + jnp.matmul(tall.T, tall, precision="highest"))
    if rows >= width:
        return (identity - solve_triangular(root, identity, lower=True).T,)
    # With L Lᵀ = I + R Rᵀ, T = I − Rᵀ L⁻ᵀ (L + I)⁻¹ R, which needs no matrix of d by d.
    return (
        solve_triangular(root, scaled, lower=True).T,
        solve_triangular(root + identity, scaled, lower=True),
    )
