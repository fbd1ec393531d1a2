"""Pre-training: an encoder learns the training classes from plain batches, without episodes."""

from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.encoders.calling import encode_batch
from anyway_jax.encoders.features import unit
from anyway_jax.episodes.episode import Episode, as_float
from anyway_jax.errors import InputError, require_at_least, require_choice
from anyway_jax.methods.heads.cosine import cosine_head
from anyway_jax.methods.heads.prototypes import Positive, initial_params
from anyway_jax.methods.learner import Aux, Learner, Spec, Variables
from anyway_jax.methods.metric import metric_learner
from anyway_jax.methods.network import apply_linear, init_linear
from anyway_jax.methods.origins import built_in
from anyway_jax.methods.scoring import ABSENT, cross_entropy, masked_mean
from anyway_jax.methods.semantics import semantic_cross_entropy

LOSSES = ("cosine", "linear", "neighbourhood")

_TURNS = np.array([0, 1, 0, 2, 0, 3])
"""The quarter turns of successive images. Half stay upright, as all do at test time."""


@built_in
def pretraining(
    encoder: nn.Module,
    *,
    loss: str = "cosine",
    scale: float = 10.0,
    learn_scale: bool = True,
    rotation_weight: float = 0.0,
) -> Learner:
    """Trains on a batch as a whole, and predicts as `cosine` does, without its classifier.

    An episode serves as a batch too: its labelled examples and its queries count alike.

    Args:
        encoder: The embedding network.
        loss: A softmax over the training classes, whose logits are "linear" in the features or τ
            times their "cosine" to a learned direction. Or "neighbourhood" (NCA), which needs no
            classifier: each image is a query, and all the others in its batch are its support.
        scale: τ, for "cosine" and "neighbourhood".
        learn_scale: Whether the optimizer trains it.
        rotation_weight: If positive, half of the images are turned by 90, 180 or 270 degrees, and
            a linear layer must tell by how much (Gidaris et al., 2019). This weighs its loss.

    Examples:
        It trains on ten classes, and then tells any others apart by their means:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, make_support, pretraining
        >>> key, learner = jax.random.key(0), pretraining(MLP(hidden=()))
        >>> variables = learner.init(key, Spec(input_shape=(2,), classes=10))
        >>> task = jax.jit(learner.adapt)(variables, key, make_support(np.eye(2), [0, 1]))
        >>> queries = np.array([[0.1, 0.9], [0.8, 0.0]])
        >>> jax.jit(learner.predict)(variables, task, queries).log_probs.argmax(1).tolist()
        [1, 0]
    """
    require_choice("loss", loss, LOSSES)
    require_at_least(0, rotation_weight=rotation_weight)
    tau = Positive("scale", scale, learn_scale and loss != "linear")

    def init(key: PRNGKeyArray, spec: Spec) -> Variables:
        class_key, rotation_key = jax.random.split(key)
        params: dict = initial_params(tau)
        if loss != "neighbourhood":
            if not spec.classes:
                raise InputError("Pre-training needs Spec.classes, the training class count.")
            layer = init_linear(class_key, spec.input_shape[0], spec.classes)
            params["classifier"] = layer if loss == "linear" else {"kernel": layer["kernel"]}
        if rotation_weight:
            params["rotation"] = init_linear(rotation_key, spec.input_shape[0], 4)
        return {"params": params, "state": {}}

    def batch_loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        support, head = episode.support, variables["params"]["head"]
        images = jnp.concatenate([as_float(support.examples), as_float(episode.queries)])
        labels = jnp.concatenate([support.labels, episode.query_labels])
        mask = jnp.concatenate([support.mask, episode.query_mask])
        if rotation_weight:
            images, turns = _turned(images, mask)
        params, running = variables["params"]["encoder"], variables["state"]["encoder"]
        features, moments = encode_batch(encoder, params, running, images, mask, key)

        if loss == "neighbourhood":
            value, accuracy = neighbourhood_loss(features, labels, mask, tau.read(head))
        else:
            if loss == "linear":
                logits = apply_linear(head["classifier"], features)
            else:
                logits = tau.read(head) * unit(features) @ unit(head["classifier"]["kernel"].T).T
            value = semantic_cross_entropy(logits, labels, mask, episode)
            ids = jnp.asarray(episode.class_ids)[labels]
            accuracy = masked_mean(jnp.argmax(logits, 1) == ids, mask & (ids >= 0))
        metrics = {"accuracy": accuracy}
        if rotation_weight:
            guesses = apply_linear(head["rotation"], features)
            metrics["rotation_loss"] = cross_entropy(guesses, turns, mask)
            value += rotation_weight * metrics["rotation_loss"]
        return value, Aux(metrics=metrics, statistics={"encoder": moments, "head": None})

    readout = replace(cosine_head(scale=scale, learn_scale=False), init=init)
    return replace(metric_learner(encoder, readout), loss=batch_loss, takes_batches=True)


def neighbourhood_loss(
    features: Float[Array, "n d"],
    labels: Int[Array, " n"],
    mask: Bool[Array, " n"],
    scale: Array | float,
) -> tuple[Array, Array]:
    """The mean of −ln Σ_{j of i's class} softmax_{j ≠ i}(τ cos(h_i, h_j)), and an accuracy.

    The accuracy is the nearest neighbour's. An image that is alone in its class counts in neither.
    """
    others = mask[None] & ~jnp.eye(len(mask), dtype=bool)
    mates = others & (labels[:, None] == labels[None])
    counted = mask & mates.any(1)
    logits = jnp.where(others, scale * unit(features) @ unit(features).T, ABSENT)
    losses = jax.nn.logsumexp(logits, 1) - jax.nn.logsumexp(jnp.where(mates, logits, ABSENT), 1)
    right = labels[jnp.argmax(logits, 1)] == labels
    return masked_mean(losses, counted), masked_mean(right, counted)


def _turned(images: Array, mask: Bool[Array, " n"]) -> tuple[Array, Int[Array, " n"]]:
    """Turns each image by its place among the real ones, so that padding changes nothing."""
    if images.ndim != 4 or images.shape[1] != images.shape[2]:
        raise InputError(f"The rotation loss needs square images, not {images.shape[1:]}.")
    turns = jnp.asarray(_TURNS)[(jnp.cumsum(mask) - 1) % len(_TURNS)]
    turned = images
    for quarters in (1, 2, 3):
        chosen = (turns == quarters)[:, None, None, None]
        turned = jnp.where(chosen, jnp.rot90(images, quarters, (1, 2)), turned)
    return turned, turns
