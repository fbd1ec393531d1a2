"""Episodes of unknown way and unequal shots, as in Meta-Dataset (Triantafillou et al., 2020)."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.episodes.drawing import draw_distinct_within
from anyway_jax.episodes.episode import Episode, Support, map_examples
from anyway_jax.episodes.pool import ClassIndex, Pool
from anyway_jax.episodes.shape import EpisodeShape, ShapeError, check_shape
from anyway_jax.episodes.sources import EpisodeSource
from anyway_jax.errors import InputError, require_at_least

_WAY_ROOMS = (10, 20, 32, 50, 100, 200, 500)
"""An episode is padded to the next of these ways."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Room(EpisodeShape):
    """Episodes of `least_way` to `way` classes, with so many rows of support and of queries."""

    support_rows: int
    query_rows: int

    @property
    def examples(self) -> int:
        return self.support_rows + self.query_rows

    def __str__(self) -> str:
        return f"{self.least_way}- to {self.way}-way"


@dataclasses.dataclass(frozen=True, kw_only=True)
class MetaDataset:
    """The sampler's limits, which are those of `meta_dataset_source`."""

    least_way: int = 5
    most_way: int = 50
    most_queries: int = 10
    most_support: int = 500
    most_shots: int = 100
    within_superclass: bool = False

    def __post_init__(self) -> None:
        require_at_least(1, least_way=self.least_way, most_queries=self.most_queries)
        require_at_least(1, most_shots=self.most_shots)
        require_at_least(self.least_way, most_way=self.most_way)
        require_at_least(self.most_way, most_support=self.most_support)

    def rooms(self, index: ClassIndex) -> list[Room]:
        """The shapes that hold every episode of this pool, from the least way up."""
        most = min(self.most_way, int(np.max(self._families(index)[2], initial=0)))
        if most < self.least_way:
            where = " in one super-class" * self.within_superclass
            raise ShapeError(
                f"Meta-Dataset's episodes need {self.least_way} classes{where}, but "
                f"{index.summary.source} has {most}.",
                ("least_way",),
            )
        check_shape(index, EpisodeShape(way=1, shot=1, queries=1))
        ends = [*(way for way in _WAY_ROOMS if self.least_way <= way < most), most]
        starts = [self.least_way, *(way + 1 for way in ends[:-1])]
        return [self.room(index, *ways) for ways in zip(starts, ends, strict=True)]

    def room(self, index: ClassIndex, least: int, most: int) -> Room:
        """The shape that holds every episode of `least` to `most` classes."""
        smallest, largest = int(np.min(index.labelled)), int(np.max(index.labelled))
        shots = min(self.most_shots, largest - min(self.most_queries, smallest // 2))
        rows = min(self.most_support, most * shots), most * min(self.most_queries, largest // 2)
        return Room(
            least_way=least, way=most, shot=1, queries=1, support_rows=rows[0], query_rows=rows[1]
        )

    def chances(self, index: ClassIndex, room: Room) -> Float[Array, "families ways"]:
        """Each family of classes is as likely, and then each way that it can fill."""
        most = jnp.minimum(self._families(index)[2], self.most_way)[:, None]
        fills = jnp.arange(room.least_way, room.way + 1)[None] <= most
        return fills / jnp.maximum(most - self.least_way + 1, 1)

    def draw_rows(self, key: PRNGKeyArray, index: ClassIndex, room: Room) -> Episode:
        """An episode of row numbers, with the real classes, examples and queries first."""
        index = jax.tree.map(jnp.asarray, index)
        class_key, size_key, row_key = jax.random.split(key, 3)
        classes, real = self._draw_classes(class_key, index, room)
        sizes = index.labelled[classes]
        shots, queries = self.draw_sizes(size_key, sizes, real)
        labels, mask = _runs(shots, room.support_rows)
        query_labels, query_mask = _runs(queries * real, room.query_rows)
        owners = jnp.concatenate([labels, query_labels])
        taken = jnp.concatenate([mask, query_mask])
        places = draw_distinct_within(row_key, sizes, owners, taken)
        rows = index.rows[index.starts[classes][owners] + places]
        ids = jnp.where(real, classes, -1)
        support = Support(
            way=room.way,
            least_way=room.least_way,
            examples=rows[: len(labels)],
            labels=labels,
            mask=mask,
            unlabelled=rows[:0],
            unlabelled_mask=mask[:0],
        )
        return Episode(
            support=support,
            queries=rows[len(labels) :],
            query_labels=query_labels,
            query_mask=query_mask,
            class_ids=ids,
            partner_ids=ids,
            mix_ratio=jnp.ones((), jnp.float32),
        )

    def draw_sizes(
        self, key: PRNGKeyArray, sizes: Int[Array, " way"], real: Bool[Array, " way"]
    ) -> tuple[Int[Array, " way"], Int[Array, ""]]:
        """Each class's shots, and the queries per class, for classes of so many images."""
        draws = jax.random.uniform(key, (1 + len(sizes),), jnp.float32)
        queries = jnp.min(sizes // 2, where=real, initial=self.most_queries)
        spare = sizes - queries
        wishes = jnp.floor(draws[0] * jnp.minimum(spare, self.most_shots)).astype(jnp.int32) + 1
        budget = jnp.minimum(jnp.sum(wishes, where=real), self.most_support)
        weights = real * sizes * jnp.exp(math.log(0.5) + math.log(4) * draws[1:])
        shots = jnp.floor(weights / weights.sum() * (budget - real.sum())).astype(jnp.int32) + 1
        return real * jnp.minimum(shots, spare), queries

    def _draw_classes(
        self, key: PRNGKeyArray, index: ClassIndex, room: Room
    ) -> tuple[Int[Array, " way"], Bool[Array, " way"]]:
        way_key, class_key = jax.random.split(key)
        members, starts, sizes = map(jnp.asarray, self._families(index))
        chances = self.chances(index, room)
        family, extra = divmod(
            jax.random.categorical(way_key, jnp.log(chances).ravel()), chances.shape[1]
        )
        real = jnp.arange(room.way) < room.least_way + extra
        places = draw_distinct_within(class_key, sizes, jnp.full(room.way, family), real)
        return members[starts[family] + places], real

    def _families(self, index: ClassIndex) -> tuple[Any, Any, Any]:
        """The sets of classes that an episode keeps to: their members, starts and sizes."""
        if self.within_superclass:
            return index.members, index.group_starts, index.group_sizes
        sizes = np.array(index.summary.mixture or [len(index.sizes)], np.int32)
        return np.arange(sizes.sum(), dtype=np.int32), np.cumsum(sizes) - sizes, sizes


def _runs(counts: Int[Array, " way"], rows: int) -> tuple[Int[Array, " n"], Bool[Array, " n"]]:
    """Each class's label so many times, then padding; and the mask."""
    labels = jnp.sum(jnp.arange(rows)[:, None] >= jnp.cumsum(counts)[None], 1, jnp.int32)
    mask = labels < len(counts)
    return labels * mask, mask


def meta_dataset_source(
    pool: Pool,
    *,
    least_way: int = 5,
    most_way: int = 50,
    most_queries: int = 10,
    most_support: int = 500,
    most_shots: int = 100,
    within_superclass: bool = False,
) -> EpisodeSource:
    """Episodes whose way, and whose shots for each class, are not known beforehand.

    The way is uniform. All classes get as many queries: half of the smallest, up to a limit. The
    size of the support is random, and the classes share it by their own sizes times a random
    factor between ½ and 2, with at least one example each. Episodes are padded to 10, 20, 32 or
    50 ways, so four programs serve them all. In a mixture, each keeps to one data set.

    Args:
        pool: What the episodes will be drawn from.
        least_way: The fewest classes.
        most_way: The most classes, if the pool has so many.
        most_queries: The most queries per class.
        most_support: The most labelled examples in all.
        most_shots: The most that one class adds to the size of the support.
        within_superclass: Takes all classes from one super-class, as Meta-Dataset takes
            Omniglot's from one alphabet.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import make_pool, meta_dataset_source
        >>> pool = make_pool(np.zeros((360, 2)), np.arange(360) // 30)
        >>> source = meta_dataset_source(pool)
        >>> [str(shape) for shape in source.shapes]
        ['5- to 10-way', '11- to 12-way']
        >>> draw = jax.jit(source.draw, static_argnums=2)
        >>> episode = draw(jax.random.key(0), pool, source.shapes[0])
        >>> 50 <= int(episode.query_mask.sum()) <= 100
        True
    """
    limits = {name: value for name, value in locals().items() if name != "pool"}
    if not isinstance(pool, Pool):
        raise InputError(f"pool must come from make_pool, but is a {type(pool).__name__}.")
    sampler, index = MetaDataset(**limits), jax.device_get(pool.index)
    rooms = sampler.rooms(index)

    def choose(key: PRNGKeyArray) -> Array:
        chances = jnp.stack([sampler.chances(index, room).sum() for room in rooms])
        return jax.random.categorical(key, jnp.log(chances))

    def draw(key: PRNGKeyArray, pool: Pool, room: Any) -> Episode:
        return map_examples(pool.examples.__getitem__, sampler.draw_rows(key, pool.index, room))

    return EpisodeSource(shapes=rooms, draw=draw, choose=choose, only_picks=True)
