"""The recommended config: one Conv4 for any way and any shot, from the parts of both papers.

    python -m anyway_jax.main --config=configs/variadic.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/variadic.py:omniglot_2  # makes variadic-omniglot
    python -m anyway_jax.main --config=configs/variadic.py:mini_imagenet
    python -m anyway_jax.main --config=configs/variadic.py:folder --config.data.dir=my_classes

It is BANDE, trained on ways and shots drawn at random, with unlabelled images. Characters are
warped and mirrored. `omniglot_2` starts from a ProtoNet, and the presets for photographs from
pre-training. The quick start and the shorter `omniglot` have one stage, and add the semantic loss.
It runs on a CPU. docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import pretrain
from anyway_jax.configs._pieces import FEATURES, OMNIGLOT, cosine_schedule
from anyway_jax.runs.presets import Piece, Presets, Recipe

CHARACTERS: Piece = {
    "encoder.initializer": "xavier",
    "optimizer.weight_decay": 1e-4,
    # Images are the cost, and many classes with few images each teach the most.
    "train": {"queries": 1, "meta_batch": 1, "warp": 0.1, "mirror": True},
    "val": {"shots": (1,), "queries": 5, "unlabelled": 0},
    "eval.fit_to_data": True,
}
UNLABELLED: Piece = {
    "train.unlabelled": 1,
    "train.distractors": 5,
    "train.unlabelled_chance": 0.15,
}
VARIADIC: Piece = {
    "learner": {"name": "bande", "semantic_weight": 0.01, "semantic_rate": 0.01},
    **CHARACTERS,
    **UNLABELLED,
}

QUICK: Piece = {
    "train": {"ways": (20, 40), "shots": (1,), "queries": 2},
    "val": {"every": 100, "ways": (20,)},
    "eval": {"ways": (5, 20), "shots": (1, 5)},
}
LONG: Piece = {
    "train": {"ways": (60, 120), "shots": (1, 1, 1, 1, 2), "log_every": 100},
    "val": {"every": 1000, "ways": (20,), "episodes": 1500},
    "eval": {"ways": (5, 20), "shots": (1, 5), "queries": 15, "episodes": 1000},
}
WIDER: Piece = {
    **pretrain.ENCODER,
    "data.image_size": 32,  # At 28 pixels, two of the poolings drop a row and a column.
    "features.length": 1.0,
    "val.every": 2000,
}
PROTOTYPES: Piece = {  # BANDE without unlabelled images, and with one cluster per class
    "learner": {"name": "protonet", "temperature": 0.08, "learn_temperature": True},
}

ON_PROTOTYPES: Piece = {
    "pretrain": "variadic:omniglot_prototypes",
    # The features have length 1, so squared distances lie between 0 and 4.
    "learner": {"name": "bande", "variance": 0.011},
    "learner.threshold": 0.28,  # Chosen on validation classes: docs/results.md.
    "val.every": 500,
}

ON_PHOTOS: Piece = {
    # The features have length 1, so squared distances lie between 0 and 4.
    "features": {"length": 1.0, "mirror": True},
    "learner": {"name": "bande", "variance": 0.1, "threshold": 2.2},
    "train": {"ways": (8, 12), "shots": (1, 4), "queries": 2, "log_every": 20},
    "train.unlabelled": 2,
    "train.distractors": 3,
    "train.unlabelled_chance": 0.15,
    "val": {"ways": (5,), "shots": (1, 5), "queries": 15, "unlabelled": 0, "episodes": 1000},
}
UNKNOWN_SIZE: Piece = {
    "source.name": "meta_dataset",
    "train": {"init_from": "variadic-mini-imagenet", "meta_batch": 1},
    "eval": {"protocols": ("meta_dataset",), "episodes": 600},
}
ON_ARRAYS: Piece = {
    "data.name": "arrays",
    "encoder": {"name": "mlp", "dropout": 0.1},
    "learner.name": "bande",
    "train": {"ways": (10,), "shots": (1, 4), "meta_batch": 2},
    "val": {"ways": (5,), "shots": (1, 5)},
    "eval": {"shots": (1, 5), "queries": 15, "fit_to_data": True},
}
ON_FEATURES: Piece = {
    "learner": {"name": "bande", "variance": 0.1},
    "train": {"ways": (20,), "shots": (1,), "meta_batch": 1},
    "val.ways": (5,),
}


def on_photos(data: str, pretraining: str, steps: int) -> Recipe:
    """Pre-training, and then so many updates on episodes."""
    schedule = cosine_schedule(steps, 2e-4)
    own = {"data.name": data, "val.every": steps}
    return pretrain.fine_tuning(pretraining), ON_PHOTOS, schedule, own


ON_MINI = on_photos("mini_imagenet", "mini_imagenet", 300)
PRESETS = Presets(
    recipes={
        "": (VARIADIC, QUICK, cosine_schedule(300, 4e-3)),
        "omniglot": (VARIADIC, LONG, OMNIGLOT, cosine_schedule(16_000, 4e-3)),
        "omniglot_prototypes": (
            *(CHARACTERS, LONG, OMNIGLOT, WIDER, PROTOTYPES),
            cosine_schedule(56_000, 4e-3),
        ),
        "omniglot_2": (
            *(CHARACTERS, UNLABELLED, LONG, OMNIGLOT, WIDER, ON_PROTOTYPES),
            cosine_schedule(1000, 1e-4),
        ),
        "mini_imagenet": ON_MINI,
        "mini_imagenet_meta_dataset": (*ON_MINI, UNKNOWN_SIZE),
        "cars": on_photos("cars", "cars", 200),
        # Cars is about the size of a collection of one's own.
        "folder": (
            *on_photos("folder", "cars", 200),
            {"eval.fit_to_data": True, "learner.threshold": None},
        ),
        "features": (FEATURES, ON_FEATURES),
        "arrays": (ON_ARRAYS, cosine_schedule(2000, 3e-3)),
    }
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
