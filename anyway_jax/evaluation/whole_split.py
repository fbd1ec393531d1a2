"""The extremes of the variadic regime: every class at once, and every training image as support."""

import dataclasses
from typing import Any

import jax
import numpy as np

from anyway_jax.episodes.episode import Episode, Support
from anyway_jax.episodes.pool import ClassIndex, Pool
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.errors import InputError
from anyway_jax.evaluation.accuracy import Row, describe, episodic, measure_accuracy
from anyway_jax.evaluation.evaluator import Evaluator
from anyway_jax.evaluation.statistics import mean_and_ci95


def all_classes(evaluator: Evaluator, *, shot: int, queries: int, episodes: int, seed: int) -> Row:
    """Episodes over every class of the pool, such as Omniglot's 1,692 test classes."""
    shape = EpisodeShape(way=len(evaluator.pool.index.sizes), shot=shot, queries=queries)
    return episodic(evaluator, shape, episodes=episodes, seed=seed) | {"protocol": "all_classes"}


def many_shot(evaluator: Evaluator, support: Pool, *, seed: int) -> Row:
    """One task: all of `support` classifies all of the evaluator's pool, of the same classes.

    Labels are the classes' own ids. The interval is over queries, since there is one episode.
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
