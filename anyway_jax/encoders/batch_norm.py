"""Batch normalisation that ignores padding, and whose statistics add up."""

import math
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.dividing import all_rows, current_part

RUNNING = "batch_stats"
"""The collection of `{"mean", "var"}` that normalises when `train` is False."""

MOMENTS = "moments"
"""The collection in which a training pass leaves `{"count", "sum", "squares"}` per layer."""

Statistics = tuple[Float[Array, ""], Float[Array, " channels"], Float[Array, " channels"]]
"""How many values each channel has, their mean, and their variance."""


def mean_of_real(values: Float[Array, " n *shape"], mask: Bool[Array, " n"] | None) -> Array:
    """The mean of the real rows, or zeros if there are none."""
    if mask is None:
        return values.sum(0) / max(len(values), 1)
    real = jnp.where(mask.reshape(-1, *[1] * (values.ndim - 1)), values, 0)
    return real.sum(0) * (1 / jnp.maximum(mask.sum(dtype=values.dtype), 1))


def average_rows(values: Float[Array, " n *shape"], mask: Bool[Array, " n"] | None) -> Array:
    """The same on all devices."""
    return mean_of_real(*all_rows(values, mask))


def count_values(x: Float[Array, " n *shape"], mask: Bool[Array, " n"] | None) -> Float[Array, ""]:
    """How many real values each channel has, on all devices."""
    mask = part.real if (part := current_part()) else mask
    rows = jnp.asarray(len(x), x.dtype) if mask is None else mask.sum(dtype=x.dtype)
    return rows * math.prod(x.shape[1:-1])


def batch_statistics(x: Float[Array, " n *shape"], mask: Bool[Array, " n"] | None) -> Statistics:
    """The statistics of the last axis over the real rows.

    Each row's come first, so that the mask meets only small arrays, and devices meet only once.
    """
    rows = x.reshape(len(x), math.prod(x.shape[1:-1]), x.shape[-1])
    means = rows.mean(1)
    # A fixed centre spares the gradient a pass. The last term is zero, but its curvature is not.
    centres = jax.lax.stop_gradient(means)
    within = jnp.square(rows - centres[:, None]).mean(1) - (means - centres) ** 2
    each, real = all_rows(jnp.stack([means, within], 1), mask)
    mean = mean_of_real(each[:, 0], real)
    var = mean_of_real(each[:, 1] + (each[:, 0] - mean[None]) ** 2, real)
    return count_values(x, mask), mean, var


def moments_of(count: Array, mean: Array, var: Array) -> dict[str, Array]:
    """The statistics in a form that adds up."""
    return {"count": count, "sum": count * mean, "squares": count * (var + mean**2)}


class Normaliser(nn.Module):
    """The variables of batch normalisation, for the layers that apply it."""

    epsilon: float = 1e-5

    def _declare(self, channels: int) -> tuple[Array, Array, Array, Array]:
        """The scale, the bias, and the stored mean and variance."""
        return (
            self.param("scale", nn.initializers.ones, (channels,)),
            self.param("bias", nn.initializers.zeros, (channels,)),
            self.variable(RUNNING, "mean", jnp.zeros, (channels,)).value,
            self.variable(RUNNING, "var", jnp.ones, (channels,)).value,
        )

    def _report(self, count: Array, mean: Array, var: Array) -> None:
        if self.is_mutable_collection(MOMENTS):
            for name, value in moments_of(count, mean, var).items():
                self.put_variable(MOMENTS, name, value)

    def _gain(self, scale: Array, var: Array) -> Array:
        return scale * jax.lax.rsqrt(var + self.epsilon)


class BatchNorm(Normaliser):
    """Normalises the last axis: by the real rows' statistics in training, else by stored ones.

    Unlike Flax's layer, it never moves its running averages. It reports sums, which can be added
    over tasks and devices before one update.

    Examples:
        The last row is padding, so the mean is 2 and the deviation 1:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import BatchNorm
        >>> x, mask = np.float32([[1.0], [3.0], [500.0]]), np.array([True, True, False])
        >>> y, _ = BatchNorm().init_with_output(jax.random.key(0), x, mask=mask, train=True)
        >>> y[:2].round(3).tolist()
        [[-1.0], [1.0]]
    """

    @nn.compact
    def __call__(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, " n *shape"]:
        scale, bias, mean, var = self._declare(x.shape[-1])
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        if train:
            count, mean, var = batch_statistics(wide, mask)
            self._report(count, mean, var)
        gain = self._gain(scale, var)
        return (wide * per_channel(gain, x) + per_channel(bias - mean * gain, x)).astype(x.dtype)


def per_channel(values: Float[Array, " channels"], like: Array) -> Array:
    """Gives `values` the leading axes that broadcast it against `like`."""
    return jnp.expand_dims(values, range(like.ndim - 1))


def with_changes(moments: Any, before: Any, after: Any) -> Any:
    """The moments, and for each other array that a pass has changed, how it changed."""
    if _is_layer(moments) or after is before:
        return moments
    if isinstance(before, dict):
        found = {k: with_changes(moments.get(k, {}), before[k], after[k]) for k in before}
        return {name: part for name, part in found.items() if part}
    kind = getattr(before, "dtype", bool)
    if not (jnp.issubdtype(kind, jnp.floating) or jnp.issubdtype(kind, jnp.signedinteger)):
        return {}
    return {"count": jnp.ones(()), "change": jax.lax.stop_gradient(after - before).astype(float)}


def with_batch_statistics(running: Any, moments: Any) -> Any:
    """The stored statistics, with batch norm's replaced by those of one batch."""
    return _map_layers(lambda old, new: new if "var" in new else old, running, moments)


def update_running(running: Any, moments: Any, momentum: float = 0.9) -> Any:
    """Moves the running statistics towards those of one update's summed moments.

    A layer that still has its arbitrary initial values takes the new ones whole. A layer that
    reports no moments, such as a frozen one, keeps its statistics. Any other array that the encoder
    changes moves by its mean change over the update's passes.
    """

    def move(old: Any, new: dict[str, Array]) -> Any:
        if "change" in new:
            return old + new["change"].astype(old.dtype)
        chex.assert_equal_shape([old["mean"], new["mean"]])
        keep = jnp.where(is_unset(old), 0, momentum)
        return {k: (keep * old[k] + (1 - keep) * new[k]).astype(old[k].dtype) for k in old}

    return _map_layers(move, running, moments)


def is_unset(layer: dict[str, Array]) -> Bool[Array, ""]:
    """Whether a layer's statistics are the initial ones, which no data has shaped."""
    return jnp.all(layer["mean"] == 0) & jnp.all(layer.get("var", 1) == 1)


def _map_layers(function: Any, running: Any, moments: Any) -> Any:
    """`function(stored statistics, the batch's)` for each layer that reported moments."""
    if _is_layer(moments):
        return function(running, _layer_statistics(moments))
    reported = {name: _map_layers(function, running[name], moments[name]) for name in moments or {}}
    return {**running, **reported}


def _is_layer(node: Any) -> bool:
    return isinstance(node, dict) and "count" in node and bool({"sum", "change"} & node.keys())


def _layer_statistics(sums: dict[str, Array]) -> dict[str, Array]:
    count = jnp.maximum(sums["count"], 1)
    if "change" in sums:
        return {"change": sums["change"] / count}
    mean = sums["sum"] / count
    if "squares" not in sums:
        return {"mean": mean}
    return {"mean": mean, "var": jnp.maximum(sums["squares"] / count - mean**2, 0)}
