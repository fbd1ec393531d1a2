"""Which episodes a step trains on. They follow from the seed and the step alone."""

import dataclasses
import functools
import itertools
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray

from anyway_jax import parallel
from anyway_jax.compiling import LIGHTLY
from anyway_jax.episodes.drawing import widened
from anyway_jax.episodes.episode import Episode, map_examples
from anyway_jax.episodes.pool import ClassIndex, Pool
from anyway_jax.episodes.sampling import Augmenting, Draft
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.episodes.sources import EpisodeSource
from anyway_jax.errors import require_at_least
from anyway_jax.training.state import SHAPES, TASKS, stream_key

_AHEAD = 4


class Kind(NamedTuple):
    """The episodes that one compiled program trains on."""

    shape: EpisodeShape
    augmenting: Augmenting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curriculum:
    """A source of episodes, and what is done to their images.

    Attributes:
        source: Chooses each update's shape, and draws its episodes.
        meta_batch: Episodes per update.
        augmenting: The changes to their images.
        stages: How training begins: for each stage in turn, its number of updates and what takes
            the place of `augmenting`, such as a crop to fewer pixels.
    """

    source: EpisodeSource
    meta_batch: int
    augmenting: Augmenting = dataclasses.field(default_factory=Augmenting)
    stages: tuple[tuple[int, Augmenting], ...] = ()

    def __post_init__(self) -> None:
        require_at_least(1, meta_batch=self.meta_batch)
        for shape, augmenting in self.kinds:
            augmenting.require_suits(shape)

    @functools.cached_property
    def kinds(self) -> tuple[Kind, ...]:
        """Every shape in every stage."""
        stages = (*(augmenting for _, augmenting in self.stages), self.augmenting)
        return tuple(Kind(shape, stage) for stage in stages for shape in self.source.shapes)

    def position(self, seed: Array, step: Array) -> Array:
        """A step's place in `kinds`."""
        key = stream_key(seed, SHAPES, step)
        count, choose = len(self.source.shapes), self.source.choose
        choice = jnp.clip(choose(key), 0, count - 1) if choose else jax.random.choice(key, count)
        ends = itertools.accumulate(updates for updates, _ in self.stages)
        return choice + sum(count * (step >= end) for end in ends)

    def kind_at(self, seed: int, step: int) -> Kind:
        """The kind that the device draws for a step, known to the host without waiting for it."""
        block, offset = divmod(step, 1024)
        return self.kinds[_positions(self, seed, block)[offset] if len(self.kinds) > 1 else 0]

    def task_keys(self, seed: Array, step: Array, slot: Any) -> tuple[PRNGKeyArray, PRNGKeyArray]:
        """The sampler's and the learner's key. Slots that only pad a batch repeat its last task."""
        task = jnp.minimum(slot, self.meta_batch - 1)
        keys = jax.random.split(jax.random.fold_in(stream_key(seed, TASKS, step), task))
        return keys[0], keys[1]

    def draft(self, kind: Kind, seed: Array, step: Array, slot: Any, pool: Pool) -> Draft:
        """A task's examples as they are stored."""
        key = self.task_keys(seed, step, slot)[0]
        return kind.augmenting.draft(key, self.source.draw, pool, kind.shape)

    def finish(self, kind: Kind, seed: Array, step: Array, slot: Any, draft: Draft) -> Episode:
        """The episode that the learner gets."""
        episode = kind.augmenting.finish(self.task_keys(seed, step, slot)[0], draft)
        if kind.shape.least_way:
            support = dataclasses.replace(episode.support, least_way=kind.shape.least_way)
            episode = dataclasses.replace(episode, support=support)
        trim = self.source.trim
        return trim(stream_key(seed, SHAPES, step), episode, kind.shape) if trim else episode

    def example_shape(self, kind: Kind, pool: Pool) -> tuple[int, ...]:
        """The shape in which the learner gets each example. Tracing finds a faulty part early."""

        def episode(seed: Array, step: Array, pool: Pool) -> Episode:
            return self.finish(kind, seed, step, 0, self.draft(kind, seed, step, 0, pool))

        return jax.eval_shape(episode, np.uint32(0), np.int32(0), pool).queries.shape[1:]


@functools.lru_cache(maxsize=8)
def _positions(curriculum: Curriculum, seed: int, block: int) -> np.ndarray:
    steps = np.arange(1024 * block, 1024 * (block + 1), dtype=np.int32)
    return np.asarray(_draw_positions(curriculum, np.uint32(seed), steps))


@functools.partial(jax.jit, static_argnums=0, compiler_options=LIGHTLY)
def _draw_positions(curriculum: Curriculum, seed: Array, steps: Array) -> Array:
    return jax.vmap(lambda step: curriculum.position(seed, step))(steps)


@functools.partial(jax.jit, static_argnums=range(5), compiler_options=LIGHTLY)
def padded_tasks(
    curriculum: Curriculum,
    kind: Kind,
    room: EpisodeShape,
    mesh: Mesh,
    slots: int,
    seed: Array,
    step: Array,
    pool: Pool,
) -> Episode:
    """A step's episodes in a wider shape, so that only this small program is one for each way."""

    def task(shared: tuple[Array, Array, Pool], slot: Array) -> Episode:
        seed, step, pool = shared
        draft = curriculum.draft(kind, seed, step, slot, pool)
        return widened(curriculum.finish(kind, seed, step, slot, draft), room)

    return parallel.map_tasks(task, mesh, 1)((seed, step, pool), np.arange(slots))


class Prefetcher:
    """For data too large for the device: the very episodes that the device would have drawn.

    A thread draws their rows and reads the memory-mapped cache while the device works.
    """

    def __init__(self, pool: Pool, curriculum: Curriculum, seed: int) -> None:
        self._examples, self._index = pool.examples, jax.device_put(pool.index)
        self._curriculum, self._seed = curriculum, seed
        self._reader = ThreadPoolExecutor(max_workers=1, thread_name_prefix="prefetch")
        self._pending: dict[int, Future[Draft]] = {}

    def take(self, step: int, slots: int) -> Draft:
        """The stored examples of a step's task slots."""
        self._pending = {
            ahead: self._pending.get(ahead) or self._reader.submit(self._read, ahead)
            for ahead in range(step, step + _AHEAD)
        }
        tasks = np.minimum(np.arange(slots), self._curriculum.meta_batch - 1)
        return jax.tree.map(lambda field: field[tasks], self._pending[step].result())

    def _read(self, step: int) -> Draft:
        kind = self._curriculum.kind_at(self._seed, step)
        rows = _rows(self._curriculum, kind, self._index, np.uint32(self._seed), np.int32(step))
        return tuple(map_examples(self._examples.__getitem__, one) for one in jax.device_get(rows))


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=LIGHTLY)
def _rows(curriculum: Curriculum, kind: Kind, index: ClassIndex, seed: Array, step: Array) -> Draft:
    numbers = Pool(examples=jnp.arange(len(index.rows)), index=index)
    slots = np.arange(curriculum.meta_batch)
    return jax.vmap(lambda slot: curriculum.draft(kind, seed, step, slot, numbers))(slots)
