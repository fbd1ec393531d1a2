"""Supervised softmax training, tested as a classifier or through prototypes.

    python -m anyway_jax.main --config=configs/supervised.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/supervised.py:omniglot_all_classes
    python -m anyway_jax.main --config=configs/supervised.py:cifar10

The CIFAR presets need an accelerator; the BANDE paper reports 95.1% on CIFAR-10 and 81.2% on
CIFAR-100. docs/results.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _baselines as baselines
from anyway_jax.configs import bande as paper
from anyway_jax.runs.presets import Piece, Presets, Recipe


def batch(way: int, shot: int, queries: int) -> Piece:
    """An episode serves as a batch of way × (shot + queries) images."""
    return {"train": {"ways": (way,), "shots": (shot,), "queries": queries, "meta_batch": 1}}


SUPERVISED: Piece = {"learner.name": "supervised", "val": {"ways": (5,), "queries": 5}}
EPOCH = 45_000 // 128  # A tenth of CIFAR's training images is held out for validation.
WIDE_RESNET_SCHEDULE: Piece = {
    "train.steps": 200 * EPOCH,
    "optimizer": {
        **paper.SGD["optimizer"],
        "learning_rate": 0.1,
        "schedule": "steps",
        "decay_at": (60 * EPOCH, 120 * EPOCH, 160 * EPOCH),
        "decay_factor": 0.2,
    },
}
CLASSIFIER: Piece = {"eval.learner.readout": "classifier"}


def wide_resnet(data: str, classes: int, images: Piece) -> Recipe:
    """Tested through the training images' class means, unless `CLASSIFIER` follows."""
    own = {"data.name": data, "val": {"ways": (classes,), "shots": (20,)}}
    return SUPERVISED, baselines.LONG_RUN, paper.WIDE_RESNET, own, images


CONV4 = (SUPERVISED, paper.RMSPROP, batch(64, 1, 1))
CIFAR10 = (*wide_resnet("cifar10", 10, batch(10, 6, 7)), WIDE_RESNET_SCHEDULE)
CIFAR100 = (*wide_resnet("cifar100", 100, batch(64, 1, 1)), WIDE_RESNET_SCHEDULE)
PRESETS = Presets(
    recipes={
        **baselines.recipes(CONV4, baselines.short_run(1500), paper.OMNIGLOT_SCHEDULE),
        "mini_imagenet_shot_sweep": (
            *(SUPERVISED, paper.RMSPROP, paper.MINI_SCHEDULE, paper.SHOT_SWEEP),
            batch(64, 1, 1),
        ),
        "mini_imagenet_many_shot": (
            *(SUPERVISED, batch(64, 1, 1)),
            *(*paper.SMALL_MANY_SHOT, CLASSIFIER),
        ),
        "cifar10": (*CIFAR10, CLASSIFIER),
        "cifar100": (*CIFAR100, CLASSIFIER),
        "cifar10_prototypes": CIFAR10,
        "cifar100_prototypes": CIFAR100,
    },
    changes={
        **paper.VARIADIC_TESTS,
        "fewer_labels": {"train.labelled_fraction": paper.UNLABELLED["train"]["labelled_fraction"]},
    },
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return PRESETS.config(preset)
