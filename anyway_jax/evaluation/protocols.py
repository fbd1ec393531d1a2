"""The protocols that measure accuracy, and the figure with an interval that each ends in."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from anyway_jax.compiling import LIGHTLY
from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.episodes.meta_dataset import MetaDataset, Room
from anyway_jax.episodes.pool import ClassIndex, Pool
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.errors import InputError, require_at_least
from anyway_jax.evaluation.evaluator import Evaluator, episode_key
from anyway_jax.methods.learner import Prediction
from anyway_jax.methods.scoring import accuracy, masked_mean
from anyway_jax.progress import progress

Result = dict[str, Any]
"""One result, as `results.json` stores it."""
NO_CLASS = -1
_MOST_CONFUSIONS = 1000
_DRAWN_AT_ONCE = 200


def mean_and_ci95(scores: ArrayLike) -> tuple[float, float | None]:
    """The mean, and the half-width of its 95% interval: 1.96 standard errors.

    One score has no interval, which is None.
    """
    scores = np.asarray(scores, np.float64)
    if len(scores) < 2:
        return float(scores.mean()), None
    return float(scores.mean()), 1.96 * float(scores.std(ddof=1)) / math.sqrt(len(scores))


def summary(name: str, scores: ArrayLike) -> dict[str, object]:
    """The part of a result row that gives its main figure, interval and per-episode scores."""
    mean, ci95 = mean_and_ci95(scores)
    kept = np.round(np.asarray(scores, np.float64), 6).tolist()
    return {"episodes": len(kept), name: mean, "ci95": ci95, "scores": kept}


def measure_accuracy(prediction: Prediction, episode: Episode) -> dict[str, Array]:
    """Accuracy, and what it would be if only labelled clusters could win; and the answers."""
    right = jnp.argmax(prediction.log_probs, axis=-1) == episode.query_labels
    return {
        "accuracy": accuracy(prediction, episode.query_labels, episode.query_mask),
        "labelled_accuracy": masked_mean(right, episode.query_mask),
        **answers(prediction, episode),
    }


def describe(protocol: str, evaluator: Evaluator, shape: EpisodeShape, seed: int) -> Result:
    """The part of a row that says what was measured."""
    return {
        "protocol": protocol,
        "seed": seed,
        "way": shape.way,
        "shot": shape.shot,
        "queries": shape.queries,
        "unlabelled": shape.unlabelled,
        "distractors": shape.distractors,
        "subclasses": shape.subclasses,
        "balanced": shape.balanced,
        **({"imbalance": shape.imbalance} if shape.imbalance else {}),
        "transductive": evaluator.learner.transductive,
    }


def episodic(evaluator: Evaluator, shape: EpisodeShape, *, episodes: int, seed: int) -> Result:
    """Mean accuracy, with its interval, over episodes that are the same for every learner.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, evaluation, make_pool, protonet_head
        >>> head, labels = protonet_head(), np.arange(40) // 10
        >>> variables = head.init(jax.random.key(0), Spec(input_shape=(4,)))
        >>> pool = make_pool(np.eye(4)[labels], labels)
        >>> evaluator = evaluation.make_evaluator(head, variables, pool)
        >>> shape = evaluation.EpisodeShape(way=4, shot=1, queries=2)
        >>> row = evaluation.episodic(evaluator, shape, episodes=4, seed=0)
        >>> row["accuracy"], row["ci95"], row["scores"]
        (1.0, 0.0, [1.0, 1.0, 1.0, 1.0])
    """
    scores = evaluator.score(shape, measure_accuracy, episodes=episodes, seed=seed)
    index = evaluator.pool.index
    return {
        **describe("episodic", evaluator, shape, seed),
        "labelled_accuracy": float(scores["labelled_accuracy"].mean(dtype=float)),
        **summary("accuracy", scores["accuracy"]),
        "per_class": per_class(scores, len(index.group_sizes if shape.subclasses else index.sizes)),
    }


def all_classes(
    evaluator: Evaluator, *, shot: int, queries: int, episodes: int, seed: int
) -> Result:
    """Episodes over every class of the pool, such as Omniglot's 1,692 test classes.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, evaluation, make_pool, protonet_head
        >>> head, labels = protonet_head(), np.arange(40) // 10
        >>> variables = head.init(jax.random.key(0), Spec(input_shape=(4,)))
        >>> pool = make_pool(np.eye(4)[labels], labels)
        >>> evaluator = evaluation.make_evaluator(head, variables, pool)
        >>> row = evaluation.all_classes(evaluator, shot=1, queries=2, episodes=4, seed=0)
        >>> row["way"], row["accuracy"]
        (4, 1.0)
    """
    shape = EpisodeShape(way=len(evaluator.pool.index.sizes), shot=shot, queries=queries)
    return episodic(evaluator, shape, episodes=episodes, seed=seed) | {"protocol": "all_classes"}


def many_shot(evaluator: Evaluator, support: Pool, *, seed: int) -> Result:
    """One task: all of `support` classifies all of the evaluator's pool, of the same classes.

    Labels are the classes' own ids. The interval is over queries, since there is one episode.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, evaluation, make_pool, protonet_head
        >>> head, labels = protonet_head(), np.arange(40) // 10
        >>> variables = head.init(jax.random.key(0), Spec(input_shape=(4,)))
        >>> pool = make_pool(np.eye(4)[labels], labels)
        >>> evaluator = evaluation.make_evaluator(head, variables, pool)
        >>> support = make_pool(np.eye(4)[labels] + 0.1, labels)
        >>> row = evaluation.many_shot(evaluator, support, seed=0)
        >>> row["shot"], row["accuracy"]
        (10, 1.0)
    """
    queries, way = evaluator.pool, len(support.index.sizes)
    if len(queries.index.sizes) != way:
        raise InputError(
            f"The support has {way} classes and the queries {len(queries.index.sizes)}, but "
            "many-shot testing needs the same classes in both: set data.split_by=image."
        )
    evaluator.learner.check_way(way)
    joined = dataclasses.replace(
        queries, examples=np.concatenate([support.examples, queries.examples])
    )
    evaluator = evaluator.facing(joined)
    rows = _whole_episode(support.index, queries.index, offset=len(support.examples))
    scores = evaluator.score_rows(jax.tree.map(lambda x: x[None], rows), measure_accuracy, seed)

    count = len(rows.queries)
    right = round(float(scores["accuracy"][0]) * count)
    accuracy, ci95 = mean_and_ci95(np.arange(count) < right)
    shape = EpisodeShape(way=way, shot=len(support.examples) // way, queries=max(count // way, 1))
    return {
        **describe("many_shot", evaluator, shape, seed),
        "labelled_accuracy": float(scores["labelled_accuracy"][0]),
        "episodes": 1,
        "accuracy": accuracy,
        "ci95": ci95,
        "scores": [accuracy],
        "per_class": per_class(scores, way),
    }


def _whole_episode(support: ClassIndex, queries: ClassIndex, offset: int) -> Episode:
    ids = np.arange(len(support.sizes), dtype=np.int32)
    rows, query_rows = np.asarray(support.rows), offset + np.asarray(queries.rows)
    fields: dict[str, Any] = {
        "examples": rows,
        "labels": np.repeat(ids, support.sizes),
        "mask": np.ones(len(rows), bool),
        "unlabelled": rows[:0],
        "unlabelled_mask": np.ones(0, bool),
    }
    query_fields: dict[str, Any] = {
        "queries": query_rows,
        "query_labels": np.repeat(ids, queries.sizes),
        "query_mask": np.ones(len(query_rows), bool),
        "class_ids": ids,
        "partner_ids": ids,
        "mix_ratio": np.ones((), np.float32),
    }
    return Episode(support=Support(way=len(ids), **fields), **query_fields)


def discovery(
    evaluator: Evaluator, *, way: int, shot: int, images: int, episodes: int, seed: int
) -> Result:
    """Sorts unlabelled images, half of `way` known classes and half of `way` unknown ones.

    An image is right if it gets its known label, or is rejected when its class is unknown.
    Rejecting everything would score 50%, so the two halves are also reported apart.

    Args:
        evaluator: The learner and the pool.
        way: The number of known classes, and of unknown ones.
        shot: Labelled examples per known class.
        images: Unlabelled images per class, known or not.
        episodes: How many episodes to average.
        seed: Decides the episodes.

    Examples:
        ProtoNet never rejects, so it is wrong about every image of an unknown class:

        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, evaluation, make_pool, protonet_head
        >>> head, labels = protonet_head(), np.arange(40) // 10
        >>> variables = head.init(jax.random.key(0), Spec(input_shape=(4,)))
        >>> pool = make_pool(np.eye(4)[labels], labels)
        >>> evaluator = evaluation.make_evaluator(head, variables, pool)
        >>> row = evaluation.discovery(evaluator, way=2, shot=1, images=3, episodes=4, seed=0)
        >>> row["known_accuracy"], row["unknown_accuracy"], row["accuracy"]
        (1.0, 0.0, 0.5)
    """
    shape = EpisodeShape(way=way, shot=shot, queries=1, unlabelled=images, distractors=way)
    scores = evaluator.score(
        shape, _measure, episodes=episodes, seed=seed, rearrange=_ask_unlabelled
    )
    both = (scores["known_accuracy"] + scores["unknown_accuracy"]) / 2
    return {
        **describe("discovery", evaluator, shape, seed),
        "queries": images,
        "transductive": True,  # The learner is shown all the queries, as unlabelled examples.
        **{name: float(values.mean(dtype=float)) for name, values in scores.items()},
        **summary("accuracy", both),
    }


def _ask_unlabelled(rows: Episode) -> Episode:
    """Makes the unlabelled images the queries. Those of unknown classes have the label -1."""
    support = rows.support
    count = support.unlabelled.shape[1]
    classes = np.arange(count, dtype=np.int32) // (count // (2 * support.way))
    labels: Any = np.broadcast_to(
        np.where(classes < support.way, classes, -1), support.unlabelled.shape
    )
    return dataclasses.replace(
        rows, queries=support.unlabelled, query_labels=labels, query_mask=support.unlabelled_mask
    )


def _measure(prediction: Prediction, episode: Episode) -> dict[str, Array]:
    known = episode.query_labels >= 0
    winners = jnp.sort(jnp.where(prediction.rejected, prediction.cluster, -1))
    return {
        "known_accuracy": accuracy(prediction, episode.query_labels, known),
        "unknown_accuracy": masked_mean(prediction.rejected, ~known),
        "clusters": jnp.sum(jnp.diff(winners, prepend=-1) > 0),
    }


def answers(prediction: Prediction, episode: Episode) -> dict[str, Array]:
    """Each query's class in the data set, and the one that it was given."""
    given = episode.class_ids[jnp.argmax(prediction.log_probs, axis=-1)]
    return {
        "truth": jnp.where(episode.query_mask, episode.class_ids[episode.query_labels], NO_CLASS),
        "answer": jnp.where(prediction.rejected, NO_CLASS, given),
    }


