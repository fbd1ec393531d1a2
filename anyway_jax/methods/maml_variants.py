"""The parts in which MAML's variants differ: where a head starts, and what moves how fast."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.encoders.calling import encode_each, split_encoder
from anyway_jax.encoders.foreign import call_module
from anyway_jax.episodes.episode import Support
from anyway_jax.errors import require_choice
from anyway_jax.methods.learner import Learner, Stack, Variables
from anyway_jax.methods.network import Linear, init_linear, select_outputs

HeadStart = Callable[[Linear, PRNGKeyArray, Array, Support, Callable[[], Array]], Linear]
"""`(learned head, key, assigned outputs, support, () -> its features) -> a head per assignment`."""


def head_starter(name: str | None, outputs: int, scale: float, std: float | None) -> HeadStart:
    """The start that `maml` calls by this name."""

    def learned(head: Linear, key: PRNGKeyArray, assigned: Array, *_: Any) -> Linear:
        return jax.vmap(select_outputs, in_axes=(None, 0))(head, assigned)

    def random(head: Linear, key: PRNGKeyArray, assigned: Array, *_: Any) -> Linear:
        order_key, head_key = jax.random.split(key)
        head = init_linear(head_key, len(head["kernel"]), assigned.size, std)
        order = jax.random.permutation(order_key, assigned.size)
        return learned(head, key, order.reshape(assigned.shape))

    def prototypes(
        head: Linear, key: PRNGKeyArray, assigned: Array, support: Support, features: Callable
    ) -> Linear:
        heads, least = learned(head, key, assigned), 0 if name else outputs
        if support.way <= least:
            return heads
        start = prototype_linear(features(), support.labels, support.mask, assigned.shape[1])
        weight = scale * (support.real_way > least)
        return jax.tree.map(lambda own, added: own + weight * added[None], heads, start)

    starts: dict[str, HeadStart] = {"learned": learned, "prototypes": prototypes, "random": random}
    require_choice("head_start", name or "learned", starts)
    # A single output starts all classes alike by design, which is UNICORN-MAML.
    return starts[name or ("prototypes" if outputs > 1 else "learned")]


def prototype_linear(
    features: Float[Array, "n features"],
    labels: Int[Array, " n"],
    mask: Bool[Array, " n"],
    outputs: int,
) -> Linear:
    """The layer that scores as ProtoNet does: Proto-MAML's start (Triantafillou et al., 2020)."""
    members = jax.nn.one_hot(labels, outputs, dtype=features.dtype) * mask[:, None]
    means = members.T @ features / jnp.maximum(members.sum(0), 1)[:, None]
    return {"kernel": 2 * means.T, "bias": -jnp.sum(means**2, axis=-1)}


def inner_rates(
    rate: float, head_rate_per_way: float | None, adapt_batch_norm: bool
) -> Callable[[Variables, Any, Any], dict[str, Any]]:
    """`(variables, N, what the loss is divided by) -> step sizes` of the encoder and the heads."""

    def rates(variables: Variables, way: Any, divisor: Any) -> dict[str, Any]:
        heads = rate if head_rate_per_way is None else head_rate_per_way * way * divisor
        if adapt_batch_norm:
            return {"encoder": rate, "heads": heads}
        norms = {path[:-1] for path in traverse_util.flatten_dict(variables["state"]["encoder"])}
        encoder = traverse_util.path_aware_map(
            lambda path, _: 0.0 if path[:-1] in norms else rate, variables["params"]["encoder"]
        )
        return {"encoder": encoder, "heads": heads}

    return rates


def behind_fixed_blocks(
    method: Callable[[nn.Module], Learner], encoder: nn.Module, blocks: int
) -> Learner:
    """The method on the rest of the encoder, fed by its first blocks.

    Those use their stored statistics and are the same for every task, so a test passes each image
    through them only once. The outer loop still trains them. The variables are the whole method's.
    """
    first, rest = split_encoder(encoder, blocks)

    def stem(variables: Variables, examples: Array) -> Array:
        params, running = variables["params"]["encoder"], variables["state"]["encoder"]
        return encode_each(first, params, running, examples, call_module)

    stack = Stack(stem, method(rest), reads_unlabelled=False)
    return replace(method(encoder), adapt=stack.adapt, predict=stack.predict, loss=stack.loss)
