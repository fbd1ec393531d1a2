"""Choosing the rows of an episode, at a cost that follows the episode and not the data set."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from anyway_jax.episodes.episode import Episode, Support, map_examples
from anyway_jax.episodes.pool import ClassIndex, Pool
from anyway_jax.episodes.shape import EpisodeShape, check_shape


def draw_distinct(key: PRNGKeyArray, sizes: Array | int, count: int) -> Int[Array, "*sizes count"]:
    """For each size, `count` different numbers below it, with every ordering equally likely.

    Draw i is a rank among the numbers that the earlier draws left (a Lehmer code), so no array of
    `size` entries is ever made.
    """
    position = jnp.arange(count).reshape(*[1] * jnp.ndim(sizes), count)
    left = (jnp.asarray(sizes)[..., None] - position).astype(jnp.uint32)
    ranks = (jax.random.bits(key, left.shape, jnp.uint32) % left).astype(jnp.int32)

    def skip_taken(step: Array, values: Array) -> Array:
        earlier = count - 2 - step
        return values + ((position > earlier) & (values >= values[..., earlier, None]))

    return jax.lax.fori_loop(0, count - 1, skip_taken, ranks) if count > 1 else ranks


def draw_distinct_within(
    key: PRNGKeyArray,
    sizes: Int[Array, " groups"],
    groups: Int[Array, " n"],
    mask: Bool[Array, " n"],
) -> Int[Array, " n"]:
    """The same for uneven counts: each real row gets a number below its group's size, others 0."""
    position = jnp.arange(len(groups))
    members = (groups[:, None] == jnp.arange(len(sizes))[None]) & mask[:, None]
    left = sizes[groups] - jnp.cumsum(members, 0)[position, groups] + 1
    bits = jax.random.bits(key, left.shape, jnp.uint32)
    ranks = (bits % jnp.maximum(left, 1).astype(jnp.uint32)).astype(jnp.int32)

    def skip_taken(step: Array, values: Array) -> Array:
        earlier = len(groups) - 2 - step
        later = (position > earlier) & (groups == groups[earlier]) & mask[earlier]
        return values + (later & (values >= values[earlier]))

    return jax.lax.fori_loop(0, len(groups) - 1, skip_taken, ranks) * mask


def draw_episode(key: PRNGKeyArray, pool: Pool, shape: EpisodeShape) -> Episode:
    """An episode of the pool's examples, as they are stored."""
    return map_examples(pool.examples.__getitem__, draw_rows(key, pool.index, shape))


def widened(episode: Episode, room: EpisodeShape) -> Episode:
    """An episode, or a stack of them, with classes of padding added up to the way of `room`."""
    axis, extra = episode.mix_ratio.ndim, room.way - episode.support.way

    def pad(field: Any, count: int, value: int = 0) -> Any:
        margins = [(0, extra * count * (one == axis)) for one in range(field.ndim)]
        return field.__array_namespace__().pad(field, margins, constant_values=value)

    def more(record: Any, rows: int, *names: str) -> dict[str, Any]:
        return {name: pad(getattr(record, name), rows * max(room.subclasses, 1)) for name in names}

    support = replace(
        episode.support,
        way=room.way,
        least_way=room.least_way,
        **more(episode.support, room.shot, "examples", "labels", "mask"),
        **more(episode.support, room.unlabelled, "unlabelled", "unlabelled_mask"),
    )
    return replace(
        episode,
        support=support,
        **more(episode, room.queries, "queries", "query_labels", "query_mask"),
        class_ids=pad(episode.class_ids, 1, -1),
        partner_ids=pad(episode.partner_ids, 1, -1),
    )


def draw_rows(key: PRNGKeyArray, index: ClassIndex, shape: EpisodeShape) -> Episode:
    """An episode that holds the row number of each example in place of the example."""
    check_shape(index, shape)
    index = jax.tree.map(jnp.asarray, index)
    if shape.batch:
        return _draw_batch(key, index, shape.batch)
    class_key, row_key, unlabelled_key = jax.random.split(key, 3)
    if shape.subclasses:
        ids, classes, labels = _draw_superclasses(class_key, index, shape)
    else:
        classes = _draw_classes(class_key, index, shape.way + shape.distractors)
        ids, labels = classes[: shape.way], jnp.arange(shape.way, dtype=jnp.int32)

    total = len(labels) * shape.queries
    used = shape.shot + (min(total, _spare(index, shape)) if shape.imbalance else shape.queries)
    labelled = index.labelled[classes]
    if index.summary.partly_labelled:
        rest = draw_distinct(unlabelled_key, index.sizes[classes] - labelled, shape.unlabelled)
        places = jnp.hstack([draw_distinct(row_key, labelled, used), labelled[:, None] + rest])
    else:
        places = draw_distinct(row_key, labelled, used + shape.unlabelled)
    rows = index.rows[index.starts[classes][:, None] + places]

    examples = rows[: len(labels), : shape.shot].ravel()
    queries, query_labels = (
        rows[: len(labels), shape.shot : used],
        jnp.repeat(labels, shape.queries),
    )
    if shape.imbalance:
        queries, owners = imbalanced(jax.random.fold_in(key, 3), queries, total, shape.imbalance)
        query_labels = labels[owners]
    unlabelled = rows[:, used:].ravel()
    support = Support(
        way=shape.way,
        examples=examples,
        labels=jnp.repeat(labels, shape.shot),
        mask=jnp.ones(len(examples), bool),
        unlabelled=unlabelled,
        unlabelled_mask=jnp.ones(len(unlabelled), bool),
    )
    return _episode(support, queries.ravel(), query_labels, ids)


