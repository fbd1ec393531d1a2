"""BANDE: multi-modal prototypes for any shot, any way and any share of labels (Allen et al.).

    python -m anyway_jax.main --config=configs/bande.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/bande.py:omniglot

The omniglot preset is semi-supervised, with distractors; the paper reports 98.9% at 5 ways and 1
shot. It runs on a CPU. docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _any_way_paper as any_way_paper
from anyway_jax.configs import _bande_paper as paper
from anyway_jax.configs._pieces import Piece, Presets
from anyway_jax.runs.presets import choose_preset

BANDE: Piece = {
    "learner": {"name": "bande", "alpha": 0.1, "variance": 5.0, "unlabelled_variance": 5.0},
    "learner.epsilon": 1e-3,
    "learner.components": "fixed",
}
ON_MINI: Piece = {
    "learner": {
        "alpha": 1e-5,
        "variance": 15.0,
        "unlabelled_variance": 15.0,
        "learn_unlabelled_variance": True,
    }
}
ON_CIFAR: Piece = {"learner": {"alpha": 0.01, "variance": 1.0, "unlabelled_variance": 1.0}}

PRESETS: Presets = {
    "": (BANDE, paper.RMSPROP, paper.UNLABELLED, paper.QUICK),
    **paper.experiments(BANDE, on_mini=ON_MINI, on_cifar=ON_CIFAR),
}
PRESETS |= paper.with_memory(PRESETS)
PRESETS |= {  # Table 1
    "omniglot_hard_hard": (*PRESETS["omniglot"], {"learner.clustering": "hard-hard"}),
    "omniglot_soft_soft": (
        *PRESETS["omniglot"],
        {"learner": {"clustering": "soft-soft", "alpha": 1.0, "loss": "all-clusters"}},
    ),
}
for _alpha in (0.001, 0.9):
    PRESETS[f"omniglot_alpha{_alpha}"] = (*PRESETS["omniglot"], {"learner.alpha": _alpha})
PRESETS["omniglot_printed"] = (  # BANDE-C, with the paper's own mean and γ
    *PRESETS["omniglot_cumulative"],
    {"learner": {"cumulative_mean": "printed", "cumulative_gamma": "printed"}},
)
PRESETS["omniglot_semantic"] = (*PRESETS["omniglot"], any_way_paper.prototype_semantic(1))
PRESETS["omniglot_mixup"] = (*PRESETS["omniglot_semantic"], any_way_paper.MIXUP)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return choose_preset(PRESETS, preset)
