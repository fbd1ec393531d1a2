"""An adapter for Linen modules that know nothing of masks or modes."""

import flax.linen as nn
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import RUNNING
from anyway_jax.errors import InputError


class PlainEncoder(nn.Module):
    """Makes an encoder of a module that is called as `module(x)` and treats each row alone.

    A module with batch norm must know which rows are padding: give it the signature
    `(x, *, mask, train)` and use `anyway_jax.BatchNorm` in it.
    """

    module: nn.Module

    def __post_init__(self) -> None:
        from flax import nnx  # Slow to import, and only needed here.

        if isinstance(self.module, nnx.Module):
            raise InputError(
                "An NNX module keeps its weights to itself, so they would never train. Write "
                f"PlainEncoder(nnx.bridge.to_linen({type(self.module).__name__}, ...))."
            )
        super().__post_init__()

    def __call__(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n features"]:
        features = self.module(x)
        if self.variables.get(RUNNING):
            raise InputError(
                f"{type(self.module).__name__} keeps batch statistics, which padding would change. "
                "Give it the signature (x, *, mask, train) and use anyway_jax.BatchNorm."
            )
        return features.reshape(len(x), -1)
