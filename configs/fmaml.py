"""Fixed-way MAML (Finn et al., 2017): the any-way paper's baseline, one model per way.

    python -m anyway_jax.main --config=configs/fmaml.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/fmaml.py:omniglot
    python -m anyway_jax.main --config=configs/fmaml.py:mini_imagenet_5shot_10way

The paper's 1-shot presets take hours on two cores. At 5 ways it reports 49.19% on Cars and 46.86%
on mini-ImageNet. docs/maml.md says where they depart from it.
"""

from functools import partial

from ml_collections import ConfigDict

from anyway_jax.configs import _rivals as rivals
from anyway_jax.configs import amaml as paper
from anyway_jax.configs._pieces import FEATURES
from anyway_jax.runs.presets import Piece, Presets, Recipe


def fixed_way(way: int) -> Piece:
    """One output per class."""
    return {"learner.outputs": way, "train.ways": (way,), "eval.ways": (way,)}


MAML: Piece = {
    "learner": {"name": "maml", "assignments": 1, "reuse_outputs": False},
    "train.meta_batch": 4,
    **fixed_way(5),
}
PAPER: Recipe = (MAML, paper.INNER_LOOP)
QUICK: Piece = {"train.steps": 300, "val.episodes": 50, "eval": {"ways": (3, 5), "episodes": 300}}

PRESETS = Presets(
    recipes={
        "": (MAML, QUICK),
        **{f"{data}_1shot": partial(paper.benchmark, PAPER, data) for data in paper.DATA_SETS},
        "omniglot": (MAML, paper.SMALL_IMAGES),
        "features": (MAML, FEATURES, paper.ON_FEATURES),
        "mini_imagenet_plain": rivals.on_mini_imagenet(rivals.FIXED_WAY, {}, 0.3),
    },
    changes={
        "10way": lambda _, way: fixed_way(way),
        **paper.TRANSFERS,
        **paper.with_semantics(paper.semantic_classifier),
        "small": paper.SMALL_MAML,
        # Table 1: a test at fewer ways, and with the spare outputs left in its softmax.
        "fewer": {"eval.ways": (3, 5)},
        "unmasked": {"eval.learner.keep_unused_outputs": True},
    },
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
