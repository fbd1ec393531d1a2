"""Prototypes refined by soft k-means on unlabelled images (Ren et al., 2018).

    python -m anyway_jax.main --config=configs/soft_kmeans.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/soft_kmeans.py:omniglot

The omniglot preset is semi-supervised, with distractors; the BANDE paper reports 98.0% at 5 ways
and 1 shot.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import bande as paper
from anyway_jax.runs.presets import Piece, Presets

SOFT_KMEANS: Piece = {
    "learner": {"name": "soft_kmeans", "variance": 1.0, "distractor_variance": 100.0}
}

PRESETS = Presets(
    recipes={
        "": (SOFT_KMEANS, paper.RMSPROP, paper.UNLABELLED, paper.QUICK),
        **paper.experiments(SOFT_KMEANS),
    },
    changes={**paper.TESTS, "no_distractor": {"learner.distractor": False}, **paper.SCALES},
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
