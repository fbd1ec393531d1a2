"""Which classes a test got right, and what it took them for."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from anyway_jax.episodes.episode import Episode
from anyway_jax.methods.learner import Prediction

NO_CLASS = -1
_MOST_CONFUSIONS = 1000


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
