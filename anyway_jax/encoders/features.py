"""What turns any encoder's output into features that suit few shots."""

import contextlib
import dataclasses
import math
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import MOMENTS, RUNNING, average_rows, count_values, is_unset
from anyway_jax.encoders.calling import split_encoder
from anyway_jax.encoders.dividing import is_divisible
from anyway_jax.encoders.foreign import as_linen, call_module, flat, flax_layers
from anyway_jax.errors import InputError, require_choice

POOLS = ("mean", "max", "windows", "flatten")


class Features(nn.Module):
    """An encoder, then pooling, centring, whitening, a learned map and scaling, in that order.

    The encoder's variables keep their names, so weights move freely between runs with and without
    these steps.

    Attributes:
        encoder: Any Flax module.
        pool: How the last feature map becomes a row: its "mean" or "max" over positions; "windows",
            the means of four overlapping windows, one in each corner; or "flatten". None keeps the
            encoder's own features. The map is what the encoder's method `feature_map` returns, or
            its output if that has the shape [n, height, width, channels].
        unit_cells: Scales each window or position that the pooling keeps to length 1, so that the
            one with the strongest activations does not outweigh the others.
        centre: Subtracts the mean feature of the training classes, which is a running average
            like batch norm's. Training subtracts that stored mean too, never an episode's own.
        whiten: If set, multiplies by a stored matrix that shrinks the directions in which images of
            one class differ. A run measures it once, when it starts, so it suits weights that are
            already trained. The value is the shrinkage of `whitening_matrix`: try 1 to 10.
        learn_metric: Multiplies by a matrix that is trained, and starts as the identity.
        length: Scales each row to this Euclidean length.
        mirror: Outside training, averages the features of an image and of its mirror image. A MAML
            with `fixed_blocks` does so in training too.
        frozen_statistics: Batch norm uses its stored statistics in training too, and keeps them.
            This also turns dropout off.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Features, Spec, protonet
        >>> learner = protonet(Features(MLP(hidden=()), length=3.0))
        >>> variables = learner.init(jax.random.key(0), Spec(input_shape=(2,)))
        >>> features = jax.jit(learner.embed)(variables, np.array([[1.0, 0.0], [50.0, 9.0]]))
        >>> np.linalg.norm(features, axis=1).round(3).tolist()
        [3.0, 3.0]
    """

    encoder: nn.Module
    pool: str | None = None
    unit_cells: bool = False
    centre: bool = False
    whiten: float | None = None
    length: float | None = None
    mirror: bool = False
    frozen_statistics: bool = False
    learn_metric: bool = False

    def __post_init__(self) -> None:
        if self.pool is not None:
            require_choice("pool", self.pool, POOLS)
        for name in ("whiten", "length"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be a finite number above 0, but is {value}.")
        object.__setattr__(self, "encoder", as_linen(self.encoder))
        super().__post_init__()

    def setup(self) -> None:
        nn.share_scope(self, self.encoder)
        for step, module in (("centre", _Centre), ("whitening", _Whitening), ("metric", _Metric)):
            setattr(self, self._name_of(step), module())

    def __call__(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n features"]:
        cells = self.pooled(x, mask, train)
        if self.centre:
            cells = getattr(self, self._name_of("centre"))(cells, mask=mask, train=train)
        if self.whiten:
            cells = getattr(self, self._name_of("whitening"))(cells)
        if self.learn_metric:
            cells = getattr(self, self._name_of("metric"))(cells)
        features = flat(cells)
        return features if self.length is None else self.length * unit(features)

    def pooled(
        self, x: Float[Array, " n *shape"], mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n cells channels"]:
        """The features before centring, with an axis for the windows or positions that are kept."""
        if self.mirror and x.ndim != 4:
            raise InputError(f"mirror needs images [height, width, colours], not {x.shape[1:]}.")
        if self.mirror and not train:
            both = self._cells(jnp.concatenate([x, x[:, :, ::-1]]), None, False)
            cells = (both[: len(x)] + both[len(x) :]) / 2
        else:
            cells = self._cells(x, mask, train and not self.frozen_statistics)
        return unit(cells) if self.unit_cells else cells

    @nn.nowrap
    def divisible(self) -> bool:
        """Whether devices can share a batch's images."""
        return is_divisible(self.encoder)

    @nn.nowrap
    def split(self, blocks: int) -> tuple[nn.Module, nn.Module]:
        """The encoder's first blocks, and all that follows them. See `split_encoder`."""
        first, rest = split_encoder(self.encoder, blocks)
        if not self.mirror:
            return first, self.clone(encoder=rest)
        steps = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        steps["encoder"] = rest
        return _BothViews(first), _FeaturesOfViews(**steps)

    @nn.nowrap
    def measured(self, running: Any, cells: np.ndarray, labels: np.ndarray) -> Any:
        """The stored statistics, with a centre and a whitening wherever they have none yet.

        Args:
            running: This module's "batch_stats".
            cells: What `pooled` gives for images of the training classes.
            labels: Those images' classes.
        """
        found = dict(running)
        centre, whitening = self._name_of("centre"), self._name_of("whitening")
        if self.centre and is_unset(running[centre]):
            found[centre] = {"mean": cells.mean(0).ravel()}
        if self.whiten and np.array_equal(running[whitening]["matrix"], np.eye(cells.shape[2])):
            found[whitening] = {"matrix": whitening_matrix(cells, labels, self.whiten)}
        return found

    @nn.nowrap
    def _name_of(self, step: str) -> str:
        # What was measured under one pooling must not be loaded under another.
        return f"{step}_of_{'unit_' if self.unit_cells else ''}{self.pool or 'features'}"

    def _cells(self, x: Array, mask: Array | None, train: bool) -> Array:
        with flax_layers(None, False) if self.frozen_statistics else contextlib.nullcontext():
            if self.pool is not None and hasattr(self.encoder, "feature_map"):
                maps = self.encoder.feature_map(x, mask=mask, train=train)
            else:
                maps = call_module(self.encoder, x, mask, train)
        if self.pool is None:
            return flat(maps)[:, None]
        if maps.ndim != 4:
            raise InputError(
                f"{type(self.encoder).__name__} has no feature map to pool. Leave the pool unset, "
                "or let the encoder return [n, height, width, channels]."
            )
        rows, channels = pool_map(maps, self.pool), maps.shape[3]
        return rows.reshape(len(rows), rows.shape[1] // channels, channels)


class _BothViews(nn.Module):
    """The feature maps of each image and of its mirror image: [n, 2, height, width, channels]."""

    encoder: nn.Module

    def setup(self) -> None:
        nn.share_scope(self, self.encoder)

    def __call__(self, x: Array, *, mask: Array | None, train: bool) -> Array:
        views = x, x[:, :, ::-1]
        return jnp.stack([call_module(self.encoder, view, mask, train) for view in views], 1)


class _FeaturesOfViews(Features):
    """What follows `_BothViews`. It averages over the views, in training too."""

    def pooled(self, x: Array, mask: Array | None, train: bool) -> Array:
        maps, mask = jax.lax.collapse(x, 0, 2), None if mask is None else mask.repeat(2)
        cells = self._cells(maps, mask, train and not self.frozen_statistics)
        cells = cells.reshape(len(x), 2, *cells.shape[1:]).mean(1)
        return unit(cells) if self.unit_cells else cells


class _Centre(nn.Module):
    @nn.compact
    def __call__(self, cells: Array, *, mask: Array | None, train: bool) -> Array:
        rows = flat(cells)
        stored = self.variable(RUNNING, "mean", jnp.zeros, rows.shape[1:]).value
        if train and self.is_mutable_collection(MOMENTS):
            count = count_values(rows, mask)
            self.put_variable(MOMENTS, "count", count)
            self.put_variable(MOMENTS, "sum", count * average_rows(rows, mask))
        return (rows - stored[None]).reshape(cells.shape)


class _Whitening(nn.Module):
    @nn.compact
    def __call__(self, cells: Array) -> Array:
        return cells @ self.variable(RUNNING, "matrix", jnp.eye, cells.shape[2]).value


class _Metric(nn.Module):
    @nn.compact
    def __call__(self, cells: Array) -> Array:
        """The change from the identity is learned, so that weight decay leads back to it."""
        return cells + cells @ self.param("change", nn.initializers.zeros, (cells.shape[2],) * 2)


def whitening_matrix(cells: np.ndarray, labels: np.ndarray, shrinkage: float) -> np.ndarray:
    """(I + S / (shrinkage · s))^(−1/2), one matrix for all cells.

    S is the covariance of the channels around their class's mean, and s its mean eigenvalue.
    """
    chex.assert_shape(cells, (len(labels), None, None))
    residuals = cells.astype(np.float64)
    for label in np.unique(labels):
        residuals[labels == label] -= residuals[labels == label].mean(0)
    residuals = residuals.reshape(-1, cells.shape[2])
    values, vectors = np.linalg.eigh(residuals.T @ residuals)
    factors = (1 + values.clip(0) / (shrinkage * values.mean() or 1)) ** -0.5
    return ((vectors * factors) @ vectors.T).astype(np.float32)


def pool_map(maps: Float[Array, "n height width channels"], pool: str) -> Float[Array, "n d"]:
    """One row for each map. Only "flatten" makes its length depend on the size of the image."""
    if pool == "flatten":
        return flat(maps)
    if pool == "windows":
        rows, columns = map(_both_ends, maps.shape[1:3])
        return jnp.hstack([maps[:, row, column].mean((1, 2)) for row in rows for column in columns])
    if pool == "max":
        # The gradient of `max` is NaN if XLA computes its operand twice and rounds differently.
        cells = maps.reshape(len(maps), math.prod(maps.shape[1:3]), maps.shape[3])
        return jnp.take_along_axis(cells, jnp.argmax(cells, 1, keepdims=True), 1)[:, 0]
    return maps.mean((1, 2))


def _both_ends(side: int) -> tuple[slice, slice]:
    """The first and the last half of a side. They share the middle of an odd one."""
    return slice((side + 1) // 2), slice(side // 2, None)


def unit(rows: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
    """Each row at length 1. A row of zeros stays, with finite derivatives."""
    squares = jnp.sum(rows**2, axis=-1, keepdims=True)
    return rows * jax.lax.rsqrt(jnp.where(squares > 1e-12, squares, 1))
