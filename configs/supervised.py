"""Supervised softmax training, tested as a classifier or through prototypes.

    python -m anyway_jax.main --config=configs/supervised.py  # a quick start, offline
    python -m anyway_jax.main --config=configs/supervised.py:omniglot_all_classes
    python -m anyway_jax.main --config=configs/supervised.py:cifar10

The CIFAR presets need an accelerator; the BANDE paper reports 95.1% on CIFAR-10 and 81.2% on
CIFAR-100. docs/baselines.md has our measurements.
"""

from ml_collections import ConfigDict

from anyway_jax.configs import _bande_paper as paper
from anyway_jax.configs import _baselines as baselines
from anyway_jax.configs._pieces import Piece, Presets
from anyway_jax.runs.presets import choose_preset


def batch(way: int, shot: int, queries: int) -> Piece:
    """An episode serves as a batch of way × (shot + queries) images."""
    return {"train": {"ways": (way,), "shots": (shot,), "queries": queries, "meta_batch": 1}}


SUPERVISED: Piece = {"learner.name": "supervised", "val": {"ways": (5,), "queries": 5}}
EPOCH = 45_000 // 128  # A tenth of CIFAR's training images is held out for validation.
WIDE_RESNET_SCHEDULE: Piece = {
    "train.steps": 200 * EPOCH,
    "optimizer": {
        **paper.WIDE_RESNET_SGD["optimizer"],
        "learning_rate": 0.1,
        "schedule": "steps",
        "decay_at": (60 * EPOCH, 120 * EPOCH, 160 * EPOCH),
        "decay_factor": 0.2,
    },
}

PRESETS: Presets = baselines.first_presets(
    (SUPERVISED, paper.RMSPROP, batch(64, 1, 1)), baselines.short_run(1500), paper.OMNIGLOT_SCHEDULE
)
PRESETS |= baselines.variadic(PRESETS["omniglot"])
PRESETS["omniglot_all_classes_fewer_labels"] = (
    *PRESETS["omniglot_all_classes"],
    {"train.labelled_fraction": paper.UNLABELLED["train"]["labelled_fraction"]},
)
PRESETS["mini_imagenet_shot_sweep"] = (
    *(SUPERVISED, paper.RMSPROP, paper.MINI_SCHEDULE, paper.SHOT_SWEEP),
    batch(64, 1, 1),
)

for _data, _classes, _batch in (
    ("cifar10", 10, batch(10, 6, 7)),
    ("cifar100", 100, batch(64, 1, 1)),
):
    PRESETS[f"{_data}_prototypes"] = (
        *(SUPERVISED, baselines.LONG_RUN, paper.WIDE_RESNET, WIDE_RESNET_SCHEDULE, _batch),
        {"data.name": _data, "val": {"ways": (_classes,), "shots": (20,)}},
    )
    PRESETS[_data] = (*PRESETS[f"{_data}_prototypes"], {"eval.learner.readout": "classifier"})
PRESETS["mini_imagenet_many_shot"] = (
    *(SUPERVISED, baselines.LONG_RUN, paper.WIDE_RESNET, paper.SMALL_MANY_SHOT, batch(64, 1, 1)),
    *(paper.WIDE_RESNET_SGD, paper.SMALL_SCHEDULE),
    {"val": {"ways": (64,), "shots": (20,)}, "eval.learner.readout": "classifier"},
)


def get_config(preset: str = "") -> ConfigDict:
    """The quick start, or a preset."""
    return choose_preset(PRESETS, preset)
