"""Prototypical networks (Snell et al., 2017): the baseline of both papers.

    python -m anyway_jax.main --config=configs/protonet.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/protonet.py:omniglot

The omniglot preset sees 40% of the labels, as BANDE's does; that paper reports 97.8% at 5 ways and
1 shot. Presets with anyway in their name follow the any-way paper instead.
"""

from functools import partial

from ml_collections import ConfigDict

from anyway_jax.configs import amaml, bande, variadic
from anyway_jax.configs._pieces import FEATURES, cosine_schedule
from anyway_jax.runs.presets import Piece, Presets, Recipe

PROTONET: Piece = {"learner.name": "protonet"}
IN_ANY_WAY_PAPER: Recipe = (PROTONET, {"learner.temperature": 1.0, "eval.ways": (5, 10)})
ON_FEATURES: Recipe = (FEATURES, variadic.ON_FEATURES, PROTONET, {"learner.temperature": 0.2})
LORA: Piece = {
    "data.name": "cars",
    "encoder": {"name": "pretrained", "lora_rank": 8, "last_blocks": 4},
    **cosine_schedule(300, 1e-3),
    # With train.init_from, the metric has had far more examples than it sees here.
    "optimizer.parts": ("encoder/metric_of_features",),
    "optimizer.part_rates": (2e-4,),
    "train": {"ways": (16,), "queries": 2, "log_every": 25},
    "val.every": 150,
}


def accumulated(shot: int, classes: int, way: int) -> Recipe:
    """Table 6 of the BANDE paper: so many classes to an update, and so many to an episode."""
    return (
        *bande.omniglot(PROTONET, shot, way),
        # An episode's gradients grow with the square of its way, hence 16 episodes and not 4.
        {"train.meta_batch": (classes // max(way, 1)) ** 2},
        {"eval": {"ways": (5, 20), "shots": (1, 5), "queries": 14}},
    )


def small(config: ConfigDict) -> Piece:
    """The scale of either paper's scoreboard. Only BANDE's recipes train without Adam."""
    return amaml.SMALL if config.optimizer.name == "adam" else bande.small(config)


PRESETS = Presets(
    recipes={
        "": (PROTONET, bande.RMSPROP, bande.QUICK),
        "features": ON_FEATURES,
        "lora": (*ON_FEATURES, LORA),
        **bande.experiments(PROTONET),
        "omniglot_1shot_batch20_episode5": accumulated,
        **{
            f"{data}_1shot_anyway": partial(amaml.benchmark, IN_ANY_WAY_PAPER, data)
            for data in amaml.DATA_SETS
        },
    },
    changes={
        **bande.TESTS,
        "cumulative": bande.CUMULATIVE,
        **amaml.TRANSFERS,
        **amaml.with_semantics(amaml.semantic_memory),
        "small": small,
        "brief": bande.brief,
    },
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
