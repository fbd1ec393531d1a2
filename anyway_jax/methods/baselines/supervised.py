"""Ordinary supervised training: one softmax over all the training classes."""

from dataclasses import replace

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.encoders.calling import blank_padding
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.errors import InputError, require_choice
from anyway_jax.methods.heads.protonet import protonet_head
from anyway_jax.methods.learner import Aux, Learner, Prediction, Spec, Variables
from anyway_jax.methods.metric import metric_learner
from anyway_jax.methods.network import Linear, apply_linear, init_linear
from anyway_jax.methods.origins import built_in
from anyway_jax.methods.scoring import accuracy, from_logits
from anyway_jax.methods.semantics import semantic_cross_entropy


@built_in
def supervised(encoder: nn.Module, *, readout: str = "prototypes") -> Learner:
    """Trains a linear classifier of the training classes on top of the encoder.

    An episode is only a batch: its labelled examples and its queries are classified alike, against
    `Episode.class_ids`. The logged accuracy is that among all `Spec.classes` classes.

    Args:
        encoder: The embedding network.
        readout: How to predict. "prototypes" discards the classifier and picks the nearest class
            mean of the support. "classifier" ignores the support's examples, and takes label i to
            be training class i, as the many_shot protocol arranges.

    Examples:
        It trains on ten classes, and then tells any others apart by their means:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, make_support, supervised
        >>> key, learner = jax.random.key(0), supervised(MLP(hidden=()))
        >>> variables = learner.init(key, Spec(input_shape=(2,), classes=10))
        >>> task = jax.jit(learner.adapt)(variables, key, make_support(np.eye(2), [0, 1]))
        >>> queries = np.array([[0.1, 0.9], [0.8, 0.0]])
        >>> jax.jit(learner.predict)(variables, task, queries).log_probs.argmax(1).tolist()
        [1, 0]
    """
    require_choice("readout", readout, ("prototypes", "classifier"))
    head = replace(protonet_head(), init=_init, loss=_loss)
    if readout == "classifier":
        head = replace(head, adapt=_whole_classifier, predict=_classify)
    return metric_learner(encoder, head)


def _init(key: PRNGKeyArray, spec: Spec) -> Variables:
    if not spec.classes:
        raise InputError("Supervised training needs Spec.classes, the training class count.")
    return {"params": init_linear(key, spec.input_shape[0], spec.classes), "state": {}}


def _loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
    support = episode.support
    labels = jnp.concatenate([support.labels, episode.query_labels])
    mask = jnp.concatenate([support.mask, episode.query_mask])
    features = blank_padding(jnp.concatenate([support.examples, episode.queries]), mask)
    logits = apply_linear(variables["params"], features)
    ids = jnp.where(episode.mix_ratio >= 0.5, episode.class_ids, episode.partner_ids)[labels]
    metrics = {"accuracy": accuracy(from_logits(logits), ids, mask & (ids >= 0))}
    return semantic_cross_entropy(logits, labels, mask, episode), Aux(metrics=metrics)


def _whole_classifier(variables: Variables, key: PRNGKeyArray, support: Support) -> Linear:
    classes = len(variables["params"]["bias"])
    if support.way != classes:
        raise InputError(
            f"readout=classifier knows only its {classes} training classes, all at once, but this "
            f"task has {support.way}. Use eval.protocols=many_shot, or readout=prototypes."
        )
    return variables["params"]


def _classify(
    variables: Variables, task: Linear, queries: Array, mask: Array | None = None
) -> Prediction:
    return from_logits(apply_linear(task, blank_padding(queries, mask)))
