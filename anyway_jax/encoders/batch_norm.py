"""Batch normalisation that ignores padding, and whose statistics add up."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

RUNNING = "batch_stats"
"""The collection of `{"mean", "var"}` that normalises when `train` is False."""

MOMENTS = "moments"
"""The collection in which a training pass leaves `{"count", "sum", "squares"}` per layer."""


class BatchNorm(nn.Module):
    """Normalises the last axis: by the real rows' statistics in training, else by stored ones.

    Unlike Flax's layer, it never moves its running averages. It reports sums, which can be added
    over tasks and devices before one update.
    """

    epsilon: float = 1e-5

    @nn.compact
    def __call__(
        self, x: Float[Array, "n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n *shape"]:
        channels = x.shape[-1]
        scale = self.param("scale", nn.initializers.ones, (channels,))
        bias = self.param("bias", nn.initializers.zeros, (channels,))
        mean = self.variable(RUNNING, "mean", jnp.zeros, (channels,)).value
        var = self.variable(RUNNING, "var", jnp.ones, (channels,)).value
        rows = x.reshape(len(x), -1, channels).astype(jnp.promote_types(x.dtype, jnp.float32))
        if train:
            real = (jnp.ones(len(x), bool) if mask is None else mask)[:, None, None]
            count = jnp.sum(real, dtype=rows.dtype) * rows.shape[1]
            mean = jnp.sum(jnp.where(real, rows, 0), (0, 1)) / jnp.maximum(count, 1)
            centred = jnp.where(real, rows - mean[None, None], 0)
            var = jnp.sum(centred**2, (0, 1)) / jnp.maximum(count, 1)
            if self.is_mutable_collection(MOMENTS):
                self.put_variable(MOMENTS, "count", count)
                self.put_variable(MOMENTS, "sum", count * mean)
                self.put_variable(MOMENTS, "squares", count * (var + mean**2))
        gain = scale * jax.lax.rsqrt(var + self.epsilon)
        normalised = rows * gain[None, None] + (bias - mean * gain)[None, None]
        return normalised.reshape(x.shape).astype(x.dtype)


def statistics_of(moments: Any) -> Any:
    """Turns a tree of summed moments into the matching tree of means and variances."""

    def layer(sums: dict[str, Array]) -> dict[str, Array]:
        count = jnp.maximum(sums["count"], 1)
        mean = sums["sum"] / count
        return {"mean": mean, "var": jnp.maximum(sums["squares"] / count - mean**2, 0)}

    return jax.tree.map(layer, moments, is_leaf=lambda node: "squares" in node)


def update_running(running: Any, moments: Any, step: Array, momentum: float = 0.9) -> Any:
    """Moves the running statistics towards those of one update's summed moments.

    The first updates are averaged evenly, so the arbitrary initial values leave no trace. An
    encoder that reports no moments, such as a frozen one, keeps its statistics.
    """
    if not jax.tree.leaves(moments):
        return running
    keep = jnp.minimum(momentum, step / (step + 1))
    return jax.tree.map(
        lambda old, new: (keep * old + (1 - keep) * new).astype(old.dtype),
        running,
        statistics_of(moments),
    )
