"""Query sets whose classes have unequal sizes (Veilleux et al., 2021)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray


def imbalanced(
    key: PRNGKeyArray, rows: Int[Array, "classes most"], total: int, concentration: float
) -> tuple[Int[Array, " total"], Int[Array, " total"]]:
    """`total` of the rows, in shares from a Dirichlet distribution, and the class of each."""
    shares = jax.random.dirichlet(key, jnp.full(len(rows), concentration, jnp.float32))
    places = apportion(shares, total, rows.shape[1])
    return rows.ravel()[places], places // rows.shape[1]


def apportion(shares: Float[Array, " classes"], total: int, most: int) -> Int[Array, " total"]:
    """Gives each class its share of `total`, rounding up where the remainders are largest.

    A class takes `most` at the most, and the others share the rest. The result is the places
    taken in a table of `most` columns and a row per class, in order.
    """
    still_due = total * shares[:, None] - jnp.arange(most)[None]
    return jnp.sort(jax.lax.top_k(still_due.ravel(), total)[1])
