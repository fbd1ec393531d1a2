"""Linen modules that were not written for this library: their signatures, and Flax's own layers."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from anyway_jax.encoders.batch_norm import MOMENTS, RUNNING, count_values, moments_of
from anyway_jax.errors import InputError

_MODE_FLAGS = {
    **dict.fromkeys(("train", "training", "is_training"), True),
    **dict.fromkeys(("deterministic", "use_running_average"), False),
}
"""Each name's value in training."""


class PlainEncoder(nn.Module):
    """Makes an encoder of a Linen module, an NNX module or a function, and flattens its output.

    A learner does this to a module by itself. The class is for a function, and for calling a module
    from an encoder of your own. The module's variables lie under "module".

    Examples:
        >>> import flax.linen as nn
        >>> import jax
        >>> from anyway_jax import PlainEncoder, Spec, protonet
        >>> learner = protonet(PlainEncoder(nn.Dense(64)))
        >>> variables = learner.init(jax.random.key(0), Spec(input_shape=(2,)))
        >>> variables["params"]["encoder"]["module"]["kernel"].shape
        (2, 64)
    """

    module: nn.Module

    def __post_init__(self) -> None:
        if hasattr(self.module, "eval"):  # As NNX's modules have. Anything else is simply called.
            object.__setattr__(self, "module", as_linen(self.module))
        super().__post_init__()

    def __call__(
        self, x: Float[Array, " n *shape"], *, mask: Bool[Array, " n"] | None, train: bool
    ) -> Float[Array, "n features"]:
        if _takes_any(_parameters(self.module)):  # It may pass them on to a plain module.
            return flat(self.module(x))
        return flat(call_module(self.module, x, mask, train))


def as_linen(module: Any) -> nn.Module:
    """A Linen module as it is, and an NNX module as one that starts from its present weights."""
    if isinstance(module, nn.Module):
        return module
    from anyway_jax.encoders.from_nnx import from_nnx  # NNX is slow to import.

    return from_nnx(module)


def call_module(module: Any, x: Array, mask: Array | None, train: bool, **more: Any) -> Array:
    """Calls a module with the mask and the mode, under whichever names it has for them."""
    y = module(x, **_keywords(module, mask, train), **more)
    if not isinstance(y, jax.Array | np.ndarray):
        raise InputError(
            f"An encoder must return one array of features, but {type(module).__name__} returns "
            f"{type(y).__name__}. Call it from a module that returns only the features."
        )
    return jnp.asarray(y)


def _keywords(module: Any, mask: Array | None, train: bool) -> dict[str, Any]:
    taken = _parameters(module)
    # A `mask` without `train` may well be an attention mask.
    if {"mask", "train"} <= taken.keys() or _takes_any(taken):
        return {"mask": mask, "train": train}
    return {name: train == on for name, on in _MODE_FLAGS.items() if name in taken}


def _parameters(layer: Any) -> Mapping[str, inspect.Parameter]:
    """Those of the layer's call, or of the layer to which Flax's wrappers hand their keywords."""
    kind = getattr(layer.__call__, "__qualname__", "")
    if kind == "Sequential.__call__":  # Linen's, or NNX's.
        return _parameters(layer.layers[0])
    if kind == "ToLinen.__call__":
        return inspect.signature(layer.nnx_class.__call__).parameters
    return inspect.signature(layer.__call__ if isinstance(layer, nn.Module) else layer).parameters


def _takes_any(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return any(one.kind is one.VAR_KEYWORD for one in parameters.values())


def flat(x: Array) -> Array:
    """One row for each example, even if there are none."""
    return x.reshape(len(x), math.prod(x.shape[1:]))


def spread_mask(mask: Array | None, x: Array) -> Array | None:
    """The mask in the form of Flax's batch norm. None if the rows of `x` are not the examples."""
    if mask is None or len(x) != len(mask):
        return None
    return jnp.broadcast_to(mask.reshape(-1, *[1] * (x.ndim - 1)), x.shape)


def flax_layers(mask: Array | None, train: bool) -> Any:
    """A context in which Flax's batch norm and dropout behave as an encoder's must.

    Batch norm leaves padding out and reports its moments. Dropout needs a "dropout" key to be on.
    """

    def intercept(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
        layer = context.module
        if context.method_name != "__call__":
            return call(*args, **options)
        if isinstance(layer, nn.BatchNorm):
            return _normalise(layer, call, mask, train, *args, **options)
        drops = train and layer.scope is not None and layer.has_rng("dropout")
        if isinstance(layer, nn.Dropout):
            return _drop(layer, call, drops, *args, **options)
        if isinstance(layer, nn.MultiHeadDotProductAttention) and not drops:
            object.__setattr__(layer, "dropout_rate", 0.0)
        return call(*args, **options)

    return nn.intercept_methods(intercept)


def _normalise(
    layer: nn.BatchNorm,
    call: Callable[..., Array],
    rows: Array | None,
    train: bool,
    x: Array,
    use_running_average: bool | None = None,
    *,
    mask: Array | None = None,
) -> Array:
    stored = bool(use_running_average or layer.use_running_average or not train)
    own = layer.use_running_average
    # The layer is a bound copy, so the user's module does not change.
    object.__setattr__(layer, "use_running_average", None)
    reports = not stored and layer.is_mutable_collection(MOMENTS)
    if reports:
        object.__setattr__(layer, "momentum", 0.0)  # It then stores the batch's own statistics.
    before = layer.variables.get(RUNNING, {}).get("mean")
    y = call(x, use_running_average=stored, mask=spread_mask(rows, x) if mask is None else mask)
    object.__setattr__(layer, "use_running_average", own)  # A shared layer is called again.
    mean, var = (layer.variables[RUNNING][name] for name in ("mean", "var"))
    if reports and mean is not before:  # An inner context may have frozen the layer.
        for name, value in moments_of(count_values(x.astype(mean.dtype), rows), mean, var).items():
            layer.put_variable(MOMENTS, name, value)
    return y


def _drop(
    layer: nn.Dropout,
    call: Callable[..., Array],
    drops: bool,
    inputs: Array,
    deterministic: bool | None = None,
    rng: Array | None = None,
) -> Array:
    if not drops or deterministic or layer.deterministic:
        return inputs
    return call(inputs, deterministic=None if layer.deterministic is False else False, rng=rng)
