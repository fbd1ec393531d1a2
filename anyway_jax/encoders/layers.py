"""What the built-in encoders share: a row of blocks, and dropout that padding cannot shift."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import average_rows
from anyway_jax.encoders.calling import blank_padding
from anyway_jax.encoders.dividing import current_part, is_divisible
from anyway_jax.encoders.features import pool_map
from anyway_jax.errors import InputError


class BlockEncoder(nn.Module):
    """A subclass has the attributes `blocks`, `pool` and `dtype`, and two methods.

    `_block(index, x, mask, train)` applies one block, and `_check_shape(shape)` refuses images.
    """

    def __call__(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n features"]:
        return pool_map(self.feature_map(x, mask=mask, train=train), self.pool)

    @nn.compact
    def feature_map(
        self,
        x: Float[Array, " n *shape"],
        *,
        mask: Bool[Array, " n"] | None,
        train: bool,
        span: slice = slice(None),
    ) -> Float[Array, "n rows columns channels"]:
        """The output of all the blocks, or of those in `span`."""
        if not span.start:
            self._check_shape(x.shape)
        x = blank_padding(x, mask)
        wide = jnp.promote_types(x.dtype, jnp.float32)
        x = x.astype(jnp.bfloat16 if self.dtype == "bfloat16" else wide)
        for index in range(self.blocks)[span]:
            x = self._block(index, x, mask, train)
        return x.astype(wide)

    @nn.nowrap
    def split(self, blocks: int) -> tuple[nn.Module, nn.Module]:
        """The first blocks, and the rest. See `split_encoder`."""
        if not 0 < blocks <= self.blocks:
            raise InputError(f"The encoder has {self.blocks} blocks, so {blocks} cannot be fixed.")
        return _Span(self, 0, blocks), _Span(self, blocks, None)


class _Span(nn.Module):
    """Some of an encoder's blocks. The span that runs to the end pools as the encoder does."""

    whole: BlockEncoder
    start: int
    stop: int | None

    def setup(self) -> None:
        nn.share_scope(self, self.whole)

    @nn.nowrap
    def divisible(self) -> bool:
        """Whether devices can share a batch's images."""
        return is_divisible(self.whole)

    def __call__(self, x: Array, *, mask: Array | None, train: bool) -> Array:
        maps = self.feature_map(x, mask=mask, train=train)
        return pool_map(maps, self.whole.pool) if self.stop is None else maps

    def feature_map(self, x: Array, *, mask: Array | None, train: bool) -> Array:
        return self.whole.feature_map(x, mask=mask, train=train, span=slice(self.start, self.stop))


def require_images(encoder: nn.Module, shape: tuple[int, ...], *, smallest: int) -> None:
    """Refuses a batch that is not of images, or whose images have too short a side."""
    if len(shape) != 4 or min(shape[1:3]) < smallest:
        raise InputError(
            f"{type(encoder).__name__} takes images of shape [height, width, colours] and at least "
            f"{smallest}×{smallest} pixels, but got {shape[1:]}. See data.image_size."
        )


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
