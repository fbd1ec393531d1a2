"""The key-value memory of Learning to Remember Rare Events (Kaiser et al., 2017)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.clustering import Clusters
from anyway_jax.encoders.calling import blank_padding
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.errors import InputError, require_at_least
from anyway_jax.methods.heads.prototypes import predict_from_clusters
from anyway_jax.methods.learner import Aux, Learner, Prediction, Spec, Variables
from anyway_jax.methods.metric import SupervisedHead, metric_learner
from anyway_jax.methods.origins import built_in
from anyway_jax.methods.scoring import masked_mean
from anyway_jax.records import record

_INVERSE_TEMPERATURE = 40.0
"""Scales cosine similarities into logits. It decides no winner and enters no loss."""

Sequence = tuple[Float[Array, "n features"], Int[Array, " n"], Bool[Array, " n"]]
"""Unit vectors, their labels and their mask, in the order in which they meet the memory."""


@record
class Memory:
    """The paper's (K, V, A).

    Attributes:
        keys: Unit vectors.
        values: Each key's label; -1 in an empty slot.
        ages: The writes since each slot's last. Empty slots are the oldest.
    """

    keys: Float[Array, "slots features"]
    values: Int[Array, " slots"]
    ages: Int[Array, " slots"]


@built_in
def memory_network(encoder: nn.Module, *, slots: int = 8192, margin: float = 0.1) -> Learner:
    """Writes the support into a memory, and gives a query the label of its most similar key.

    Examples arrive in rounds of one per class. One whose nearest key has its label is merged into
    that key, and any other takes the oldest slot. In training the queries are written too, each
    after it has been scored. Every episode starts from an empty memory.

    The loss is max(0, best wrong similarity − best right similarity + α), with the keys held fixed.
    `Prediction.cluster` is the winning key's slot.

    It departs from the authors' code, whose memory is shared by 16 episodes with an update after
    each of their positions, searches the 256 nearest keys and not all, and adds noise of ±8 to the
    slots' ages. At test time it writes no query, so that a k-shot test has k labels for each class.

    Args:
        encoder: The embedding network. The authors' is `PairedConvNet()`.
        slots: The most keys that the memory holds.
        margin: α, by which the best right key should be more similar than the best wrong one.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import MLP, Spec, make_support, memory_network
        >>> key, learner = jax.random.key(0), memory_network(MLP(hidden=()), slots=8)
        >>> variables = learner.init(key, Spec(input_shape=(2,)))
        >>> task = jax.jit(learner.adapt)(variables, key, make_support(np.eye(2), [0, 1]))
        >>> queries = np.array([[0.1, 0.9], [0.8, 0.0]])
        >>> jax.jit(learner.predict)(variables, task, queries).log_probs.argmax(1).tolist()
        [1, 0]
    """
    require_at_least(1, slots=slots)
    require_at_least(0, margin=margin)

    def check_way(way: int) -> None:
        if way > slots:
            raise InputError(
                f"This memory has {slots} slots, too few for {way} ways. Raise the learner's slots."
            )

    def remember(sequence: Sequence) -> tuple[Memory, tuple[Array, ...]]:
        vectors = sequence[0]
        size = min(slots, len(vectors))
        empty = Memory(
            keys=jnp.zeros((size, vectors.shape[1]), vectors.dtype),
            values=jnp.full(size, -1, jnp.int32),
            ages=jnp.zeros(size, jnp.int32),
        )
        return jax.lax.scan(_read_and_write, empty, jax.lax.stop_gradient(sequence))

    def adapt(variables: Variables, key: PRNGKeyArray, support: Support) -> Clusters:
        check_way(support.way)
        memory, _ = remember(_in_rounds(variables, support.examples, support.labels, support.mask))
        return _as_clusters(memory, support.way)

    def loss(variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        support = episode.support
        given = _in_rounds(variables, support.examples, support.labels, support.mask)
        asked = _in_rounds(variables, episode.queries, episode.query_labels, episode.query_mask)
        _, reads = remember(jax.tree.map(lambda *x: jnp.concatenate(x), given, asked))
        gap, contested, right = (read[len(support.mask) :] for read in reads)
        queries, _, mask = asked
        hinge = jax.nn.relu(jnp.sum(queries * gap, axis=-1) + margin)
        metrics = {"accuracy": masked_mean(right, mask)}
        return masked_mean(jnp.where(contested, hinge, 0), mask), Aux(metrics=metrics)

    head = SupervisedHead(init=_init, adapt=adapt, predict=_predict, loss=loss, check_way=check_way)
    return metric_learner(encoder, head)


def _init(key: PRNGKeyArray, spec: Spec) -> Variables:
    projection = nn.initializers.truncated_normal(0.01)(key, 2 * spec.input_shape)
    return {"params": {"projection": projection}, "state": {}}


def _predict(
    variables: Variables, task: Clusters, queries: Array, mask: Array | None = None
) -> Prediction:
    return predict_from_clusters(task, _project(variables, queries, mask), mask)


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.sum(vectors**2, -1, keepdims=True), 1e-12))


def _project(variables: Variables, features: Array, mask: Array | None) -> Array:
    return _unit(blank_padding(features, mask) @ variables["params"]["projection"])


def _in_rounds(variables: Variables, features: Array, labels: Array, mask: Array) -> Sequence:
    """Every class's first example, then every class's second, and so on."""
    labels, mask = jnp.where(mask, labels, -1).astype(jnp.int32), jnp.asarray(mask)
    by_class = jnp.argsort(labels, stable=True)
    turns = jnp.arange(len(labels)) - jnp.searchsorted(labels[by_class], labels[by_class])
    order = by_class[jnp.lexsort((by_class, turns))]
    return _project(variables, features, mask)[order], labels[order], mask[order]


def _read_and_write(
    memory: Memory, example: tuple[Array, Array, Array]
) -> tuple[Memory, tuple[Array, Array, Array]]:
    """One look-up and one write.

    It reports the best wrong key minus the best right one, whether both exist, and whether the
    nearest key was right.
    """
    query, label, real = example
    similarities = jnp.where(memory.values >= 0, memory.keys @ query, -jnp.inf)
    own = memory.values == label
    positives, negatives = (
        jnp.where(own, similarities, -jnp.inf),
        jnp.where(own, -jnp.inf, similarities),
    )
    gap = memory.keys[jnp.argmax(negatives)] - memory.keys[jnp.argmax(positives)]
    contested = jnp.isfinite(positives.max()) & jnp.isfinite(negatives.max())

    nearest = jnp.argmax(similarities)
    right = own[nearest]
    slot = jnp.where(right, nearest, jnp.argmax(memory.ages))
    key = jnp.where(right, _unit(memory.keys[nearest] + query), query)
    slot = jnp.where(real, slot, len(own))  # Padding writes past the end, which is dropped.
    written = Memory(
        keys=memory.keys.at[slot].set(key, mode="drop"),
        values=memory.values.at[slot].set(label, mode="drop"),
        ages=(memory.ages + real).at[slot].set(0, mode="drop"),
    )
    return written, (gap, contested, right)


def _as_clusters(memory: Memory, way: int) -> Clusters:
    """Between unit vectors, −‖q − k‖² / 2σ is q·k / σ up to a constant."""
    used = memory.values >= 0
    ones = jnp.ones(len(used), memory.keys.dtype)
    return Clusters(
        way=way,
        means=memory.keys,
        labels=memory.values,
        variances=ones / _INVERSE_TEMPERATURE,
        counts=ones * used,
        log_weights=0 * ones,
        mask=used,
        assignments=jnp.zeros(0, jnp.int32),
        overflow=jnp.array(False),
    )