def per_class(found: Mapping[str, np.ndarray], classes: int) -> dict[str, Any]:
    """The part of a row that sums up many episodes' `answers`. See docs/formats.md."""
    real = found["truth"] != NO_CLASS
    truth, answer = found["truth"][real], found["answer"][real]
    asked = np.bincount(truth, minlength=classes)
    right = np.bincount(truth[truth == answer], minlength=classes)
    mistakes = (truth.astype(np.int64) * (classes + 1) + answer + 1)[truth != answer]
    codes, counts = np.unique(mistakes, return_counts=True)
    table = np.stack([codes // (classes + 1), codes % (classes + 1) - 1, counts], 1)
    return {
        "queries": asked.tolist(),
        "accuracy": [
            round(int(r) / int(n), 6) if n else None for r, n in zip(right, asked, strict=True)
        ],
        "confusions": table[np.argsort(-counts, kind="stable")[:_MOST_CONFUSIONS]].tolist(),
    }


def meta_dataset(
    evaluator: Evaluator, *, episodes: int, seed: int, within_superclass: bool = False
) -> Result:
    """Mean accuracy over episodes of 5 to 50 ways, with unequal shots. See `meta_dataset_source`.

    The row's "way" is the most that an episode can have, and its "shot" is 0. Episodes are padded
    to 10, 20, 32 or 50 ways, so that few programs are compiled. A class of padding is never chosen.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from anyway_jax import Spec, evaluation, make_pool, protonet_head
        >>> head, labels = protonet_head(), np.arange(80) // 10
        >>> variables = head.init(jax.random.key(0), Spec(input_shape=(8,)))
        >>> pool = make_pool(np.eye(8)[labels], labels)
        >>> evaluator = evaluation.make_evaluator(head, variables, pool)
        >>> row = evaluation.meta_dataset(evaluator, episodes=4, seed=0)
        >>> row["way"], row["accuracy"]
        (8, 1.0)
    """
    require_at_least(1, episodes=episodes)
    sampler, index = MetaDataset(within_superclass=within_superclass), evaluator.pool.index
    rooms = sampler.rooms(index)
    whole = sampler.room(index, rooms[0].least_way, rooms[-1].way)
    evaluator.learner.check_way(whole.way)
    parts = []
    with progress(f"{whole} episodes", episodes) as advance:
        for first in range(0, episodes, _DRAWN_AT_ONCE):
            numbers = np.arange(first, first + _DRAWN_AT_ONCE, dtype=np.int32)
            rows = jax.device_get(_draw(sampler, whole, np.uint32(seed), numbers, index))
            ways = np.sum(rows.class_ids >= 0, 1)
            for room in rooms:
                chosen = (room.least_way <= ways) & (ways <= room.way) & (numbers < episodes)
                if chosen.any():
                    cut = _cut(jax.tree.map(lambda x, rows=chosen: x[rows], rows), room)
                    scores = evaluator.score_rows(
                        cut, measure_accuracy, seed, numbers[chosen], advance
                    )
                    sizes = {"way": ways[chosen], "support": cut.support.mask.sum(1)}
                    parts.append(scores | sizes | {"number": numbers[chosen]})
    found = {name: np.concatenate([part[name].ravel() for part in parts]) for name in parts[0]}
    return {
        **describe("meta_dataset", evaluator, whole, seed),
        "shot": 0,
        "queries": sampler.most_queries,
        "within_superclass": within_superclass,
        "mean_way": float(found["way"].mean()),
        "mean_support": float(found["support"].mean()),
        "labelled_accuracy": float(found["labelled_accuracy"].mean(dtype=float)),
        **summary("accuracy", found["accuracy"][np.argsort(found["number"])]),
        "per_class": per_class(found, len(index.sizes)),
    }


@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=LIGHTLY)
def _draw(
    sampler: MetaDataset, room: Room, seed: Array, numbers: Array, index: ClassIndex
) -> Episode:
    return jax.vmap(lambda n: sampler.draw_rows(episode_key(seed, n), index, room))(numbers)


def _cut(rows: Episode, room: Room) -> Episode:
    """A stack of episodes without the padding that a smaller room does not need."""

    def first(count: int, record: Any, *names: str) -> dict[str, Any]:
        return {name: getattr(record, name)[:, :count] for name in names}

    labelled = first(room.support_rows, rows.support, "examples", "labels", "mask")
    return dataclasses.replace(
        rows,
        support=dataclasses.replace(
            rows.support, way=room.way, least_way=room.least_way, **labelled
        ),
        **first(room.query_rows, rows, "queries", "query_labels", "query_mask"),
        **first(room.way, rows, "class_ids", "partner_ids"),
    )
