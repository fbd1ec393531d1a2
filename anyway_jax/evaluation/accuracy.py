"""The usual protocol: accuracy over random episodes of one way and shot."""

import jax.numpy as jnp
from jaxtyping import Array

from anyway_jax.episodes.episode import Episode
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.evaluation.evaluator import Evaluator
from anyway_jax.evaluation.statistics import summary
from anyway_jax.learners.learner import Prediction
from anyway_jax.learners.scoring import accuracy, masked_mean

Row = dict[str, object]
"""One result, as `results.json` stores it."""


def measure_accuracy(prediction: Prediction, episode: Episode) -> dict[str, Array]:
    """Accuracy, and what it would be if only labelled clusters could win."""
    right = jnp.argmax(prediction.log_probs, axis=-1) == episode.query_labels
    return {
        "accuracy": accuracy(prediction, episode.query_labels, episode.query_mask),
        "labelled_accuracy": masked_mean(right, episode.query_mask),
    }


def describe(protocol: str, evaluator: Evaluator, shape: EpisodeShape, seed: int) -> Row:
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
        "transductive": evaluator.learner.transductive,
    }


def episodic(evaluator: Evaluator, shape: EpisodeShape, *, episodes: int, seed: int) -> Row:
    """Mean accuracy, with its interval, over episodes that are the same for every learner."""
    scores = evaluator.score(shape, measure_accuracy, episodes=episodes, seed=seed)
    return {
        **describe("episodic", evaluator, shape, seed),
        "labelled_accuracy": float(scores["labelled_accuracy"].mean(dtype=float)),
        **summary("accuracy", scores["accuracy"]),
    }
