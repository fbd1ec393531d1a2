"""MAML as its authors set it up, with a new head for each new way: a baseline of the BANDE paper.

    python -m anyway_jax.main --config=configs/maml_retrained.py  # a quick start, offline
    anyway-jax train --config=maml_retrained:omniglot --workdir=runs/maml_retrained_omniglot
    anyway-jax train --config=maml_retrained:omniglot_20way  # starts from that run

The omniglot preset needs an accelerator; 98.7% is published at 5 ways and 1 shot. omniglot_short
runs on a CPU. docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _baselines as baselines
from anyway_jax.runs.presets import Piece


def inner_loop(way: int, steps: int, rate: float) -> Piece:
    """The authors sum the loss over classes, so on a mean their rate is `way` times as large."""
    return {"learner": {"outputs": way, "inner_steps": steps, "inner_rate": rate * way}}


def new_head(way: int) -> Piece:
    """The authors' 20-way settings. The encoder still adapts within an episode.

    Beyond 20 ways only the head's rate grows, since a larger one wrecks the encoder.
    """
    return {
        **inner_loop(min(way, 20), 5, 0.1),
        "learner.outputs": way,
        "learner.head_rate_per_way": 0.1 if way > 20 else None,
        "train": {"meta_batch": 16, "freeze": ("encoder",)},
    }


MAML: Piece = {
    "learner": {
        "name": "maml",
        "assignments": 1,
        "reuse_outputs": False,
        "adapt_batch_norm": False,
    },
    "encoder.initializer": "xavier",
    "eval": {"queries": 1, "learner.inner_steps": 10},
}
STRIDED: Piece = {"encoder": {"strided": True, "pool": "mean"}, "learner.head_std": 1.0}
SHORT: Piece = {
    **baselines.short_run(1000),
    "learner.head_std": None,  # A head from N(0, 1) is far slower to get going.
    "optimizer.learning_rate": 2e-3,
    "train.meta_batch": 2,
}
PUBLISHED: Piece = {"train": {"steps": 40_000, "meta_batch": 32, "queries": 1}}
PUBLISHED |= baselines.TRANSDUCTIVE
ON_MINI: Piece = {
    **inner_loop(5, 5, 0.01),
    "encoder.channels": 32,
    "train": {"steps": 60_000, "meta_batch": 4, "queries": 15},
}
RANDOM_HEAD: Piece = {
    "eval.learner": {"head_start": "random", "reuse_outputs": True, "inner_steps": 100},
    "eval.learner.head_rate_per_way": 0.1,  # As in the 20-way settings, whatever the way.
}
CONVERGED: Piece = {"eval.learner": {"inner_steps": 1000, "inner_tolerance": 1e-4}}

PRESETS = baselines.gradient_based(
    "maml_retrained",
    baselines.recipes((MAML, STRIDED, inner_loop(5, 1, 0.4)), SHORT, PUBLISHED),
    new_head,
    on_mini=(MAML, ON_MINI),
    random_head=RANDOM_HEAD,
    converged=CONVERGED,
    small=baselines.small(8, {"learner.head_std": None, "optimizer.schedule": "cosine"}),
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
