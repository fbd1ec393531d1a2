"""The interface that every method implements, and all that the trainer and evaluator know."""

import dataclasses
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.encoders.calling import blank_padding
from anyway_jax.episodes.episode import Episode, Support, parts_of, with_parts
from anyway_jax.errors import RunError
from anyway_jax.records import record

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


def _keep_state(variables: Variables, statistics: Any, step: Array) -> Variables:
    return variables


def _inputs_as_features(variables: Variables, examples: Array) -> Array:
    return examples.reshape(len(examples), -1)


def _accept_any_way(way: int) -> None:
    pass


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Learner:
    """A few-shot method, as a bundle of pure functions. Each is written for one episode.

    A *head* is a learner whose examples are embeddings.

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
            where nothing can overflow. If you replace another function, replace this one too.
        takes_batches: Whether `loss` can learn from a plain batch, which has queries of all the
            training classes and no support.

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
    takes_batches: bool = False

    @property
    def head(self) -> "Learner | None":
        """If the learner embeds and then asks a head: that head, for this learner's variables."""
        stack = stack_of(self)
        return stack.head if stack else None


@dataclasses.dataclass(frozen=True, eq=False)
class Stack:
    """A stem that turns each example into a head's input on its own, and then that head.

    Its methods serve as a learner's functions. A test then passes each image through the stem once.
    """

    stem: Callable[[Variables, Array], Array]
    head: Learner
    reads_unlabelled: bool = True

    def adapt(self, variables: Variables, key: PRNGKeyArray, support: Support) -> Task:
        return self.head.adapt(variables, key, self._through(variables, support))

    def predict(
        self, variables: Variables, task: Task, queries: Array, mask: Array | None = None
    ) -> Prediction:
        inputs = self.stem(variables, blank_padding(queries, mask))
        return self.head.predict(variables, task, inputs, mask)

    def loss(self, variables: Variables, key: PRNGKeyArray, episode: Episode) -> tuple[Array, Aux]:
        support = self._through(variables, episode.support)
        queries = self.stem(variables, blank_padding(episode.queries, episode.query_mask))
        return self.head.loss(variables, key, replace(episode, support=support, queries=queries))

    def _through(self, variables: Variables, support: Support) -> Support:
        parts = parts_of(support, self.reads_unlabelled)
        return with_parts(support, *(self.stem(variables, blank_padding(*part)) for part in parts))


def stack_of(learner: Learner) -> Stack | None:
    """The stack whose `adapt` and `predict` the learner has, if it has both of one."""
    owner = getattr(learner.adapt, "__self__", None)
    return owner if isinstance(owner, Stack) and learner.predict == owner.predict else None


def grown(learner: Learner) -> Learner:
    """`learner.grow()`, unless that would undo a `dataclasses.replace` of its other functions."""

    def code(one: Learner) -> list[Any]:
        functions = one.adapt, one.predict, one.loss, one.update, one.embed
        return [getattr(function, "__code__", type(function)) for function in functions]

    larger = learner.grow() if learner.grow else None
    if larger is None or code(larger) != code(learner):
        raise RunError(
            "The learner reports an overflow, but has no `grow` to enlarge it. Raise its capacity, "
            "or give it a `grow` that keeps the functions that you replaced."
        )
    return larger


def layout_of(learner: Learner, spec: Spec) -> Variables:
    """The shapes and types of the learner's variables, without making them."""
    return jax.eval_shape(lambda: learner.init(jax.random.key(0), spec))
