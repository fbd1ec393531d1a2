"""An NNX module as a Linen encoder, whose variables are then pure values as any other's."""

import dataclasses
import inspect
from typing import Any

import flax.linen as nn
import jax
from flax import nnx, traverse_util
from jaxtyping import Array, Bool

from anyway_jax.encoders.batch_norm import MOMENTS, RUNNING, count_values, moments_of
from anyway_jax.encoders.foreign import call_module, spread_mask
from anyway_jax.errors import InputError

_KINDS = (nnx.Param, nnx.RngState, ...)


def from_nnx(module: Any) -> nn.Module:
    """An encoder whose `init` gives the module's present weights."""
    if not isinstance(module, nnx.Module):
        raise InputError(
            f"An encoder must be a Flax module, such as Conv4(), but is {module!r:.80}."
        )
    pieces: Any = nnx.split(nnx.clone(module), *_KINDS)
    return FromNNX(_Pieces(*pieces))


@dataclasses.dataclass(eq=False, repr=False)
class _Pieces:
    graph: Any
    params: Any
    keys: Any
    rest: Any


class FromNNX(nn.Module):
    """Puts the module together anew for each call, so nothing that it changes lasts by itself."""

    pieces: _Pieces

    @nn.compact
    def __call__(self, x: Array, mask: Array | None = None, train: bool = False) -> Array:
        pieces, drops = self.pieces, train and self.has_rng("dropout")
        keys = jax.tree.map(lambda old: self._fresh(old) if drops else old, pieces.keys)
        stored = self._stored("params", pieces.params), keys, self._stored(RUNNING, pieces.rest)
        model = nnx.merge(pieces.graph, *stored)
        layers = dict(nnx.iter_graph(model))
        for layer in layers.values():
            _prepare(layer, mask, train, drops)
        streams = {}
        if "rngs" in inspect.signature(model).parameters:
            streams["rngs"] = nnx.Rngs(self.make_rng("dropout") if drops else 0)
        y = call_module(model, x, mask, train, **streams)
        if self.is_mutable_collection(MOMENTS) and not self.is_initializing():
            moments = {
                tuple(map(str, path)): moments_of(layer.count, layer.mean[...], layer.var[...])
                for path, layer in layers.items()
                if isinstance(layer, _MaskedBatchNorm) and layer.count is not None
            }
            self._put(MOMENTS, moments)
            self._put(RUNNING, _by_path(nnx.state(model, *_KINDS)[2]))
        return y

    def _stored(self, collection: str, initial: Any) -> Any:
        """The state, with the values that the learner's variables hold for it."""
        values = _by_path(initial)
        if self.is_initializing():
            self._put(collection, values)
        found = traverse_util.flatten_dict(self.variables.get(collection, {}))
        return jax.tree.unflatten(jax.tree.structure(initial), [found[path] for path in values])

    def _put(self, collection: str, values: dict[tuple[str, ...], Any]) -> None:
        for name, value in traverse_util.unflatten_dict(values).items():
            self.put_variable(collection, name, value)

    def _fresh(self, old: Array) -> Array:
        is_key = jax.dtypes.issubdtype(old.dtype, jax.dtypes.prng_key)
        return jax.random.split(self.make_rng("dropout"), old.shape) if is_key else old


def _by_path(state: Any) -> dict[tuple[str, ...], Any]:
    return {
        tuple(str(step.key) for step in path if hasattr(step, "key")): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def _prepare(layer: Any, mask: Bool[Array, " n"] | None, train: bool, drops: bool) -> None:
    """What `flax_layers` does for Linen's layers."""
    if type(layer) is nnx.BatchNorm:
        vars(layer).update(rows=mask, trains=train, momentum=0.0, count=None)
        object.__setattr__(layer, "__class__", _MaskedBatchNorm)
    elif isinstance(layer, nnx.Dropout | nnx.MultiHeadAttention):
        layer.deterministic = not drops
        if not drops:
            setattr(layer, "rate" if isinstance(layer, nnx.Dropout) else "dropout_rate", 0.0)


class _MaskedBatchNorm(nnx.BatchNorm):
    rows: Array | None
    trains: bool
    count: Array | None

    def __call__(
        self, x: Array, use_running_average: bool | None = None, *, mask: Array | None = None
    ) -> Array:
        stored = bool(use_running_average or not self.trains)
        if not stored:
            vars(self)["count"] = count_values(x.astype(float), self.rows)
        return super().__call__(x, stored, mask=spread_mask(self.rows, x) if mask is None else mask)
