"""Fetching episodes on the host, ahead of time, from data too large for the device."""

import functools
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from anyway_jax.episodes import sampling
from anyway_jax.episodes.pool import ClassIndex, Pool
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.training.curriculum import Curriculum

_AHEAD = 4


class Prefetcher:
    """Gives the examples of the very episodes that the device would have sampled.

    A thread draws their rows and reads the memory-mapped cache while the device works.
    """

    def __init__(self, pool: Pool, curriculum: Curriculum, seed: int) -> None:
        self._examples, self._index = pool.examples, jax.device_put(pool.index)
        self._curriculum, self._seed = curriculum, np.uint32(seed)
        self._reader = ThreadPoolExecutor(max_workers=1, thread_name_prefix="prefetch")
        self._pending: dict[int, Future[sampling.Draft]] = {}

    def take(self, step: int, slots: int) -> sampling.Draft:
        """The stored examples of a step's task slots."""
        self._pending = {
            ahead: self._pending.get(ahead) or self._reader.submit(self._read, ahead)
            for ahead in range(step, step + _AHEAD)
        }
        tasks = np.minimum(np.arange(slots), self._curriculum.meta_batch - 1)
        return jax.tree.map(lambda field: field[tasks], self._pending[step].result())

    def _read(self, step: int) -> sampling.Draft:
        shape = shape_at(self._curriculum, int(self._seed), step)
        rows = _draw(self._curriculum, shape, self._index, self._seed, np.int32(step))
        return sampling.fetch(self._examples, jax.tree.map(np.asarray, rows))


def shape_at(curriculum: Curriculum, seed: int, step: int) -> EpisodeShape:
    """The shape that the device draws for a step, known to the host without waiting for it."""
    if len(curriculum.shapes) == 1:
        return curriculum.shapes[0]
    block, offset = divmod(step, 1024)
    return curriculum.shapes[_positions(curriculum, seed, block)[offset]]


@functools.lru_cache(maxsize=8)
def _positions(curriculum: Curriculum, seed: int, block: int) -> np.ndarray:
    steps = np.arange(1024 * block, 1024 * (block + 1), dtype=np.int32)
    return np.asarray(_draw_positions(curriculum, np.uint32(seed), steps))


@functools.partial(jax.jit, static_argnums=0)
def _draw_positions(curriculum: Curriculum, seed: Array, steps: Array) -> Array:
    return jax.vmap(lambda step: curriculum.draw(seed, step)[0])(steps)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _draw(
    curriculum: Curriculum, shape: EpisodeShape, index: ClassIndex, seed: Array, step: Array
) -> Any:
    def one(slot: Any) -> sampling.Draft:
        return sampling.draft(curriculum.task_keys(seed, step, slot)[0], index, shape)

    return jax.vmap(one)(np.arange(curriculum.meta_batch))
