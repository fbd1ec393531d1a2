"""Test protocols on any learner and pool. `anyway_jax.evaluate` runs them on a trained run.

Make an evaluator, and hand it to a protocol, which returns a row as `results.json` stores it.
"""

from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.evaluation.clustering_quality import clustering
from anyway_jax.evaluation.evaluator import make_evaluator
from anyway_jax.evaluation.protocols import (
    all_classes,
    discovery,
    episodic,
    many_shot,
    meta_dataset,
)

__all__ = [
    "EpisodeShape",
    "all_classes",
    "clustering",
    "discovery",
    "episodic",
    "make_evaluator",
    "many_shot",
    "meta_dataset",
]
