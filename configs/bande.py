"""BANDE: multi-modal prototypes for any shot, any way and any share of labels (Allen et al.).

    python -m anyway_jax.main --config=configs/bande.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/bande.py:omniglot
    python -m anyway_jax.main --config=configs/bande.py:omniglot_cumulative_all_classes

The omniglot preset is semi-supervised, with distractors; the paper reports 98.9% at 5 ways and 1
shot. It runs on a CPU. docs/results.md has our measurements.
"""

from collections.abc import Callable
from functools import partial

from ml_collections import ConfigDict

from anyway_jax.configs import amaml
from anyway_jax.configs._pieces import OMNIGLOT, cosine_schedule, task
from anyway_jax.runs.presets import Piece, Presets, Recipe

# The method, with the paper's α and σ for each kind of image.

BANDE: Piece = {
    "learner": {"name": "bande", "alpha": 0.1, "variance": 5.0, "unlabelled_variance": 5.0},
    "learner.epsilon": 1e-3,
    "learner.components": "fixed",
}
ON_MINI: Piece = {
    "learner": {"alpha": 1e-5, "variance": 15.0, "unlabelled_variance": 15.0},
    "learner.learn_unlabelled_variance": True,
}
ON_CIFAR: Piece = {"learner": {"alpha": 0.01, "variance": 1.0, "unlabelled_variance": 1.0}}

# The paper's experiments, which the configs of its baselines share.

RMSPROP: Piece = {
    "encoder.initializer": "xavier",
    "optimizer": {"name": "rmsprop", "learning_rate": 1e-3, "clip_norm": 1000.0},
    "train.meta_batch": 1,
}
OMNIGLOT_SCHEDULE: Piece = {
    **OMNIGLOT,
    "train": {"steps": 20_000, "log_every": 100},
    "optimizer": {"schedule": "steps", "decay_at": (4000,), "decay_every": 2000},
    "val": {"every": 500, "episodes": 500},
}
MINI_SCHEDULE: Piece = {
    "data.name": "mini_imagenet",
    "train": {"steps": 100_000, "queries": 5, "log_every": 100},
    "optimizer": {"schedule": "steps", "decay_at": (40_000,), "decay_every": 20_000},
    "val": {"every": 2000, "episodes": 500},
    "eval.queries": 5,
}
UNLABELLED: Piece = {
    "train": {"labelled_fraction": 0.4, "unlabelled": 5, "distractors": 5},
    "eval": {"unlabelled": 5, "distractors": 5},
}
SMALL: Piece = {
    **cosine_schedule(10_000, 1e-3),
    "data.image_size": 42,
    "val": {"every": 1000, "episodes": 300},
}
"""The scale at which the scoreboard compares the methods on mini-ImageNet."""
QUICK: Piece = {"train.steps": 600, "val": {"every": 200, "episodes": 200}, "eval.ways": (5, 20)}

ALPHABETS: Piece = {
    "train": {"ways": (10,), "subclasses": 10, "queries": 1},
    # The validation split has five alphabets, and Gurmukhi has characters among the training ones.
    "val": {"ways": (5,), "every": 200, "episodes": 100},
    "eval": {"ways": (10,), "subclasses": 10, "queries": 5, "without_superclasses": ("Gurmukhi",)},
}
SUPERCLASSES: Piece = {  # CIFAR-100, split by super-class. A held-out split has four, of 5 classes.
    "data.name": "fc100",
    "train": {"ways": (4,), "subclasses": 5, "queries": 2},
    "eval": {"ways": (4,), "subclasses": 5, "queries": 5},
}
MAKES: Piece = {  # Three models under each label. A held-out split has six makes with so many.
    "data.name": "cars_by_make",
    **cosine_schedule(5000, 1e-3),
    "train": {"ways": (5,), "subclasses": 3, "shots": (5,), "queries": 3, "log_every": 100},
    "val": {"every": 250, "episodes": 200},
    "eval": {"ways": (5,), "subclasses": 3, "shots": (5,), "queries": 5},
}
MIXED_SHOTS: Piece = {
    "train": {"subclasses": 20, "balanced": False, "queries": 5},
    "eval.balanced": False,
}
CHARACTERS: Piece = {"eval": {"ways": (20,), "subclasses": 0, "balanced": True, "queries": 18}}

WAY_SWEEP: Piece = {"eval.ways": (5, 10, 20, 50, 100, 200)}
SHOT_SWEEP: Piece = {"eval.shots": (1, 2, 5, 10, 20, 50)}
ALL_CLASSES: Piece = {"eval": {"protocols": ("all_classes",), "shots": (1, 5, 10), "queries": 10}}
CLUSTERING: Piece = {"eval": {"protocols": ("clustering",), "ways": (10, 100, 200)}}
DISCOVERY: Piece = {**WAY_SWEEP, "eval.protocols": ("discovery",)}

