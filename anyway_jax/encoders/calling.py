"""How learners call an encoder.

An encoder is a Linen module, ideally called as `(x, *, mask, train)`. It takes floats, owns any
further preprocessing, and returns one row of features per example. `train` selects the batch's own
statistics. Dropout is on only where a "dropout" key is given too, since a transductive learner
tests with `train=True`.

A learner keeps the encoder's "params", and its "batch_stats" as the running state. Any further
collections lie inside that state, under one key.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from anyway_jax.encoders.batch_norm import MOMENTS, RUNNING, with_changes
from anyway_jax.encoders.dividing import divided, is_divisible
from anyway_jax.encoders.foreign import call_module, flat, flax_layers
from anyway_jax.episodes.episode import as_float
from anyway_jax.errors import InputError

_OTHERS = "other_collections"


def init_encoder(
    encoder: nn.Module, key: PRNGKeyArray, input_shape: tuple[int, ...]
) -> tuple[Any, Any, int]:
    """Returns an encoder's parameters, its running state and its number of features."""
    with flax_layers(None, train=False):
        features, variables = encoder.init_with_output(
            key, jnp.zeros((1, *input_shape)), None, False, method=_features
        )
    if features.ndim != 2 or not features.size:
        raise InputError(
            f"An encoder must return [examples, features], but for one input of shape "
            f"{input_shape} {type(encoder).__name__} returns {features.shape}."
        )
    return variables.get("params", {}), _running(variables), features.shape[1]


def _features(module: nn.Module, x: Array, mask: Array | None, train: bool) -> Array:
    y = call_module(module, x, mask, train)
    return flat(y) if y.ndim > 2 else y


def _running(variables: Any) -> Any:
    others = {k: v for k, v in variables.items() if k not in ("params", RUNNING, MOMENTS)}
    return {**variables.get(RUNNING, {}), **({_OTHERS: others} if others else {})}


def split_encoder(encoder: nn.Module, blocks: int) -> tuple[nn.Module, nn.Module]:
    """Its first `blocks` blocks, which return a feature map, and an encoder of that map.

    Both are applied to the whole encoder's variables. An encoder offers this as a method `split`.
    """
    if not hasattr(encoder, "split"):
        raise InputError(
            f"{type(encoder).__name__} cannot be split into blocks, as Conv4 and ResNet12 can. "
            "Leave fixed_blocks at 0."
        )
    return encoder.split(blocks)


def blank_padding(examples: Array, mask: Bool[Array, " n"] | None) -> Array:
    """Floats with the padding zeroed: a NaN there would reach the gradients through 0 * NaN."""
    examples = as_float(examples)
    if mask is None:
        return examples
    return jnp.where(mask.reshape(-1, *[1] * (examples.ndim - 1)), examples, 0)


def encode_batch(
    encoder: nn.Module,
    params: Any,
    running: Any,
    examples: Array,
    mask: Bool[Array, " n"] | None,
    dropout_key: PRNGKeyArray | None = None,
) -> tuple[Float[Array, "n features"], Any]:
    """Features under the batch's own statistics, and the moments behind those statistics."""
    x = blank_padding(examples, mask)
    return _apply(encoder, params, running, x, mask, True, dropout_key, _features)


def require_company(queries: Array, mask: Bool[Array, " n"] | None) -> Bool[Array, ""]:
    """Refuses a lone query where batch norm is to use the queries' own statistics.

    Returns whether the mask leaves only one, which compiled code can tell but not raise.
    """
    unknown = mask is None or isinstance(mask, jax.core.Tracer)
    if (len(queries) if unknown else np.asarray(mask).sum()) == 1:
        raise InputError(
            "This learner is transductive: it normalises the queries of a call by their own "
            "statistics, and one query has none. Pass a task's queries together, or use the "
            "support's statistics, by transductive=False or eval.learner.transductive=False."
        )
    return jnp.array(False) if mask is None else jnp.sum(mask) == 1


def encode_each(
    encoder: nn.Module,
    params: Any,
    running: Any,
    examples: Array,
    method: Callable[..., Array] = _features,
) -> Float[Array, " n *features"]:
    """Features under stored statistics, so that no example influences another."""
    return _apply(encoder, params, running, as_float(examples), None, False, None, method)[0]


def _apply(
    encoder: nn.Module,
    params: Any,
    running: Any,
    x: Array,
    mask: Array | None,
    train: bool,
    dropout_key: Array | None,
    method: Callable[..., Array],
) -> tuple[Array, Any]:
    # Flax takes the keys of any stream that has none from "params".
    keys = {"params": np.zeros(2, np.uint32)}
    if dropout_key is not None:
        keys = dict.fromkeys(("params", "dropout"), dropout_key)  # type: ignore[arg-type]

    def apply(variables: tuple[Any, Any], x: Array, mask: Array | None) -> tuple[Array, Any]:
        params, running = variables
        state = {RUNNING: dict(running)}
        state |= state[RUNNING].pop(_OTHERS, {})
        with flax_layers(mask, train):
            y, after = encoder.apply(
                {"params": params, **state},
                x,
                mask,
                train,
                method=method,
                rngs=keys,  # type: ignore[arg-type]
                mutable=[*state, MOMENTS] if train else list(state),
            )
        return y, with_changes(after.get(MOMENTS, {}), running, _running(after)) if train else {}

    if is_divisible(encoder):
        return divided(apply, (params, running), x, mask)
    return apply((params, running), x, mask)


def require_separate_rows(
    encoder: nn.Module, input_shape: tuple[int, ...], inductive: bool, padded: bool
) -> None:
    """Tries an encoder on random examples, and refuses one that lets them leak into each other.

    For an `inductive` learner, no example may change another's features at test time. If episodes
    are `padded`, the padding must change nothing in training.
    """
    x: Any = np.random.default_rng(0).random((7, *input_shape), np.float32)

    def differs(pair: Callable[..., Any]) -> bool:
        both = jax.jit(lambda: pair(*init_encoder(encoder, jax.random.key(0), input_shape)[:2]))
        first, second = jax.device_get(both())
        return np.abs(first - second).max() > 1e-2 * np.abs(first).max()

    def among_others(params: Any, running: Any) -> Any:
        return [encode_each(encoder, params, running, rows)[0] for rows in (x[:4], x[::2])]

    def beside_padding(params: Any, running: Any) -> Any:
        masks: Any = np.ones(4, bool), np.arange(7) < 4
        return [encode_batch(encoder, params, running, x[: len(m)], m)[0][:4] for m in masks]

    if inductive and differs(among_others):
        raise InputError(
            "This encoder mixes the examples of a batch at test time, so its results would be "
            "reported as inductive although they are not. Use stored statistics unless training."
        )
    if padded and differs(beside_padding):
        raise InputError(
            "This encoder mixes the examples of a batch in a way that cannot be masked, and these "
            "episodes are padded. Let it take (x, *, mask, train) and leave out the rows whose "
            "mask is false, or train on one shot only."
        )
