"""Which episodes a step trains on: its way and shot are drawn from the seed and the step."""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.episodes.augmentations import Augmentation
from anyway_jax.episodes.episode import Episode
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.errors import InputError, require_at_least
from anyway_jax.training.state import SHAPES, TASKS, stream_key


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curriculum:
    """The ways and shots to draw from, and the programs that serve them.

    Each way has its own program. Shots between the same two powers of two share one, padded to the
    largest of them, so shots 1 to 16 cost five compilations per way and not sixteen.

    Attributes:
        shape: An episode's make-up, apart from its way and shot.
        ways: Drawn uniformly, once per update. Repeat one to draw it more often.
        shots: Drawn likewise, and independently.
        meta_batch: Episodes per update.
        unlabelled_chance: The chance that an update's episodes have their unlabelled examples.
        stages: How training begins: for each stage in turn, its number of updates and what takes
            the place of `shape.augment`, such as a crop to fewer pixels.
    """

    shape: EpisodeShape
    ways: tuple[int, ...]
    shots: tuple[int, ...]
    meta_batch: int
    unlabelled_chance: float = 1.0
    stages: tuple[tuple[int, Augmentation | None], ...] = ()

    def __post_init__(self) -> None:
        require_at_least(1, meta_batch=self.meta_batch)
        require_at_least(1, way=min(self.ways, default=0), shot=min(self.shots, default=0))
        if not 0 < self.unlabelled_chance <= 1:
            raise InputError(
                f"unlabelled_chance must be above 0 and at most 1, not {self.unlabelled_chance}. "
                "For no unlabelled examples, set unlabelled=0."
            )

    @functools.cached_property
    def shapes(self) -> tuple[EpisodeShape, ...]:
        """The distinct shapes that get compiled."""
        return tuple(dict.fromkeys(shape for shape, _ in self._choices))

    @property
    def _kinds(self) -> tuple[EpisodeShape, ...]:
        if self.unlabelled_chance == 1:
            return (self.shape,)
        return self.shape, dataclasses.replace(self.shape, unlabelled=0, distractors=0)

    @functools.cached_property
    def _choices(self) -> list[tuple[EpisodeShape, int]]:
        padded = {(shot - 1).bit_length(): shot for shot in sorted(self.shots)}

        def room(shot: int) -> int:
            return padded[(shot - 1).bit_length()]

        return [
            (dataclasses.replace(kind, way=way, shot=room(shot), augment=augment), shot)
            for augment in (*(augment for _, augment in self.stages), self.shape.augment)
            for kind in self._kinds
            for way in self.ways
            for shot in self.shots
        ]

    def draw(self, seed: Array, step: Array) -> tuple[Array, Array]:
        """A step's position in `shapes`, and its true shot."""
        table = jnp.array([(self.shapes.index(shape), shot) for shape, shot in self._choices])
        key, per_kind = stream_key(seed, SHAPES, step), len(self.ways) * len(self.shots)
        choice = jax.random.bits(key, dtype=jnp.uint32) % per_kind
        if len(self._kinds) > 1:
            kept = jax.random.uniform(jax.random.fold_in(key, 1), dtype=jnp.float32)
            choice = jnp.where(kept < self.unlabelled_chance, choice, choice + per_kind)
        for end in itertools.accumulate(updates for updates, _ in self.stages):
            choice = jnp.where(step < end, choice, choice + per_kind * len(self._kinds))
        return table[choice, 0], table[choice, 1]

    def task_keys(self, seed: Array, step: Array, slot: Any) -> tuple[PRNGKeyArray, PRNGKeyArray]:
        """The sampler's and the learner's key. Slots that only pad a batch repeat its last task."""
        task = jnp.minimum(slot, self.meta_batch - 1)
        keys = jax.random.split(jax.random.fold_in(stream_key(seed, TASKS, step), task))
        return keys[0], keys[1]

    def cut_to_shot(self, episode: Episode, shape: EpisodeShape, shot: Array) -> Episode:
        """Masks the support examples beyond the true shot, where `shape` serves several."""
        if len({true for padded, true in self._choices if padded == shape}) == 1:
            return episode
        mask = jnp.arange(len(episode.support.mask)) % shape.shot < shot
        return dataclasses.replace(episode, support=dataclasses.replace(episode.support, mask=mask))
