"""Finding classes that nobody named (the BANDE paper's appendix A.5)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from anyway_jax.episodes.episode import Episode
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.evaluation.accuracy import Row, describe
from anyway_jax.evaluation.evaluator import Evaluator
from anyway_jax.evaluation.statistics import summary
from anyway_jax.learners.learner import Prediction
from anyway_jax.learners.scoring import accuracy, masked_mean


def discovery(
    evaluator: Evaluator, *, way: int, shot: int, images: int, episodes: int, seed: int
) -> Row:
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