def imbalanced(
    key: PRNGKeyArray, rows: Int[Array, "classes most"], total: int, concentration: float
) -> tuple[Int[Array, " total"], Int[Array, " total"]]:
    """`total` of the rows, in shares from a Dirichlet distribution, and the class of each.

    Such query sets are those of Veilleux et al. (2021).
    """
    shares = jax.random.dirichlet(key, jnp.full(len(rows), concentration, jnp.float32))
    places = apportion(shares, total, rows.shape[1])
    return rows.ravel()[places], places // rows.shape[1]


def apportion(shares: Float[Array, " classes"], total: int, most: int) -> Int[Array, " total"]:
    """Gives each class its share of `total`, rounding up where the remainders are largest.

    A class takes `most` at the most, and the others share the rest. The result is the places
    taken in a table of `most` columns and a row per class, in order.
    """
    still_due = total * shares[:, None] - jnp.arange(most)[None]
    return jnp.sort(jax.lax.top_k(still_due.ravel(), total)[1])


def _spare(index: ClassIndex, shape: EpisodeShape) -> int:
    """The most queries that every class can supply."""
    unlabelled = 0 if index.summary.partly_labelled else shape.unlabelled
    return index.summary.fewest_labelled[0][1] - shape.shot - unlabelled


def _draw_classes(key: PRNGKeyArray, index: ClassIndex, count: int) -> Array:
    """In a mixture, all are of one data set, and each data set is as likely."""
    if not index.summary.mixture:
        return draw_distinct(key, len(index.sizes), count)
    sizes = jnp.array(index.summary.mixture, jnp.int32)
    chosen = jax.random.choice(jax.random.fold_in(key, 1), len(sizes))
    return (jnp.cumsum(sizes) - sizes)[chosen] + draw_distinct(key, sizes[chosen], count)


def _draw_batch(key: PRNGKeyArray, index: ClassIndex, size: int) -> Episode:
    """Different labelled examples, all equally likely, as the queries of a task of every class."""
    ends = jnp.cumsum(index.labelled)
    places = draw_distinct(key, ends[-1], size)
    classes = jnp.searchsorted(ends, places, side="right").astype(jnp.int32)
    rows = index.rows[index.starts[classes] + places - (ends - index.labelled)[classes]]
    ids, none = jnp.arange(len(ends), dtype=jnp.int32), jnp.zeros(0, bool)
    support = Support(
        way=len(ids),
        examples=rows[:0],
        labels=classes[:0],
        mask=none,
        unlabelled=rows[:0],
        unlabelled_mask=none,
    )
    return _episode(support, rows, classes, ids)


def _episode(support: Support, queries: Array, labels: Array, ids: Array) -> Episode:
    return Episode(
        support=support,
        queries=queries,
        query_labels=labels,
        query_mask=jnp.ones(len(queries), bool),
        class_ids=ids,
        partner_ids=ids,
        mix_ratio=jnp.ones((), jnp.float32),
    )


def _draw_superclasses(
    key: PRNGKeyArray, index: ClassIndex, shape: EpisodeShape
) -> tuple[Array, Array, Array]:
    """The super-classes, the classes drawn from them, and each of those classes' labels."""
    group_key, member_key, rest_key = jax.random.split(key, 3)
    groups = draw_distinct(group_key, len(index.group_sizes), shape.way)
    sizes = index.group_sizes[groups]
    each = shape.subclasses if shape.balanced else 1
    labels = jnp.repeat(jnp.arange(shape.way, dtype=jnp.int32), each)
    places = draw_distinct(member_key, sizes, each).ravel()
    if not shape.balanced:
        # One class of each super-class is in. The others come from all that is left, pooled.
        ends = jnp.cumsum(sizes - 1)
        pooled = draw_distinct(rest_key, ends[-1], shape.way * (shape.subclasses - 1))
        owners = jnp.searchsorted(ends, pooled, side="right")
        ranks = pooled - (ends - (sizes - 1))[owners]
        places = jnp.concatenate([places, ranks + (ranks >= places[owners])])
        labels = jnp.concatenate([labels, owners])
    return groups, index.members[index.group_starts[groups][labels] + places], labels
