"""The interface that every method implements, and all that the trainer and evaluator know."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

import flax.linen as nn
import jax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.encoders.foreign import as_linen
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.records import record

P = ParamSpec("P")

Variables = dict[str, Any]
"""`{"params": ..., "state": ...}`: what the optimizer trains, and what `update` maintains."""

Task = Any
"""A pytree that holds what a learner made of one support set."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """What a learner must know of the training data to make its variables.

    Attributes:
        input_shape: The shape of one example, such as `(28, 28, 1)`.
        classes: The number of training classes, for methods that keep something per class.

    Examples:
        >>> import jax
        >>> from anyway_jax import MLP, Spec, protonet
        >>> variables = protonet(MLP(hidden=())).init(jax.random.key(0), Spec(input_shape=(2,)))
        >>> sorted(variables), sorted(variables["params"])
        (['params', 'state'], ['encoder', 'head'])
    """

    input_shape: tuple[int, ...]
    classes: int = 0


@record
class Prediction:
    """A learner's answer for a batch of queries.

    Attributes:
        log_probs: Log-probabilities of the support's classes; each row's probabilities sum to 1.
        unknown: The probability that the query is of none of those classes.
        rejected: Whether something other than a labelled class wins the query, such as an
            unlabelled cluster. A rejected query counts as an error in `accuracy`.
        cluster: The winning cluster. Without clusters, it is the winning class.
        overflow: Whether a fixed capacity was too small. Then ask `learner.grow()` again.

    Examples:
        What a `predict` of your own returns, if it has logits and never rejects a query:

        >>> import jax
        >>> import jax.numpy as jnp
        >>> from anyway_jax import Prediction
        >>> logits = jnp.array([[2.0, 0.0], [0.0, 1.0]])
        >>> prediction = Prediction(
        ...     log_probs=jax.nn.log_softmax(logits),
        ...     unknown=jnp.zeros(2),
        ...     rejected=jnp.zeros(2, bool),
        ...     cluster=logits.argmax(1),
        ...     overflow=jnp.array(False),
        ... )
        >>> prediction.cluster.tolist()
        [0, 1]
    """

    log_probs: Float[Array, "queries way"]
    unknown: Float[Array, " queries"]
    rejected: Bool[Array, " queries"]
    cluster: Int[Array, " queries"]
    overflow: Bool[Array, ""]


@record
class Aux:
    """What a loss reports beside its value.

    Attributes:
        metrics: Scalars to log, averaged over tasks. "accuracy" is always among them. A positive
            "overflow" says that a fixed capacity was too small. With "support_loss_before" and
            "support_loss_after", training warns of an inner loop that overshoots.
        statistics: A pytree that is summed over tasks and devices and handed to `update`. Its
            structure and shapes do not depend on the way or the shot.

    Examples:
        A loss that logs one more number:

        >>> import jax
        >>> from anyway_jax import Aux, Spec, make_episode, make_support, protonet_head
        >>> key, head = jax.random.key(0), protonet_head()
        >>> def loss(variables, key, episode):
        ...     value, aux = head.loss(variables, key, episode)
        ...     metrics = aux.metrics | {"largest": episode.queries.max()}
        ...     return value, Aux(metrics=metrics, statistics=aux.statistics)
        >>> episode = make_episode(make_support([[0.0], [9.0]], [0, 1]), [[1.0], [8.0]], [0, 1])
        >>> _, aux = jax.jit(loss)(head.init(key, Spec(input_shape=(1,))), key, episode)
        >>> float(aux.metrics["accuracy"]), float(aux.metrics["largest"])
        (1.0, 8.0)
    """

    metrics: dict[str, Float[Array, ""]]
    statistics: Any = None


@dataclasses.dataclass(frozen=True)
class Origin:
    """The call that made a learner, from which a run folder can make it again."""

    factory: Callable[..., "Learner"] | None
    settings: Mapping[str, Any]
    encoder: nn.Module | None = None


def _keep_state(variables: Variables, statistics: Any, step: Array) -> Variables:
    return variables


def _inputs_as_features(variables: Variables, examples: Array) -> Array:
    return examples.reshape(len(examples), -1)


def _accept_any_way(way: int) -> None:
    pass


_STANDS_FOR = {
    "head": {"adapt", "predict", "embed"},
    "grow": {"adapt", "predict", "embed", "loss", "update"},
    "padded": {"adapt", "predict", "loss"},
    "origin": {"init", "adapt", "predict", "embed", "loss", "update", "transductive"},
}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Learner:
    """A few-shot method, as a bundle of pure functions. Each is written for one episode.

    A *head* is a learner whose examples are embeddings.

    `head`, `grow`, `padded` and `origin` stand for the other functions as they were. So
    `dataclasses.replace` drops each of them that is left as it was while a function that it
    stands for changes.

    Attributes:
        init: `(key, spec) -> variables`.
        adapt: `(variables, key, support) -> task`. It never sees a query.
        predict: `(variables, task, queries, mask=None) -> Prediction`. The mask keeps padding
            out of a transductive learner's statistics.
        loss: `(variables, key, episode) -> (loss, Aux)`, differentiable in `variables["params"]`.
        update: `(variables, statistics, step) -> variables` advances `variables["state"]`, once
            per optimizer update. `step` counts the updates before this one.
        embed: `(variables, examples) -> features`, each row independent of the others.
        transductive: Whether queries influence each other's predictions.
        check_way: Raises `InputError` for a number of classes that the learner cannot take.
        grow: Returns the same learner with twice the capacity, for the same variables; None
            where nothing can overflow.
        head: For a learner that is `embed` followed by a head, that head, which takes this
            learner's variables. Evaluation then embeds each image once.
        stem: `(variables, examples) -> inputs of the head`, where that is not `embed`.
        takes_batches: Whether `loss` can learn from a plain batch, which has queries of all the
            training classes and no support.
        padded: `ways -> learner`, the same method for episodes whose last classes are padding,
            without a real example. The number of real ones is among `ways`. With it, one program
            serves many ways. A head needs none: it gives such a class no probability.
        origin: How the library made it, so that `train` and `save` can write its config.

    Examples:
        A ProtoNet head that rejects a query unless it is 90% sure:

        >>> from dataclasses import replace
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, make_support, protonet_head
        >>> key, head = jax.random.key(0), protonet_head()
        >>> def predict(variables, task, queries, mask=None):
        ...     found = head.predict(variables, task, queries, mask)
        ...     return replace(found, rejected=found.log_probs.max(1) < np.log(0.9))
        >>> cautious = replace(head, predict=predict)
        >>> variables = cautious.init(key, Spec(input_shape=(1,)))
        >>> task = jax.jit(cautious.adapt)(variables, key, make_support([[0.0], [8.0]], [0, 1]))
        >>> jax.jit(cautious.predict)(variables, task, np.array([[1.0], [4.0]])).rejected.tolist()
        [False, True]
    """

    init: Callable[[PRNGKeyArray, Spec], Variables]
    adapt: Callable[[Variables, PRNGKeyArray, Support], Task]
    predict: Callable[..., Prediction]
    loss: Callable[[Variables, PRNGKeyArray, Episode], tuple[Array, Aux]]
    update: Callable[[Variables, Any, Array], Variables] = _keep_state
    embed: Callable[[Variables, Array], Array] = _inputs_as_features
    transductive: bool = False
    check_way: Callable[[int], None] = _accept_any_way
    grow: Callable[[], "Learner"] | None = None
    head: "Learner | None" = None
    stem: Callable[[Variables, Array], Array] | None = None
    takes_batches: bool = False
    padded: Callable[[tuple[int, ...]], "Learner"] | None = None
    origin: Origin | None = dataclasses.field(default=None, repr=False)
    _as_made: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        changed = {name for name, old in self._as_made.items() if getattr(self, name) is not old}
        for name, functions in _STANDS_FOR.items():
            if changed & functions and name not in changed:
                object.__setattr__(self, name, None)
        names = set(_STANDS_FOR).union(*_STANDS_FOR.values())
        object.__setattr__(self, "_as_made", {name: getattr(self, name) for name in names})


def for_ways(learner: Learner, ways: tuple[int, ...]) -> Learner:
    """The learner for episodes of any of these numbers of real classes, if there are any."""
    return learner.padded(ways) if ways and learner.padded else learner


def layout_of(learner: Learner, spec: Spec) -> Variables:
    """The shapes and types of the learner's variables, without making them."""
    return jax.eval_shape(lambda: learner.init(jax.random.key(0), spec))


def built_in(factory: Callable[P, Learner]) -> Callable[P, Learner]:
    """Lets a factory take any Flax module as its encoder, and gives its learners an `origin`."""

    @functools.wraps(factory)
    def make(*arguments: P.args, **options: P.kwargs) -> Learner:
        given: Any = inspect.signature(factory).bind(*arguments, **options).arguments
        encoders: Any = [as_linen(given.pop("encoder"))] if "encoder" in given else []
        origin = Origin(make, given, *encoders)
        return dataclasses.replace(factory(*encoders, **given), origin=origin)

    return make