MANY_SHOT: Piece = {
    "data.split_by": "image",
    "train": {"crop": 4, "flip": True},
    "eval.protocols": ("many_shot",),
}
WIDE_RESNET: Piece = {
    **MANY_SHOT,
    "encoder": {"name": "wide_resnet", "depth": 28, "width": 10, "dropout": 0.3},
}
SGD: Piece = {"optimizer": {"name": "sgd", "momentum": 0.9, "weight_decay": 5e-4}}
SMALL_MANY_SHOT: Recipe = (
    *(MANY_SHOT, SGD, cosine_schedule(10_000, 0.1, warmup=200)),
    {"data": {"name": "mini_imagenet", "image_size": 32}, "train.log_every": 100},
    {"val": {"ways": (64,), "shots": (20,), "queries": 5, "every": 1000, "episodes": 20}},
)
"""The CIFAR experiment on other images, with a Conv4."""


def omniglot(method: Piece, shot: int, way: int = 5) -> Recipe:
    """Table 4. Every drawing that is not in the support is a query."""
    queries = {"train.queries": 20 - shot, "eval.queries": 19 - shot}
    batch = {"train.meta_batch": 8 if way == 5 else 1}
    return method, RMSPROP, OMNIGLOT_SCHEDULE, task(way, shot), queries, batch


def omniglot_semi(method: Piece, shot: int, way: int = 5) -> Recipe:
    """Table 5. Support and queries share the 8 labelled drawings of a training class."""
    queries = {"train.queries": 8 - shot, "eval.queries": 9 - shot}
    return *omniglot(method, shot, way), UNLABELLED, queries


def small(config: ConfigDict) -> Piece:
    """Shrinks the paper's mini-ImageNet runs. The others are on the scoreboard as they are."""
    is_long = config.train.steps == MINI_SCHEDULE["train"]["steps"]
    return SMALL if is_long and config.data.name == "mini_imagenet" else {}


def brief(config: ConfigDict) -> Piece:
    """A fifth of the schedule, with the same decay."""
    keys = ("decay_every", "decay_steps", "warmup_steps")
    spans = {key: config.optimizer[key] // 5 for key in keys if config.optimizer[key]}
    spans["decay_at"] = tuple(step // 5 for step in config.optimizer.decay_at)
    return {"train.steps": config.train.steps // 5, "optimizer": spans}


def experiments(
    method: Piece, *, on_mini: Piece | None = None, on_cifar: Piece | None = None
) -> dict[str, Recipe | Callable[..., Recipe]]:
    """The recipes of one method, given its settings on larger images."""
    alphabets = (method, RMSPROP, OMNIGLOT_SCHEDULE, ALPHABETS)
    photos = (method, on_mini or {}, RMSPROP)

    def mini(shot: int) -> Recipe:
        return *photos, MINI_SCHEDULE, task(5, shot)

    def cifar(data: str, way: int) -> Recipe:
        wide = (method, on_cifar or {}, RMSPROP, MINI_SCHEDULE, WIDE_RESNET)
        return *wide, {"data.name": data}, task(way, 2)

    return {
        # One episode to an update, as in the authors' code.
        "omniglot": (*omniglot_semi(method, 1), {"train.meta_batch": 1}),
        "omniglot_1shot": partial(omniglot, method),
        "omniglot_1shot_20way": partial(omniglot, method),
        "omniglot_semi_1shot": partial(omniglot_semi, method),
        "omniglot_semi_1shot_20way": partial(omniglot_semi, method),
        "omniglot_alphabets": alphabets,
        "omniglot_alphabets_mixed_shots": (*alphabets, MIXED_SHOTS),
        "mini_imagenet_1shot": mini,
        "mini_imagenet_semi_1shot": lambda shot: (*mini(shot), UNLABELLED),
        "mini_imagenet_shot_sweep": (*mini(1), UNLABELLED, SHOT_SWEEP),
        "mini_imagenet_many_shot": (
            *(method, on_mini or {}, *SMALL_MANY_SHOT),
            {"train": {"ways": (20,), "shots": (2,)}, "optimizer.clip_norm": 5.0},
        ),
        "cifar10": cifar("cifar10", 10),
        "cifar100": cifar("cifar100", 20),
        "cars_by_make": (*photos, MAKES),
        "fc100_superclasses": (method, RMSPROP, MINI_SCHEDULE, SUPERCLASSES),
    }


VARIADIC_TESTS = {"way_sweep": WAY_SWEEP, "all_classes": ALL_CLASSES, "discovery": DISCOVERY}
"""Figures 2 (a), 3 and 4."""
TESTS = {**VARIADIC_TESTS, "clustering": CLUSTERING, "to_characters": CHARACTERS}
SCALES = {"small": small, "brief": brief}
CUMULATIVE: Piece = {"learner.cumulative": True}

PRESETS = Presets(
    recipes={
        "": (BANDE, RMSPROP, UNLABELLED, QUICK),
        **experiments(BANDE, on_mini=ON_MINI, on_cifar=ON_CIFAR),
    },
    changes={
        **TESTS,
        "hard_hard": {"learner.clustering": "hard-hard"},  # Table 1
        "soft_soft": {"learner": {"clustering": "soft-soft", "alpha": 1.0, "loss": "all-clusters"}},
        "alpha0.9": lambda _, alpha: {"learner.alpha": alpha},
        "cumulative": CUMULATIVE,  # BANDE-C, and then with the paper's own mean and γ
        "printed": {
            **CUMULATIVE,
            "learner": {"cumulative_mean": "printed", "cumulative_gamma": "printed"},
        },
        **amaml.with_semantics(amaml.semantic_memory),
        **SCALES,
    },
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
