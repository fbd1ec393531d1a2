"""Any-way MAML: one model for any number of classes (Lee et al., 2024).

    python -m anyway_jax.main --config=configs/amaml.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/amaml.py:omniglot
    python -m anyway_jax.main --config=configs/amaml.py:cars_1shot  # the paper's recipe
    python -m anyway_jax.main --config=configs/amaml.py:cars_1shot_mixup_to_cub

The paper's 1-shot presets take two to seven hours on two cores. At 5 ways it reports 50.24% on
Cars and 48.33% on mini-ImageNet. docs/maml.md says where they depart from it.
"""

from collections.abc import Callable
from functools import partial

from ml_collections import ConfigDict

from anyway_jax.configs import _rivals as rivals
from anyway_jax.configs import pretrain
from anyway_jax.configs._pieces import FEATURES, OMNIGLOT, cosine_schedule, shots
from anyway_jax.runs.presets import Piece, Presets, Recipe

# The paper's recipe. Its baselines, in fmaml.py and protonet.py, share the parts that fit them.

DATA_SETS = ("mini_imagenet", "tiered_imagenet", "cars", "cub")
TEST_WAYS = (3, 5, 10)

ANY_WAY: Piece = {
    "learner": {"name": "maml", "outputs": 30},
    "train": {"ways": (3, 5, 7, 9), "meta_batch": 4},
    "eval.ways": TEST_WAYS,
}
INNER_LOOP: Piece = {
    "learner": {"inner_steps": 3, "inner_rate": 0.01, "reduction": "sum", "reuse_outputs": False},
    "learner.transductive": True,
    "learner.head_start": "learned",
    # An output meets a random class in every task, so at the full rate it gathers mostly noise.
    "optimizer": {"parts": ("head",), "part_rates": (1e-4,)},
}
SCHEDULE: Piece = {
    "train": {"steps": 12_000, "meta_batch": 4, "queries": 5, "log_every": 100},
    "optimizer": {"learning_rate": 1e-3, "schedule": "cosine"},
    "val": {"every": 500, "episodes": 200, "queries": 5},
    "eval": {"queries": 15, "episodes": 2000},
}
ON_IMAGENET: Piece = {"train.steps": 40_000}
"""Its subsets have at least five times the training images of Cars or CUB."""


def benchmark(method: Recipe, data: str, shot: int) -> Recipe:
    """Table 2: a method on one of the paper's data sets."""
    longer = ON_IMAGENET if data.endswith("imagenet") else {}
    return *method, SCHEDULE, longer, {"data.name": data}, shots(shot)


def transfer(data: str) -> Piece:
    """Table 3. As there, tiered-ImageNet's test keeps the classes that mini-ImageNet trains on."""
    return {"eval.data.name": data, "eval.keep_seen": data == "tiered_imagenet"}


def semantic_classifier(config: ConfigDict) -> Piece:
    """Tables 4 and 7: λ of MAML's semantic loss."""
    return {"learner.semantic_weight": 0.1 if config.train.shots == (1,) else 0.5}


def semantic_memory(config: ConfigDict) -> Piece:
    """Table 4: λ of a prototype method's, and the rate of its moving average of prototypes."""
    weight, rate = (0.01, 0.01) if config.train.shots == (1,) else (0.1, 0.05)
    return {"learner": {"semantic_weight": weight, "semantic_rate": rate}}


def with_semantics(semantic: Callable[[ConfigDict], Piece]) -> dict[str, Callable[..., Piece]]:
    """Table 4: the semantic loss, and mixup on top of it."""
    return {"semantic": semantic, "mixup": lambda config: semantic(config) | {"train.mixup": 0.5}}


def ensemble(method: str, _: ConfigDict, size: int) -> Piece:
    """Table 5: so many assignments vote at 5 ways."""
    return {"eval": {"ways": (5,), "learner": {"ensemble": method, "ensemble_size": size}}}


PAPER: Recipe = (ANY_WAY, INNER_LOOP, {"val.ways": TEST_WAYS})
TRANSFERS = {f"to_{data}": transfer(data) for data in DATA_SETS}
SMALL: Piece = {
    "data.image_size": 42,
    "train.steps": 4000,
    "val": {"every": 200, "episodes": 100},
    "eval.episodes": 1000,
}
"""The scale at which the scoreboard compares the methods: a third of the cost per update."""
SMALL_MAML: Piece = {
    **SMALL,
    "learner.inner_rate": 0.04,
    "optimizer": {"parts": (), "part_rates": ()},
}

# Our own recipes, which take minutes.

ONE_STEP: Piece = {"learner": {"inner_steps": 1, "inner_rate": 0.5}}
QUICK: Piece = {"train.steps": 200, "val": {"every": 100, "episodes": 32}, "eval.episodes": 300}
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
    **cosine_schedule(300, 1e-4),
    "learner": {"head_start": "prototypes", "head_std": 0.0, "inner_rate": 0.01},
    "features.frozen_statistics": True,
    "train": {"meta_batch": 2, "queries": 3},
}
ON_OMNIGLOT: Piece = {
    **OMNIGLOT,
    "train.init_from": "variadic-omniglot-small",
    "train": {"warp": 0.1, "ways": (9, 60), "queries": 1},
    "learner": {"fixed_blocks": 2, "prototype_scale": 0.15, "head_rate_per_way": 0.02},
    "val": {"every": 300, "ways": (100,), "episodes": 50, "queries": 5},
    "eval": {"ways": (100,), "queries": 15, "episodes": 2000},
}
ON_MINI: Piece = {
    "data.name": "mini_imagenet",
    "features": {"length": 2.0, "mirror": True},
    "learner": {"fixed_blocks": 3, "head_rate_per_way": 1.0},
    # With init_from=None, the pre-training of that shipped model is made afresh.
    "train": {"init_from": "variadic-mini-imagenet", "ways": (5, 9), "shots": (1, 4)},
    "val": {"every": 300, "ways": (5,), "shots": (1, 5), "queries": 5, "episodes": 300},
}
ON_FEATURES: Piece = {
    "learner": {"head_start": "prototypes", "prototype_scale": 5.0, "head_std": 0.0},
    "learner.inner_rate": 0.1,
    "learner.head_rate_per_way": 1.0,
}

PRESETS = Presets(
    recipes={
        "": (ANY_WAY, ONE_STEP, QUICK),
        **{f"{data}_1shot": partial(benchmark, PAPER, data) for data in DATA_SETS},
        "omniglot": (ANY_WAY, ONE_STEP, SMALL_IMAGES),
        "omniglot_unlimited": (ANY_WAY, ONE_STEP, SMALL_IMAGES, UNLIMITED),
        "omniglot_pretrained": (ANY_WAY, ONE_STEP, PRETRAINED, ON_OMNIGLOT),
        "mini_imagenet": (
            *(ANY_WAY, ONE_STEP, pretrain.fine_tuning("mini_imagenet")),
            *(PRETRAINED, ON_MINI),
        ),
        "features": (ANY_WAY, FEATURES, ON_FEATURES, {"val.ways": (5,), "eval.ways": (5,)}),
        "mini_imagenet_plain": rivals.on_mini_imagenet(rivals.ANY_WAY, {}, 0.003),
    },
    changes={
        **TRANSFERS,
        **with_semantics(semantic_classifier),
        **{f"{method}12": partial(ensemble, method) for method in ("logits", "softmax", "max")},
        "20outputs": lambda _, outputs: {"learner.outputs": outputs},  # Table 6
        "small": SMALL_MAML,
    },
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
