"""Any-way MAML: one model for any number of classes (Lee et al., 2024).

    python -m anyway_jax.main --config=configs/amaml.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/amaml.py:omniglot
    python -m anyway_jax.main --config=configs/amaml.py:cars_1shot

The paper's 1-shot presets take about three hours on two cores. At 5 ways it reports 50.24% on Cars
and 48.33% on mini-ImageNet. docs/maml.md says where they depart from it.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _any_way_paper as paper
from anyway_jax.configs import _photos as photos
from anyway_jax.configs import _rivals as rivals
from anyway_jax.configs._pieces import OMNIGLOT, Piece, Presets, cosine_schedule
from anyway_jax.runs.presets import choose_preset

ANY_WAY: Piece = {
    "learner": {"name": "maml", "outputs": 30, "inner_steps": 1, "inner_rate": 0.5},
    "train": {"ways": (3, 5, 7, 9), "meta_batch": 4},
    "eval.ways": paper.TEST_WAYS,
}
QUICK: Piece = {
    "train.steps": 200,
    "val": {"every": 100, "episodes": 32},
    "eval.episodes": 300,
}
SMALL_IMAGES: Piece = {**OMNIGLOT, "learner.inner_rate": 0.1, "train.steps": 5000, "val.every": 200}
UNLIMITED: Piece = {
    "learner": {"head_start": "prototypes", "inner_rate": 0.1, "head_rate_per_way": 0.02},
    "learner.prototype_scale": 0.15,  # At 1 the softmax saturates, and little is learned.
    "optimizer": {"learning_rate": 3e-3, "schedule": "cosine"},
    "train.steps": 2500,
    "val": {"every": 500, "ways": (100,), "episodes": 10},
    "eval": {"ways": (5, 20, 100, 200), "episodes": 100},
}
PRETRAINED: Piece = {
    "learner": {"head_start": "prototypes", "head_std": 0.0},
    "features.frozen_statistics": True,
    "train": {"meta_batch": 2, "queries": 3},
}
ON_OMNIGLOT: Piece = {
    "train": {"init_from": "variadic-omniglot", "warp": 0.1, "ways": (9, 60), "queries": 1},
    "learner": {
        "fixed_blocks": 2,
        "prototype_scale": 0.15,
        "inner_rate": 0.01,
        "head_rate_per_way": 0.02,
    },
    "val": {"every": 300, "ways": (100,), "episodes": 50, "queries": 5},
    "eval": {"ways": (100,), "queries": 15, "episodes": 2000},
}
ON_MINI: Piece = {
    "data.name": "mini_imagenet",
    "features": {"length": 2.0, "mirror": True},
    "learner": {"fixed_blocks": 3, "inner_rate": 0.01, "head_rate_per_way": 1.0},
    # With init_from=None, the pre-training of that shipped model is made afresh.
    "train": {"init_from": "variadic-mini-imagenet", "ways": (5, 9), "shots": (1, 4)},
    "val": {"every": 300, "ways": (5,), "shots": (1, 5), "queries": 5, "episodes": 300},
}

PRESETS: Presets = {
    "": (ANY_WAY, QUICK),
    "omniglot": (ANY_WAY, SMALL_IMAGES),
    "omniglot_semantic": (ANY_WAY, SMALL_IMAGES, paper.maml_semantic(1)),
    "omniglot_mixup": (ANY_WAY, SMALL_IMAGES, paper.maml_semantic(1), paper.MIXUP),
    "omniglot_unlimited": (ANY_WAY, SMALL_IMAGES, UNLIMITED),
    "omniglot_pretrained": (
        ANY_WAY,
        OMNIGLOT,
        PRETRAINED,
        ON_OMNIGLOT,
        cosine_schedule(300, 1e-4),
    ),
    "mini_imagenet": (
        *(ANY_WAY, photos.fine_tuning("mini_imagenet"), PRETRAINED, ON_MINI, photos.TEST),
        cosine_schedule(300, 1e-4),
    ),
    "mini_imagenet_plain": rivals.on_mini_imagenet(rivals.ANY_WAY, {}, 0.003),
    **paper.benchmarks(
        (ANY_WAY, paper.INNER_LOOP, {"val.ways": paper.TEST_WAYS}), paper.maml_semantic
    ),
}

for _source in ("mini_imagenet_5shot", "mini_imagenet_5shot_to_cars"):
    for _size in (1, 2, 3, 6, 12, 18):  # Table 5
        for _method in ("logits", "softmax", "max"):
            PRESETS[f"{_source}_{_method}{_size}"] = (
                *PRESETS[_source],
                {"eval": {"ways": (5,), "learner": {"ensemble": _method, "ensemble_size": _size}}},
            )
for _source in ("mini_imagenet_5shot", "mini_imagenet_5shot_to_cars", "cars_1shot"):
    for _outputs in (10, 20):  # Table 6
        PRESETS[f"{_source}_{_outputs}outputs"] = (*PRESETS[_source], {"learner.outputs": _outputs})


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return choose_preset(PRESETS, preset)
