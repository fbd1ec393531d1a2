"""A metric learner: an encoder, followed by a head that works on its embeddings."""

import dataclasses
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.chunks import map_chunks
from anyway_jax.encoders.batch_norm import update_running
from anyway_jax.encoders.calling import blank_padding, encode_batch, encode_each, init_encoder
from anyway_jax.encoders.foreign import as_linen
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.methods.learner import (
    Aux,
    Learner,
    Origin,
    Prediction,
    Spec,
    Task,
    Variables,
    layout_of,
)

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
    skips_unlabelled = isinstance(head, SupervisedHead)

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

    def adapt(variables: Variables, key: PRNGKeyArray, support: Support) -> Task:
        examples = embed(variables, blank_padding(support.examples, support.mask))
        unlabelled = None
        if _reads_unlabelled(support, skips_unlabelled):
            unlabelled = embed(
                variables, blank_padding(support.unlabelled, support.unlabelled_mask)
            )
        return inner.adapt(variables, key, _embedded(support, examples, unlabelled))

    def predict(
        variables: Variables, task: Task, queries: Array, mask: Array | None = None
    ) -> Prediction:
        return inner.predict(variables, task, embed(variables, blank_padding(queries, mask)), mask)

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        dropout_key, head_key = jax.random.split(key)
        embedded, moments = _encode_episode(
            encoder, _part(variables, "encoder"), dropout_key, episode, skips_unlabelled
        )
        value, aux = inner.loss(variables, head_key, embedded)
        return value, replace(aux, statistics={"encoder": moments, "head": aux.statistics})

    def update(variables: Variables, statistics: Any, step: Array) -> Variables:
        variables = inner.update(variables, statistics["head"], step)
        running = update_running(variables["state"]["encoder"], statistics["encoder"])
        return _with_part(variables, "encoder", {"state": running})

    grow = head.grow
    return Learner(
        init=init,
        adapt=adapt,
        predict=predict,
        loss=loss,
        update=update,
        embed=embed,
        transductive=head.transductive,
        check_way=head.check_way,
        grow=None if grow is None else lambda: metric_learner(encoder, grow()),
        head=inner,
        origin=replace(head.origin or Origin(None, {}), encoder=encoder),
    )


def with_head(learner: Learner, head: Learner, spec: Spec) -> Learner:
    """Tests a head on any learner's embeddings. The head keeps its initial values throughout."""
    example = jax.ShapeDtypeStruct((1, *spec.input_shape), jnp.float32)
    width = jax.eval_shape(learner.embed, layout_of(learner, spec), example).shape[1:]
    own = head.init(jax.random.key(0), replace(spec, input_shape=width))

    def on(head: Learner, embed: Callable[[Variables, Array], Array]) -> Learner:
        def embedded(variables: Variables, support: Support) -> Support:
            examples = embed(variables, blank_padding(support.examples, support.mask))
            unlabelled = blank_padding(support.unlabelled, support.unlabelled_mask)
            return _embedded(
                support, examples, embed(variables, unlabelled) if len(unlabelled) else None
            )

        def predict(variables: Variables, task: Task, queries: Array, mask: Any = None) -> Any:
            return head.predict(own, task, embed(variables, blank_padding(queries, mask)), mask)

        def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
            queries = embed(variables, blank_padding(episode.queries, episode.query_mask))
            support = embedded(variables, episode.support)
            return head.loss(own, key, replace(episode, support=support, queries=queries))

        grow = head.grow
        return Learner(
            init=learner.init,
            adapt=lambda variables, key, support: head.adapt(
                own, key, embedded(variables, support)
            ),
            predict=predict,
            loss=loss,
            embed=embed,
            transductive=head.transductive,
            check_way=head.check_way,
            grow=grow and (lambda: on(grow(), embed)),
            head=on(head, lambda variables, features: features) if embed is learner.embed else None,
        )

    return on(head, learner.embed)


def _on_whole_variables(head: Learner) -> Learner:
    """The same head, for variables that keep its own under "head"."""

    def on_part(function: Any) -> Any:
        return lambda variables, *args, **kw: function(_part(variables, "head"), *args, **kw)

    def update(variables: Variables, statistics: Any, step: Array) -> Variables:
        return _with_part(variables, "head", on_part(head.update)(variables, statistics, step))

    grow = head.grow
    return replace(
        head,
        init=lambda key, spec: _with_part({}, "head", head.init(key, spec)),
        adapt=on_part(head.adapt),
        predict=on_part(head.predict),
        loss=on_part(head.loss),
        embed=on_part(head.embed),
        update=update,
        grow=None if grow is None else lambda: _on_whole_variables(grow()),
        head=None,
    )


def _part(variables: Variables, name: str) -> Variables:
    return {kind: variables[kind][name] for kind in ("params", "state")}


def _with_part(variables: Variables, name: str, part: Variables) -> Variables:
    return variables | {kind: {**variables.get(kind, {}), name: part[kind]} for kind in part}


def _reads_unlabelled(support: Support, skips_unlabelled: bool) -> bool:
    return len(support.unlabelled) > 0 and not skips_unlabelled


def _embedded(support: Support, examples: Array, unlabelled: Array | None) -> Support:
    if unlabelled is None:
        support, unlabelled = replace(support, unlabelled_mask=jnp.zeros(0, bool)), examples[:0]
    return replace(support, examples=examples, unlabelled=unlabelled)


def _encode_episode(
    encoder: nn.Module,
    variables: Variables,
    key: PRNGKeyArray,
    episode: Episode,
    skips_unlabelled: bool,
) -> tuple[Episode, Any]:
    """The episode in embeddings, and the batch-norm moments summed over its passes."""
    support = episode.support
    batches = [(support.examples, support.mask), (episode.queries, episode.query_mask)]
    if _reads_unlabelled(support, skips_unlabelled):
        batches.append((support.unlabelled, support.unlabelled_mask))
    passes = [
        encode_batch(
            encoder, variables["params"], variables["state"], *batch, jax.random.fold_in(key, index)
        )
        for index, batch in enumerate(batches)
    ]
    (examples, queries, *rest), moments = zip(*passes, strict=True)
    support = _embedded(support, examples, rest[0] if rest else None)
    summed = jax.tree.map(lambda *terms: sum(terms), *moments)
    return replace(episode, support=support, queries=queries), summed
