"""How learners call an encoder.

An encoder is a Linen module called as `(x, *, mask, train)`. It takes floats in [0, 1], owns any
further preprocessing, and returns one row of features per example. `train` selects the batch's own
statistics. Dropout is on only where a "dropout" key is given too, since a transductive learner
tests with `train=True`.
"""

from typing import Any

import flax.errors
import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from anyway_jax.encoders.batch_norm import MOMENTS, RUNNING
from anyway_jax.episodes.episode import as_float
from anyway_jax.errors import InputError


def init_encoder(
    encoder: nn.Module, key: PRNGKeyArray, input_shape: tuple[int, ...]
) -> tuple[Any, Any, int]:
    """Returns an encoder's parameters, its running statistics and its number of features."""
    blank = jnp.zeros((1, *input_shape))
    features, variables = encoder.init_with_output(key, blank, mask=None, train=False)
    if features.ndim != 2 or not features.size:
        raise InputError(
            f"An encoder must return [examples, features], but for one input of shape "
            f"{input_shape} {type(encoder).__name__} returns {features.shape}."
        )
    if others := set(variables) - {"params", RUNNING, MOMENTS, "intermediates"}:
        raise InputError(
            f"{type(encoder).__name__} keeps variables in {sorted(others)}, but a learner carries "
            f'only "params" and "{RUNNING}". Keep constants in "{RUNNING}".'
        )
    return variables.get("params", {}), variables.get(RUNNING, {}), features.shape[1]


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
    try:
        features, reported = encoder.apply(
            {"params": params, RUNNING: running},
            blank_padding(examples, mask),
            mask=mask,
            train=True,
            rngs=None if dropout_key is None else {"dropout": dropout_key},
            mutable=[MOMENTS],
        )
    except flax.errors.ModifyScopeVariableError as error:
        raise InputError(
            f"{type(encoder).__name__} changes its own variables, as flax.linen.BatchNorm does, "
            "which would count padding. Use anyway_jax.BatchNorm()(x, mask=mask, train=train)."
        ) from error
    return features, reported.get(MOMENTS, {})


def encode_each(
    encoder: nn.Module, params: Any, running: Any, examples: Array
) -> Float[Array, "n features"]:
    """Features under stored statistics, so that no example influences another."""
    variables = {"params": params, RUNNING: running}
    return jnp.asarray(encoder.apply(variables, as_float(examples), mask=None, train=False))
