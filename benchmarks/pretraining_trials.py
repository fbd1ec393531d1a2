"""Ways to pre-train that the package lacks. pretraining_recipes.py compares them with its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from anyway_jax import Aux, Episode, Learner, Spec, make_head, pretraining
from anyway_jax.encoders.calling import encode_batch
from anyway_jax.encoders.features import unit
from anyway_jax.episodes.episode import as_float
from anyway_jax.methods.heads.prototypes import Positive
from anyway_jax.methods.learner import Variables
from anyway_jax.methods.scoring import masked_mean
from anyway_jax.methods.semantics import semantic_cross_entropy

WINDOWS = 4
"""So many has the pooling "windows"."""
_SCALE, _SOFTENING, _DECAY = 10.0, 4.0, 0.995
_SETTLING = 40
"""The updates that batch norm's statistics take to follow new weights."""

Similarity = Callable[[Float[Array, "n d"], Float[Array, "classes d"]], Float[Array, "n classes"]]


def cosine(rows: Array, classes: Array) -> Array:
    return unit(rows) @ unit(classes).T


def best_windows(rows: Array, classes: Array) -> Array:
    """The mean, over an image's windows, of the cosine to the class's most similar window."""
    own, theirs = (unit(x.reshape(len(x), WINDOWS, -1)) for x in (rows, classes))
    return jnp.einsum("nwd,cvd->ncwv", own, theirs).max(3).mean(2)


def matched_head() -> Learner:
    """`best_windows`, against class means."""

    def logits(params: Any, support: Any, queries: Array) -> Array:
        members = jax.nn.one_hot(support.labels, support.way) * support.mask[:, None]
        return _SCALE * best_windows(queries, members.T @ support.examples)

    return make_head(logits)


def with_one_centre(variables: Variables) -> Variables:
    """Gives all windows the same centre, so that those in different places can be compared."""
    copy = jax.tree.map(np.array, variables)
    centres = copy["state"]["encoder"]["centre_of_unit_windows"]["mean"].reshape(WINDOWS, -1)
    centres[:] = centres.mean(0)
    return copy


def classifier(encoder: nn.Module, similarity: Similarity, teaching: float = 0.0) -> Learner:
    """`pretraining`, with any similarity.

    `teaching` weighs self-distillation: the average of the recent weights sees the mirror image,
    and its softened answer is a second target. So it needs no earlier run.
    """
    learner, scale = pretraining(encoder, scale=_SCALE), Positive("scale", _SCALE, True)

    def logits_of(params: Any, features: Array) -> Array:
        head = params["head"]
        return scale.read(head) * similarity(features, head["classifier"]["kernel"].T)

    def loss(variables: Variables, key: Array, episode: Episode) -> tuple[Array, Aux]:
        params, state = variables["params"], variables["state"]
        images, labels, mask = as_float(episode.queries), episode.query_labels, episode.query_mask
        features, moments = encode_batch(encoder, params["encoder"], state["encoder"], images, mask)
        logits = logits_of(params, features)
        value = semantic_cross_entropy(logits, labels, mask, episode)
        if teaching:
            teacher, mirrored = state["average"], images[:, :, ::-1]
            seen, _ = encode_batch(encoder, teacher["encoder"], state["encoder"], mirrored, mask)
            target = jax.nn.softmax(logits_of(teacher, seen) / _SOFTENING)
            apart = optax.kl_divergence(jax.nn.log_softmax(logits / _SOFTENING), target)
            value += teaching * _SOFTENING**2 * masked_mean(apart, mask)
        right = logits.argmax(1) == jnp.asarray(episode.class_ids)[labels]
        statistics = {"encoder": moments, "head": None}
        return value, Aux(metrics={"accuracy": masked_mean(right, mask)}, statistics=statistics)

    return replace(averaged(learner) if teaching else learner, loss=loss)


def averaged(learner: Learner, steps: int | None = None) -> Learner:
    """Keeps a moving average of the weights. Given the run's `steps`, the run ends on it."""

    def init(key: Array, spec: Spec) -> Variables:
        variables = learner.init(key, spec)
        return variables | {"state": variables["state"] | {"average": variables["params"]}}

    def update(variables: Variables, statistics: Any, step: Array) -> Variables:
        params, state = variables["params"], learner.update(variables, statistics, step)["state"]
        ending = False if steps is None else step >= steps - _SETTLING
        share = jnp.where(ending, 0, jnp.maximum(1 - _DECAY, 9 / (10 + step)))
        average = optax.incremental_update(params, state["average"], share)
        params = optax.tree.where(ending, average, params)
        return {"params": params, "state": state | {"average": average}}

    return replace(learner, init=init, update=update)


def whitening_first(learner: Learner, images: np.ndarray) -> Learner:
    """Starts the first filters as the main axes of 3×3 patches, with both signs for the ReLU.

    Batch norm then gives each the same variance. `train.freeze` keeps them so. With 32 filters,
    16 of the 27 axes remain, and the zero-padded border is not whitened.
    """
    patches = np.lib.stride_tricks.sliding_window_view(images, (3, 3, images.shape[3]), (1, 2, 3))
    variances, axes = np.linalg.eigh(np.cov(patches.reshape(-1, 9 * images.shape[3]).T))
    filters = (axes / np.sqrt(variances + 5e-4))[:, ::-1]

    def init(key: Array, spec: Spec) -> Variables:
        variables = learner.init(key, spec)
        first = variables["params"]["encoder"]["conv_0"]
        signed = np.stack([filters, -filters], 2).reshape(len(filters), -1)
        shape = first["kernel"].shape
        first["kernel"] = jnp.float32(signed[:, : shape[3]].reshape(shape))
        return variables

    return replace(learner, init=init)


def muon(rate: optax.Schedule, weight_decay: float) -> optax.GradientTransformation:
    """Muon for the filters, scaled to steps of the size of Adam's, which trains the rest."""
    filters = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
    return optax.contrib.muon(
        rate,
        weight_decay=weight_decay,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=lambda params: jax.tree.map(
            lambda leaf: filters if leaf.ndim == 4 else None, params
        ),
    )
