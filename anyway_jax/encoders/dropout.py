"""Dropout whose draws padding cannot shift."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import average_rows
from anyway_jax.encoders.dividing import current_part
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
    return jnp.where(_draw(module, 1 - rate, x.shape, mask), x / (1 - rate), 0)


def drop_blocks(
    module: nn.Module,
    x: Float[Array, "n height width channels"],
    rate: float,
    size: int,
    *,
    mask: Bool[Array, " n"] | None,
    train: bool,
) -> Float[Array, "n height width channels"]:
    """DropBlock (Ghiasi et al., 2018): `drop`, in squares of `size` within one channel."""
    if not (train and rate and module.has_rng("dropout")):
        return x
    n, height, width, channels = x.shape
    size = min(size, height, width)
    rows, columns = height - size + 1, width - size + 1
    chance = rate * height * width / (size**2 * rows * columns)
    corners = _draw(module, chance, (n, rows, columns, channels), mask).astype(jnp.float32)
    kept = nn.max_pool(corners, (size, size), padding=[(size - 1, size - 1)] * 2) == 0
    share = average_rows(jnp.mean(kept, (1, 2, 3), jnp.float32), mask)
    return jnp.where(kept, x / jnp.where(share > 0, share, 1).astype(x.dtype), 0)


def _draw(module: nn.Module, chance: float, shape: tuple[int, ...], mask: Array | None) -> Array:
    key = module.make_rng("dropout")
    places = jnp.arange(shape[0]) if mask is None else jnp.cumsum(mask) - 1
    if (part := current_part()) is not None:
        places += part.before

    def row(place: Array) -> Array:
        return jax.random.bernoulli(jax.random.fold_in(key, place), chance, shape[1:])

    return jax.vmap(row)(places)
