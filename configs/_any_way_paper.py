"""The set-up of Any-Way Meta Learning (Lee et al., 2024). docs/maml.md has our departures."""

from collections.abc import Callable

from anyway_jax.configs._pieces import Piece, Presets, shots

DATA_SETS = ("mini_imagenet", "tiered_imagenet", "cars", "cub")
SHOTS = (1, 5)
TEST_WAYS = (3, 5, 10)
TRANSFERS = {
    "mini_imagenet": ("tiered_imagenet", "cars"),
    "cars": ("cub", "mini_imagenet"),
}
"""Table 3: what a model trained on one data set is also tested on."""

UPDATES = 15_000
SCHEDULE: Piece = {
    "train": {"steps": UPDATES, "meta_batch": 4, "queries": 5, "log_every": 100},
    "optimizer": {"learning_rate": 1e-3, "schedule": "cosine"},
    "val": {"every": 500, "episodes": 200, "queries": 5},
    "eval": {"queries": 15, "episodes": 2000},
}
INNER_LOOP: Piece = {
    "learner": {"inner_steps": 3, "inner_rate": 0.01, "reduction": "sum", "reuse_outputs": False},
    "learner.transductive": True,
    "learner.head_start": "learned",
}
MIXUP: Piece = {"train.mixup": 0.5}


def maml_semantic(shot: int) -> Piece:
    """λ of the semantic classifier."""
    return {"learner.semantic_weight": 0.1 if shot == 1 else 0.5}


def prototype_semantic(shot: int) -> Piece:
    """λ and the moving average's rate of the memory of class prototypes."""
    weight, rate = (0.01, 0.01) if shot == 1 else (0.1, 0.05)
    return {"learner": {"semantic_weight": weight, "semantic_rate": rate}}


def _transfer(data: str) -> Piece:
    """As in the paper, tiered-ImageNet's test keeps the classes that mini-ImageNet trains on."""
    return {"eval.data.name": data, "eval.keep_seen": data == "tiered_imagenet"}


def benchmarks(
    method: tuple[Piece, ...],
    semantic: Callable[[int], Piece],
    *,
    suffix: str = "",
    data_sets: tuple[str, ...] = DATA_SETS,
) -> Presets:
    """A method on each data set and shot: plain, with semantic classes, with mixup, and across."""
    presets: Presets = {}
    for data in data_sets:
        for shot in SHOTS:
            plain = (*method, SCHEDULE, {"data.name": data}, shots(shot))
            variants = {"": (), "_semantic": (semantic(shot),), "_mixup": (semantic(shot), MIXUP)}
            for variant, pieces in variants.items():
                name = f"{data}_{shot}shot{suffix}{variant}"
                presets[name] = (*plain, *pieces)
                for other in TRANSFERS.get(data, ()):
                    presets[f"{name}_to_{other}"] = (*presets[name], _transfer(other))
    return presets
