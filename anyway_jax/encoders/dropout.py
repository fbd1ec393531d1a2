"""Dropout whose draws padding cannot shift."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.errors import InputError


def require_dropout(rate: float) -> None:
    """Refuses a share of dropped activations that leaves none."""
    if not 0 <= rate < 1:
        raise InputError(f"dropout must be at least 0 and below 1, but is {rate}.")


def drop(
    module: nn.Module,
    x: Float[Array, " n *shape"],
    rate: float,
    *,
    mask: Bool[Array, " n"] | None,
    train: bool,
) -> Float[Array, " n *shape"]:
    """Drops in training, if the module has a "dropout" key, by each row's place among real ones."""
    if not (train and rate and module.has_rng("dropout")):
        return x
    key = module.make_rng("dropout")
    places = jnp.arange(len(x)) if mask is None else jnp.cumsum(mask) - 1

    def kept(place: Array) -> Array:
        return jax.random.bernoulli(jax.random.fold_in(key, place), 1 - rate, x.shape[1:])

    return jnp.where(jax.vmap(kept)(places), x / (1 - rate), 0)
