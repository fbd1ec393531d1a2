"""Prototypical networks (Snell et al., 2017): the baseline of both papers.

    python -m anyway_jax.main --config=configs/protonet.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/protonet.py:omniglot

The omniglot preset sees 40% of the labels, as BANDE's does; that paper reports 97.8% at 5 ways and
1 shot. Presets with anyway in their name follow the any-way paper instead.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _any_way_paper as any_way_paper
from anyway_jax.configs import _bande_paper as paper
from anyway_jax.configs._pieces import Piece, Presets
from anyway_jax.runs.presets import choose_preset

PROTONET: Piece = {"learner.name": "protonet"}
AS_IN_ANY_WAY_PAPER: Piece = {"learner.temperature": 1.0, "eval.ways": (5, 10)}


PRESETS: Presets = {"": (PROTONET, paper.RMSPROP, paper.QUICK), **paper.experiments(PROTONET)}
PRESETS |= paper.with_memory(PRESETS)
PRESETS["omniglot_semantic"] = (*PRESETS["omniglot"], any_way_paper.prototype_semantic(1))
PRESETS["omniglot_mixup"] = (*PRESETS["omniglot_semantic"], any_way_paper.MIXUP)

for _shot in (1, 5):  # Table 6 of the BANDE paper: classes per update, and per episode
    for _classes, _way in ((20, 20), (20, 5), (5, 5)):
        PRESETS[f"omniglot_{_shot}shot_batch{_classes}_episode{_way}"] = (
            PROTONET,
            *paper.supervised_omniglot(_way, _shot),
            # An episode's gradients grow with the square of its way, hence 16 episodes and not 4.
            {"train.meta_batch": (_classes // _way) ** 2},
            {"eval": {"ways": (5, 20), "shots": (1, 5), "queries": 14}},
        )

PRESETS |= any_way_paper.benchmarks(
    (PROTONET, AS_IN_ANY_WAY_PAPER),
    any_way_paper.prototype_semantic,
    suffix="_anyway",
    data_sets=("mini_imagenet", "cars"),
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return choose_preset(PRESETS, preset)
