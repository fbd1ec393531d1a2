"""A metric learner: an encoder, followed by a head that works on its embeddings."""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.chunks import map_chunks
from anyway_jax.encoders.batch_norm import update_running
from anyway_jax.encoders.calling import encode_batch, encode_each, init_encoder
from anyway_jax.encoders.foreign import as_linen
from anyway_jax.episodes.episode import Episode, parts_of, with_parts
from anyway_jax.methods.learner import Aux, Learner, Spec, Stack, Variables, grown, layout_of
from anyway_jax.methods.origins import ORIGINS, Origin

P = ParamSpec("P")

_IMAGES_AT_ONCE = 256


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class SupervisedHead(Learner):
    """A head that never reads unlabelled examples, so that its encoder need not embed them."""


def metric_learner(encoder: nn.Module, head: Learner) -> Learner:
    """Composes an encoder and a head.

    In `loss`, the labelled examples, the queries and the unlabelled examples each pass through the
    encoder as a batch of their own. Everywhere else it uses its running statistics, so no example
    influences another's embedding.

    Args:
        encoder: Any Flax module, such as `Conv4()`.
        head: A learner whose examples are embeddings, such as `bande_head()`.

    Returns:
        A learner whose "params" and "state" each hold an "encoder" and a "head".

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, cosine_head, make_support, metric_learner
        >>> key, learner = jax.random.key(0), metric_learner(MLP(hidden=()), cosine_head())
        >>> variables = learner.init(key, Spec(input_shape=(2,)))
        >>> task = jax.jit(learner.adapt)(variables, key, make_support(np.eye(2), [0, 1]))
        >>> queries = np.array([[0.1, 0.9], [0.8, 0.0]])
        >>> jax.jit(learner.predict)(variables, task, queries).log_probs.argmax(1).tolist()
        [1, 0]
    """
    encoder, inner = as_linen(encoder), _on_whole_variables(head)
    reads_unlabelled = not isinstance(head, SupervisedHead)

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        encoder_key, head_key = jax.random.split(key)
        params, running, features = init_encoder(encoder, encoder_key, spec.input_shape)
        variables = inner.init(head_key, replace(spec, input_shape=(features,)))
        return _with_part(variables, "encoder", {"params": params, "state": running})

    def embed(variables: Variables, examples: Array) -> Array:
        params, running = variables["params"]["encoder"], variables["state"]["encoder"]
        return map_chunks(
            lambda block: encode_each(encoder, params, running, block), examples, _IMAGES_AT_ONCE
        )

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        dropout_key, head_key = jax.random.split(key)
        params, running = variables["params"]["encoder"], variables["state"]["encoder"]
        labelled, *rest = parts_of(episode.support, reads_unlabelled)
        passes = [
            encode_batch(encoder, params, running, *batch, jax.random.fold_in(dropout_key, index))
            for index, batch in enumerate([labelled, (episode.queries, episode.query_mask), *rest])
        ]
        (examples, queries, *unlabelled), moments = zip(*passes, strict=True)
        support = with_parts(episode.support, examples, *unlabelled)
        value, aux = inner.loss(
            variables, head_key, replace(episode, support=support, queries=queries)
        )
        summed = jax.tree.map(lambda *terms: sum(terms), *moments)
        return value, replace(aux, statistics={"encoder": summed, "head": aux.statistics})

    def update(variables: Variables, statistics: Any, step: Array) -> Variables:
        variables = inner.update(variables, statistics["head"], step)
        running = update_running(variables["state"]["encoder"], statistics["encoder"])
        return _with_part(variables, "encoder", {"state": running})

    stack = Stack(embed, inner, reads_unlabelled)
    learner = Learner(
        init=init,
        adapt=stack.adapt,
        predict=stack.predict,
        loss=loss,
        update=update,
        embed=embed,
        transductive=head.transductive,
        check_way=head.check_way,
        grow=(lambda: metric_learner(encoder, grown(head))) if head.grow else None,
    )
    ORIGINS[learner] = replace(ORIGINS.get(head, Origin(None, {})), encoder=encoder)
    return learner


def settings_as(
    head: Callable[P, Learner],
) -> Callable[[Callable[..., Learner]], Callable[Concatenate[nn.Module, P], Learner]]:
    """Shows editors, `help` and configs that a factory's `**settings` are those of this head."""

    def declare(factory: Any) -> Any:
        own, theirs = inspect.signature(factory), inspect.signature(head).parameters
        factory.__signature__ = own.replace(
            parameters=[own.parameters["encoder"], *theirs.values()]
        )
        return factory

    return declare


def with_head(learner: Learner, head: Learner, spec: Spec) -> Learner:
    """Tests a head on any learner's embeddings. The head keeps its initial values throughout."""
    example = jax.ShapeDtypeStruct((1, *spec.input_shape), jnp.float32)
    width = jax.eval_shape(learner.embed, layout_of(learner, spec), example).shape[1:]
    own = head.init(jax.random.key(0), replace(spec, input_shape=width))

    def on_own(function: Any) -> Any:
        return lambda variables, *args, **kw: function(own, *args, **kw)

    fixed = {name: on_own(getattr(head, name)) for name in ("adapt", "predict", "loss")}
    stack = Stack(
        learner.embed, replace(head, **fixed, grow=None), not isinstance(head, SupervisedHead)
    )
    return Learner(
        init=learner.init,
        adapt=stack.adapt,
        predict=stack.predict,
        loss=stack.loss,
        embed=learner.embed,
        transductive=head.transductive,
        check_way=head.check_way,
        grow=(lambda: with_head(learner, grown(head), spec)) if head.grow else None,
    )


def _on_whole_variables(head: Learner) -> Learner:
    """The same head, for variables that keep its own under "head"."""

    def on_part(function: Any) -> Any:
        return lambda variables, *args, **kw: function(_part(variables, "head"), *args, **kw)

    def update(variables: Variables, statistics: Any, step: Array) -> Variables:
        return _with_part(variables, "head", on_part(head.update)(variables, statistics, step))

    return replace(
        head,
        init=lambda key, spec: _with_part({}, "head", head.init(key, spec)),
        adapt=on_part(head.adapt),
        predict=on_part(head.predict),
        loss=on_part(head.loss),
        embed=on_part(head.embed),
        update=update,
        grow=(lambda: _on_whole_variables(grown(head))) if head.grow else None,
    )


def _part(variables: Variables, name: str) -> Variables:
    return {kind: variables[kind][name] for kind in ("params", "state")}


def _with_part(variables: Variables, name: str, part: Variables) -> Variables:
    return variables | {kind: {**variables.get(kind, {}), name: part[kind]} for kind in part}
