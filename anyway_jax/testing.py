"""The contract that every learner must keep, as checks that its author can run."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from anyway_jax.episodes.building import make_episode, make_support
from anyway_jax.episodes.episode import Episode, map_examples
from anyway_jax.methods.learner import Learner, Prediction, Spec, Variables, stack_of

__all__ = ["check_learner"]

_CLASSES, _WAY, _PADDING = 7, 3, 2
_LABELS, _QUERY_LABELS, _UNLABELLED = (0, 1, 2, 0, 0, 2), (2, 0, 1, 1, 0), 4


def check_learner(
    learner: Learner, *, input_shape: tuple[int, ...] = (16, 16, 1), tolerance: float = 1e-3
) -> None:
    """Raises `AssertionError`, naming the broken promise, unless the learner keeps all of these.

    - Its functions work under `jit`, `vmap` and `grad`, on unequal shots and unlabelled examples.
    - Predictions are distributions, and permuting the queries permutes them.
    - Unless it says that it is transductive, a query scores the same among other queries.
    - Padding changes no prediction, loss, statistic or gradient, even if it holds NaN.
    - Gradients are finite for blank images, a query equal to an example, and a single class.
    - Statistics have one layout at every way and shot, and add up: the sum over two copies of a
      task gives the state that one gives, unless the state counts. `update` changes only the state.
    - Its `head`, if it has one, gives the same predictions from embeddings.

    Args:
        learner: Use a tiny encoder without dropout: the time goes into compiling.
        input_shape: The shape of one example.
        tolerance: The absolute and relative difference that counts as rounding.

    Examples:
        This head scores a class by its examples' inner products, and forgets `support.mask`:

        >>> import jax
        >>> from anyway_jax import make_head, testing
        >>> def logits(params, support, queries):
        ...     members = jax.nn.one_hot(support.labels, support.way)
        ...     return jax.nn.sigmoid(queries @ support.examples.T) @ members
        >>> testing.check_learner(make_head(logits), input_shape=(2,))
        Traceback (most recent call last):
        AssertionError: The learner breaks its contract: padding must not change predictions.
    """
    checks = _Checks(learner, input_shape, tolerance)
    checks.predictions()
    checks.queries()
    checks.padding()
    checks.gradients()
    checks.state()
    checks.head()


class _Checks:
    def __init__(self, learner: Learner, input_shape: tuple[int, ...], tolerance: float) -> None:
        self.learner, self.shape, self.tolerance = learner, input_shape, tolerance
        self.key = jax.random.key(0)
        spec = Spec(input_shape=input_shape, classes=_CLASSES)
        self.variables = jax.jit(lambda key: learner.init(key, spec))(self.key)
        _require(
            set(self.variables) == {"params", "state"}, 'init must return "params" and "state"'
        )
        self.plain = _episode(input_shape, _LABELS, _QUERY_LABELS)
        self.forward = functools.partial(jax.jit(self._forward), self.variables)
        self.prediction, self.loss, self.aux = self.forward(self.plain)

    def _forward(self, variables: Variables, episode: Episode) -> tuple[Prediction, Any, Any]:
        task = self.learner.adapt(variables, self.key, episode.support)
        prediction = self.learner.predict(variables, task, episode.queries, episode.query_mask)
        return prediction, *self.learner.loss(variables, self.key, episode)

    def _backward(self, variables: Variables, episode: Episode) -> tuple[Any, Any]:
        def loss(params: Any) -> tuple[Any, Any]:
            prediction, value, aux = self._forward({**variables, "params": params}, episode)
            return value, (prediction, value, aux)

        return jax.grad(loss, has_aux=True)(variables["params"])

    @functools.cached_property
    def batch(self) -> list[tuple[Any, Any]]:
        """Gradients and outputs of four padded episodes, from one vmapped program."""
        examples = np.asarray(self.plain.support.examples)
        variants = [
            _padded(self.plain, 0.0),
            _padded(self.plain, np.nan),
            _padded(map_examples(np.zeros_like, self.plain), 0.0),
            _padded(_asking(self.plain, examples[: len(_QUERY_LABELS)]), 0.0),
        ]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *variants)
        found = jax.jit(jax.vmap(self._backward, in_axes=(None, 0)))(self.variables, stacked)
        return [_rows(found, row) for row in range(len(variants))]

    def predictions(self) -> None:
        found, count = self.prediction, len(_QUERY_LABELS)
        _require(found.log_probs.shape == (count, _WAY), "log_probs must be [queries, way]")
        for name in ("unknown", "rejected", "cluster"):
            _require(getattr(found, name).shape == (count,), f"{name} must be [queries]")
        self.same(np.exp(found.log_probs).sum(-1), np.ones(count), "probabilities must sum to 1")
        unknown = np.asarray(found.unknown)
        _require(
            np.all((unknown >= 0) & (unknown <= 1 + self.tolerance)), "unknown must lie in [0, 1]"
        )
        _require(np.ndim(self.loss) == 0, "the loss must be a scalar")
        _require("accuracy" in self.aux.metrics, 'the metrics must include "accuracy"')

    def queries(self) -> None:
        queries, scores = np.asarray(self.plain.queries), np.asarray(self.prediction.log_probs)
        order = np.roll(np.arange(len(queries)), 2)
        permuted = self.forward(_asking(self.plain, queries[order]))[0]
        self.same(
            permuted.log_probs, scores[order], "permuting queries must permute the predictions"
        )
        if not self.learner.transductive:
            strangers = np.concatenate([queries[:1], 3 * queries[1:] ** 2])
            among = self.forward(_asking(self.plain, strangers))[0]
            self.same(
                np.asarray(among.log_probs)[0],
                scores[0],
                "queries must not influence each other, unless the learner is marked transductive",
            )

    def padding(self) -> None:
        for _, (prediction, loss, aux) in self.batch[:2]:
            real = prediction.log_probs[_PADDING:]
            self.same(real, self.prediction.log_probs, "padding must not change predictions")
            self.same(loss, self.loss, "padding must not change the loss")
            self.same(aux, self.aux, "padding must not change metrics or statistics")
        self.same(self.batch[1][0], self.batch[0][0], "padding must not change gradients")

    def gradients(self) -> None:
        slopes = jax.tree.leaves(self.batch[0][0])
        _require(any(np.any(leaf != 0) for leaf in slopes), "some gradient must reach the params")
        single = _episode(self.shape, (0, 0), (0, 0, 0))
        cases = {
            "random images": self.batch[0],
            "blank images": self.batch[2],
            "a query equal to an example": self.batch[3],
            "a single class": jax.jit(self._backward)(self.variables, single),
        }
        for case, (gradients, (_, loss, _)) in cases.items():
            finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((gradients, loss)))
            _require(finite, f"the loss and gradients must be finite for {case}")
        other = cases["a single class"][1][2]
        _require(
            _layout(other) == _layout(self.aux), "Aux must have one layout at any way and shot"
        )

    def state(self) -> None:
        update = functools.partial(jax.jit(self.learner.update), self.variables)
        once, twice = (
            jax.tree.map(lambda x, n=n: np.asarray(x) * n, self.aux.statistics) for n in (1, 2)
        )
        updated = update(twice, np.int32(0))
        _require(
            _layout(updated) == _layout(self.variables), "update must keep the variables' layout"
        )
        self.same(updated["params"], self.variables["params"], "update must leave the params alone")
        finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(updated))
        _require(finite, "update must keep the state finite")
        pairs = zip(*map(jax.tree.leaves, (updated, update(once, np.int32(0)))), strict=True)
        gaps = [np.asarray(a - b) for a, b in pairs if not self.close(a, b)]
        _require(
            not gaps or any(np.array_equal(gap, gap.round()) for gap in gaps),
            "statistics must add up: they are summed over tasks, so report sums with their counts, "
            "and divide in update",
        )

    def head(self) -> None:
        stack = stack_of(self.learner)
        if stack is None:
            return

        def through_head(variables: Variables, episode: Episode) -> Any:
            embedded = map_examples(functools.partial(stack.stem, variables), episode)
            task = stack.head.adapt(variables, self.key, embedded.support)
            return stack.head.predict(variables, task, embedded.queries).log_probs

        found = jax.jit(through_head)(self.variables, self.plain)
        self.same(found, self.prediction.log_probs, "the head must predict as the learner does")

    def same(self, found: Any, expected: Any, promise: str) -> None:
        for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            _require(self.close(ours, theirs), promise)

    def close(self, found: Any, expected: Any) -> bool:
        return np.allclose(found, expected, rtol=self.tolerance, atol=self.tolerance)


def _require(holds: Any, promise: str) -> None:
    if not holds:
        raise AssertionError(f"The learner breaks its contract: {promise}.")


def _layout(tree: Any) -> Any:
    return jax.tree.structure(tree), [
        (jnp.shape(x), jnp.result_type(x)) for x in jax.tree.leaves(tree)
    ]


def _rows(tree: Any, row: int) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[row], tree)


def _episode(
    shape: tuple[int, ...], labels: tuple[int, ...], query_labels: tuple[int, ...]
) -> Episode:
    random = np.random.default_rng(0)

    def images(count: int) -> np.ndarray:
        return random.random((count, *shape), np.float32)

    support = make_support(images(len(labels)), labels, unlabelled=images(_UNLABELLED))
    class_ids = _CLASSES - 1 - 2 * np.arange(support.way)
    return make_episode(support, images(len(query_labels)), query_labels, class_ids=class_ids)


def _asking(episode: Episode, queries: Any) -> Episode:
    return dataclasses.replace(episode, queries=queries)


def _padded(episode: Episode, filling: float) -> Episode:
    """Puts padding in front, where code that assumes that real rows come first trips over it."""

    def pad(field: Any) -> Any:
        field = np.asarray(field)
        value = filling if field.ndim > 1 else 0
        return np.concatenate([np.full((_PADDING, *field.shape[1:]), value, field.dtype), field])

    return dataclasses.replace(
        episode,
        support=jax.tree.map(pad, episode.support),
        **{name: pad(getattr(episode, name)) for name in ("queries", "query_labels", "query_mask")},
    )
