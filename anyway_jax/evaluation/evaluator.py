"""Scoring a learner on episodes that the seed alone decides."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from anyway_jax import compiling, parallel
from anyway_jax.compiling import LIGHTLY, compiling_threads
from anyway_jax.episodes.drawing import widened
from anyway_jax.episodes.episode import Episode, as_float, map_examples
from anyway_jax.episodes.pool import ClassIndex, Pool
from anyway_jax.episodes.sampling import rows_of
from anyway_jax.episodes.shape import EpisodeShape, check_shape
from anyway_jax.errors import RunError, require_at_least
from anyway_jax.evaluation.running import Embeddings, TaskRunner
from anyway_jax.methods.learner import Learner, Prediction, Variables, grown, stack_of
from anyway_jax.progress import progress

Measure = Callable[[Prediction, Episode], dict[str, Array]]
"""Reduces one episode's prediction to named arrays, inside the compiled program."""

_EPISODES, _LEARNER = range(2)
_ROWS_PER_BLOCK = 2**20
_VALUES_PER_CALL = 2**19
_DEVICE_SHARE = 0.2  # Of its memory, for a pool. The training pool may be there too.
_IMAGE_QUERIES_AT_ONCE, _EMBEDDED_QUERIES_AT_ONCE = 128, 1024


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Evaluator:
    """A learner with its variables, facing one pool. Make one with `make_evaluator`.

    Attributes:
        learner: What is scored.
        variables: Its variables, on the runner's mesh.
        pool: The examples, on the host.
        embeddings: The pool's features, computed on first use.
        runner: Holds the compiled programs. Share it between evaluators to reuse them.
    """

    learner: Learner
    variables: Variables
    pool: Pool
    embeddings: Embeddings
    runner: TaskRunner

    @functools.cached_property
    def _head_inputs(self) -> Embeddings:
        stack = stack_of(self.learner)
        if stack is None or stack.stem is self.learner.embed:
            return self.embeddings
        return Embeddings(self.runner, stack.stem, self.variables, self.pool.examples)

    def facing(self, pool: Pool) -> "Evaluator":
        """The same learner and variables, on another pool."""
        return evaluator_on(self.runner, self.learner, self.variables, pool)

    def score(
        self,
        shape: EpisodeShape,
        measure: Measure,
        *,
        episodes: int,
        seed: int,
        rearrange: Callable[[Episode], Episode] = lambda rows: rows,
    ) -> dict[str, np.ndarray]:
        """Each episode's measures. `rearrange` may change a stack of episodes' row numbers."""
        self.learner.check_way(shape.way)
        parts = []
        with progress(f"{shape} episodes", episodes) as advance:
            for first, rows in draw_blocks(self.pool.index, shape, episodes, seed):
                rows = self._padded(rearrange(rows), shape)
                parts.append(self.score_rows(rows, measure, seed, first, advance))
        return jax.tree.map(lambda *values: np.concatenate(values), *parts)

    def warm_up(self, shape: EpisodeShape, measure: Measure) -> None:
        """Compiles what `score` will need, by scoring one episode. Faults wait for `score`."""
        [(_, rows)] = draw_blocks(self.pool.index, shape, 1, 0)
        with contextlib.suppress(RunError, compiling.TooLargeError):
            self.score_rows(self._padded(rows, shape), measure, 0, grows=False)

    def _padded(self, rows: Episode, shape: EpisodeShape) -> Episode:
        return widened(rows, self.runner.rooms[shape]) if shape in self.runner.rooms else rows

    def score_rows(
        self,
        rows: Episode,
        measure: Measure,
        seed: int,
        first: int | np.ndarray = 0,
        done: Callable[[int], None] = lambda amount: None,
        grows: bool = True,
    ) -> dict[str, np.ndarray]:
        """Scores a stack of episodes of row numbers. With `grows`, the capacity is made to fit.

        `first` is the number of the first episode, or of each.
        """
        places = first + np.arange(len(rows.mix_ratio)) * np.isscalar(first)
        learner, source = self.learner, np.asarray(self.pool.examples)
        parts = (rows.support.examples, rows.support.unlabelled, rows.queries)
        if self.learner.head is not None:
            learner, source = self.learner.head, self._head_inputs.table(np.concatenate(parts, 1))
        mesh, on_cpu = self.runner.mesh, self.runner.on_cpu
        # On a CPU the host gathers, so that one program serves pools of any size.
        gathers = not on_cpu and source.nbytes < _DEVICE_SHARE * compiling.device_memory(mesh)
        table = parallel.place(source, mesh) if gathers else None

        def tasks(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, Episode]:
            chosen = jax.tree.map(lambda field: field[numbers], rows)
            seeds = np.full(len(numbers), seed, np.uint32)
            episodes = chosen if gathers else map_examples(source.__getitem__, chosen)
            return seeds, places[numbers].astype(np.int32), episodes

        values = sum(part.shape[1] for part in parts) * math.prod(source.shape[1:])
        budget = _VALUES_PER_CALL * (1 if on_cpu else 32)
        while True:
            scores = self.runner.run(
                (learner, measure),
                functools.partial(_score_episode, learner, measure),
                (self.variables, table),
                tasks,
                len(rows.mix_ratio),
                per_device=min(max(budget // values, 1), 16),
                what=f"One {rows.support.way}-way test episode",
                remedy="Lower eval.queries, eval.shots or eval.ways.",
                done=done,
            )
            if scores.pop("broken").any():
                raise RunError(
                    f"The model's {rows.support.way}-way predictions hold NaN, so they have no "
                    "accuracy. If the learner takes inner steps, lower their size or number."
                )
            if not scores.pop("overflow").any() or not grows:
                return scores
            learner, done = _grown(learner), lambda amount: None


def make_evaluator(learner: Learner, variables: Variables, pool: Pool) -> Evaluator:
    """Prepares to score `variables`, which are copied and never changed, on `pool`.

    Examples:
        One evaluator serves any number of tests:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, evaluation, make_pool, protonet_head
        >>> head, labels = protonet_head(), np.arange(40) // 10
        >>> variables = head.init(jax.random.key(0), Spec(input_shape=(4,)))
        >>> pool = make_pool(np.eye(4)[labels], labels)
        >>> evaluator = evaluation.make_evaluator(head, variables, pool)
        >>> for shot in (1, 5):
        ...     row = evaluation.all_classes(evaluator, shot=shot, queries=2, episodes=4, seed=0)
        ...     print(row["shot"], row["accuracy"])
        1 1.0
        5 1.0
    """
    return evaluator_on(TaskRunner(), learner, variables, pool)


def evaluator_on(
    runner: TaskRunner, learner: Learner, variables: Variables, pool: Pool
) -> Evaluator:
    """`make_evaluator`, reusing the programs that `runner` has compiled."""
    variables = parallel.place(parallel.to_host(variables), runner.mesh)
    pool = dataclasses.replace(pool, examples=np.asarray(pool.examples))
    embeddings = Embeddings(runner, learner.embed, variables, pool.examples)
    return Evaluator(
        learner=learner, variables=variables, pool=pool, embeddings=embeddings, runner=runner
    )


def draw_blocks(
    index: ClassIndex, shape: EpisodeShape, episodes: int, seed: int
) -> Iterator[tuple[int, Episode]]:
    """Yields stacks of episodes of row numbers, each with the number of its first episode.

    Episode i depends on the pool, the shape, the seed and i, and on nothing else.
    """
    require_at_least(1, episodes=episodes)
    check_shape(index, shape)
    size = min(max(_ROWS_PER_BLOCK // shape.examples, 1), 1024)
    for first in range(0, episodes, size):
        numbers = np.arange(first, first + size, dtype=np.int32)
        rows = _draw(np.uint32(seed), numbers, index, shape)
        yield first, jax.tree.map(lambda x, n=episodes - first: np.asarray(x)[:n], rows)


def compile_draws(index: ClassIndex, shapes: Iterable[EpisodeShape]) -> None:
    """Compiles what `draw_blocks` needs for these shapes, side by side."""
    with compiling_threads() as threads:
        list(threads.map(lambda shape: next(draw_blocks(index, shape, 1, 0)), shapes))


@functools.partial(jax.jit, static_argnames="shape", compiler_options=LIGHTLY)
def _draw(seed: Array, numbers: Array, index: ClassIndex, shape: EpisodeShape) -> Episode:
    return jax.vmap(lambda number: rows_of(episode_key(seed, number), index, shape))(numbers)


def episode_key(seed: Array, number: Array) -> PRNGKeyArray:
    """The key that draws a test's episode of this number."""
    return _key(seed, _EPISODES, number)


def _key(seed: Array, stream: int, number: Array) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), stream), number)


_grown = functools.lru_cache(maxsize=32)(grown)
"""Remembered, so that the next evaluation finds the larger program compiled."""


def _score_episode(
    learner: Learner,
    measure: Measure,
    shared: tuple[Variables, Array | None],
    task: tuple[Array, Array, Episode],
) -> dict[str, Array]:
    (variables, table), (seed, number, episode) = shared, task
    if table is not None:
        episode = map_examples(table.__getitem__, episode)
    episode = map_examples(as_float, episode)
    adapted = learner.adapt(variables, _key(seed, _LEARNER, number), episode.support)
    if episode.support.least_way and learner.transductive:
        prediction = learner.predict(variables, adapted, episode.queries, episode.query_mask)
    else:
        prediction = predict_in_chunks(learner, variables, adapted, episode.queries)
    if episode.support.least_way:  # A learner of one's own may not expect a class without examples.
        real = jnp.where(episode.class_ids[None] >= 0, prediction.log_probs, -jnp.inf)
        prediction = dataclasses.replace(prediction, log_probs=real)
    broken = jnp.isnan(prediction.log_probs).any(where=episode.query_mask[:, None])
    return {**measure(prediction, episode), "overflow": prediction.overflow, "broken": broken}


def predict_in_chunks(
    learner: Learner, variables: Variables, task: Any, queries: Array
) -> Prediction:
    """`learner.predict`, with an inductive learner's queries in chunks to bound the memory."""
    most = _EMBEDDED_QUERIES_AT_ONCE if queries.ndim == 2 else _IMAGE_QUERIES_AT_ONCE
    if learner.transductive or len(queries) <= most:
        return learner.predict(variables, task, queries)
    count = math.ceil(len(queries) / most)
    rows = np.resize(np.arange(len(queries)), (count, math.ceil(len(queries) / count)))
    chunks = jax.lax.map(lambda chunk: learner.predict(variables, task, queries[chunk]), rows)

    def join(field: Array) -> Array:
        return field.any() if field.ndim == 1 else jax.lax.collapse(field, 0, 2)[: len(queries)]

    return jax.tree.map(join, chunks)
