"""What encoders share that are a row of blocks, ending in a feature map."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.calling import blank_padding
from anyway_jax.encoders.dividing import is_divisible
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
