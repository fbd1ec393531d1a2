"""The protocol of episodes of unknown size."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from anyway_jax.compiling import LIGHTLY
from anyway_jax.episodes.episode import Episode
from anyway_jax.episodes.meta_dataset import MetaDataset, Room
from anyway_jax.episodes.pool import ClassIndex
from anyway_jax.errors import require_at_least
from anyway_jax.evaluation.evaluator import Evaluator, episode_key
from anyway_jax.evaluation.per_class import per_class
from anyway_jax.evaluation.protocols import Result, describe, measure_accuracy, summary
from anyway_jax.progress import progress

_DRAWN_AT_ONCE = 200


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
