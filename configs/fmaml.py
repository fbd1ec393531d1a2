"""Fixed-way MAML (Finn et al., 2017): the any-way paper's baseline, one model per way.

    python -m anyway_jax.main --config=configs/fmaml.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/fmaml.py:omniglot
    python -m anyway_jax.main --config=configs/fmaml.py:mini_imagenet_5shot_10way

The paper's 1-shot presets take hours on two cores. At 5 ways it reports 49.19% on Cars and 46.86%
on mini-ImageNet. docs/maml.md says where they depart from it.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _any_way_paper as paper
from anyway_jax.configs import _rivals as rivals
from anyway_jax.configs._pieces import OMNIGLOT, Piece, Presets, way_suffix
from anyway_jax.runs.presets import choose_preset


def fixed_way(way: int) -> Piece:
    """One output per class, and one assignment."""
    return {
        "learner": {"name": "maml", "outputs": way, "assignments": 1, "reuse_outputs": False},
        "train": {"ways": (way,), "meta_batch": 4},
        "eval.ways": (way,),
    }


QUICK: Piece = {"train.steps": 300, "val.episodes": 50, "eval": {"ways": (3, 5), "episodes": 300}}
SMALL_IMAGES: Piece = {**OMNIGLOT, "learner.inner_rate": 0.1, "train.steps": 5000, "val.every": 200}

PRESETS: Presets = {
    "": (fixed_way(5), QUICK),
    "omniglot_semantic": (fixed_way(5), SMALL_IMAGES, paper.maml_semantic(1)),
    "omniglot_mixup": (fixed_way(5), SMALL_IMAGES, paper.maml_semantic(1), paper.MIXUP),
    "mini_imagenet_plain": rivals.on_mini_imagenet(rivals.FIXED_WAY, {}, 0.3),
}

for _way in paper.TEST_WAYS:
    PRESETS[f"omniglot{way_suffix(_way)}"] = (fixed_way(_way), SMALL_IMAGES)
    PRESETS |= paper.benchmarks(
        (fixed_way(_way), paper.INNER_LOOP), paper.maml_semantic, suffix=way_suffix(_way)
    )

for _source in ("mini_imagenet_5shot_10way", "mini_imagenet_5shot_10way_to_cars"):  # Table 1
    PRESETS[f"{_source}_fewer"] = (*PRESETS[_source], {"eval.ways": (3, 5)})
    PRESETS[f"{_source}_fewer_unmasked"] = (
        *PRESETS[f"{_source}_fewer"],
        {"eval.learner.keep_unused_outputs": True},
    )


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return choose_preset(PRESETS, preset)
