"""Every config key that is not a factory's keyword, with its default and its limit.

Some defaults follow from other keys, and a config holds None for those. See docs/configs.md.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from anyway_jax.encoders.pretrained.files import locate
from anyway_jax.encoders.pretrained.network import own_size
from anyway_jax.errors import InputError, require_at_least, require_choice
from anyway_jax.runs.factories import keys_of_own_code, mixed_names
from anyway_jax.training.optimizers import Optimizer
from anyway_jax.training.stepper import Execution

PROTOCOLS = ("episodic", "all_classes", "many_shot", "clustering", "discovery", "meta_dataset")
_PHOTOS_OF_ANY_SIZE = ("folder", "cars", "cars_by_make", "cub", "tfds")
_SMALL_BATCH = 32
_LORA_FACTOR = 100
"""How much faster than published weights LoRA's terms may learn. They are few, and start at 0."""
LIMITS = {
    **dict.fromkeys(("image_size", "stage_sizes"), 2048),
    "crop": 256,
    "meta_batch": 4096,
    "outputs": 100_000,
    **dict.fromkeys(("batch", "tasks_at_once", "inner_batch"), 65_536),
    **dict.fromkeys(("channels", "features", "hidden", "growth", "edge_width"), 16_384),
    **dict.fromkeys(("blocks", "layers", "width"), 64),
    **dict.fromkeys(("depth", "ensemble_size"), 1000),
    **dict.fromkeys(("inner_steps", "steps_per_dispatch"), 1_000_000),
    **dict.fromkeys(("episodes", "slots"), 10_000_000),
}
"""The most that a key may be, by its last part. Absurd sizes are refused before any is tried."""
_LARGEST_COUNT = 2**31 - 1


def _require_counts(section: str, settings: Any, minimum: int, *names: str) -> None:
    """Checks numbers and tuples of numbers, skipping those that are left to their default."""
    for name in names:
        value = getattr(settings, name)
        if value == ():
            raise InputError(f"{section}.{name} is empty. Give at least one number, such as (5,).")
        if value is not None:
            lowest = min(value) if isinstance(value, tuple) else value
            require_at_least(minimum, **{f"{section}.{name}": lowest})


def _require_seed(key: str, seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise InputError(f"{key} must lie between 0 and {2**32 - 1}, but is {seed}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Data:
    """`data.*`: the data set to train on."""

    name: str = "glyphs"
    dir: str | None = None
    image_size: int | None = None
    split_by: str = "class"
    split_seed: int = 0
    min_images: int | None = None

    def __post_init__(self) -> None:
        _require_counts("data", self, 1, "image_size", "min_images")
        _require_seed("data.split_seed", self.split_seed)
        require_choice("data.split_by", self.split_by, ("class", "image"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeatureSteps:
    """`features.*`: what follows the encoder. These are the fields of `Features`."""

    pool: str | None = None
    unit_cells: bool = False
    centre: bool = False
    whiten: float | None = None
    length: float | None = None
    mirror: bool = False
    frozen_statistics: bool | None = None
    learn_metric: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Train:
    """`train.*`: the training episodes and their number."""

    steps: int = 1000
    meta_batch: int = 1
    batch: int | None = None
    ways: tuple[int, ...] = (5,)
    shots: tuple[int, ...] = (1,)
    queries: int = 5
    labelled_fraction: float = 1.0
    unlabelled: int = 0
    unlabelled_chance: float = 1.0
    distractors: int = 0
    subclasses: int = 0
    balanced: bool = True
    imbalance: float = 0.0
    mixup: float = 0.0
    crop: int = 0
    flip: bool = False
    warp: float = 0.0
    mirror: bool = False
    resized_crop: float | None = None
    jitter: float = 0.0
    augment: str | None = None
    stage_sizes: tuple[int, ...] = ()
    stage_steps: tuple[int, ...] = ()
    init_from: str | None = None
    freeze: tuple[str, ...] = ()
    log_every: int = 20
    checkpoint_seconds: float = 180.0

    def __post_init__(self) -> None:
        _require_counts("train", self, 1, "meta_batch", "ways", "shots", "queries", "log_every")
        _require_counts("train", self, 0, "steps", "unlabelled", "distractors", "subclasses")
        _require_counts("train", self, 0, "mixup", "crop", "warp", "checkpoint_seconds")
        _require_counts("train", self, 0, "imbalance")
        _require_counts("train", self, 1, "batch")
        if len(self.stage_sizes) != len(self.stage_steps):
            raise InputError(
                "train.stage_steps needs a number of updates for each size in train.stage_sizes, "
                f"but they are {self.stage_steps} and {self.stage_sizes}."
            )
        if self.stage_sizes:
            _require_counts("train", self, 1, "stage_sizes", "stage_steps")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Val:
    """`val.*`: the validation that picks the best weights. None follows `train`."""

    every: int = 100
    episodes: int = 100
    ways: tuple[int, ...] | None = None
    shots: tuple[int, ...] | None = None
    queries: int | None = None
    unlabelled: int | None = None
    distractors: int | None = None

    def __post_init__(self) -> None:
        _require_counts("val", self, 1, "every", "episodes", "ways", "shots", "queries")
        _require_counts("val", self, 0, "unlabelled", "distractors")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalData:
    """`eval.data.*`: the data set to test on. None follows `data`."""

    name: str | None = None
    dir: str | None = None
    min_images: int | None = None

    def __post_init__(self) -> None:
        _require_counts("eval.data", self, 1, "min_images")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Eval:
    """`eval.*`: the test at the end of training, and `anyway-jax evaluate`."""

    protocols: tuple[str, ...] = ("episodic",)
    split: str = "test"
    seed: int = 0
    episodes: int | None = None
    ways: tuple[int, ...] = (5,)
    shots: tuple[int, ...] = (1,)
    queries: int = 5
    unlabelled: int = 0
    distractors: int = 0
    subclasses: int = 0
    balanced: bool = True
    without_superclasses: tuple[str, ...] = ()
    images_per_class: int = 5
    fit_to_data: bool = False
    imbalance: float = 0.0
    within_superclass: bool = False
    keep_seen: bool = False

    def __post_init__(self) -> None:
        _require_counts("eval", self, 1, "episodes", "ways", "shots", "queries", "images_per_class")
        _require_counts("eval", self, 0, "unlabelled", "distractors", "subclasses", "imbalance")
        _require_seed("eval.seed", self.seed)
        require_choice("eval.split", self.split, ("train", "val", "test", "all"))
        for name in self.protocols:
            require_choice("protocol in eval.protocols", name, PROTOCOLS)


SECTIONS: dict[str, Any] = {
    "data": Data,
    "features": FeatureSteps,
    "train": Train,
    "optimizer": Optimizer,
    "val": Val,
    "eval": Eval,
    "eval.data": EvalData,
    "execution": Execution,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A whole config, checked. The dictionaries hold a factory's name and its keywords."""

    seed: int
    data: Data
    features: FeatureSteps
    train: Train
    optimizer: Optimizer
    val: Val
    eval: Eval
    eval_data: EvalData
    execution: Execution
    learner: dict[str, Any]
    encoder: dict[str, Any]
    step_rule: dict[str, Any]
    source: dict[str, Any]
    eval_learner: dict[str, Any]
    eval_head: dict[str, Any]

    def __post_init__(self) -> None:
        _require_seed("seed", self.seed)


def with_derived(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config, with the defaults that follow from other keys worked out."""
    data = config["data.name"]
    follows = config["encoder.name"] == "pretrained" and config["data.image_size"] is None
    rules = {
        "optimizer.decay_steps": max(config["train.steps"], 1),
        "data.image_size": side_of_network(config) if follows and has_any_size(data) else None,
        "features.frozen_statistics": _keeps_statistics(config),
    }
    unset = {key: value for key, value in rules.items() if config[key] is None}
    return {**config, **unset, **_gentle_rate(config)}


def is_fine_tuning(config: Mapping[str, Any]) -> bool:
    """Whether the run trains an encoder that has been trained before."""
    earlier = config["train.init_from"] or "pretrain.train.steps" in config
    return bool(earlier) or _tunes_published_weights(config)


def _tunes_published_weights(config: Mapping[str, Any]) -> bool:
    if config["encoder.name"] != "pretrained":
        return False
    return not config["encoder.frozen"] or config["encoder.lora_rank"] > 0


def has_any_size(data: str) -> bool:
    """Whether its photos are read at a published network's side. A mixture follows its first."""
    return mixed_names(data)[0].partition(":")[0] in _PHOTOS_OF_ANY_SIZE


def side_of_network(config: Mapping[str, Any]) -> int:
    """The side of the images that the config's published network takes."""
    source, revision = config["encoder.source"], config["encoder.revision"]
    return config["encoder.image_size"] or own_size(locate(source, revision))


def _keeps_statistics(config: Mapping[str, Any]) -> bool:
    """Whether the encoder's batch statistics are better than those of so small a support.

    Another run's may be of other data. An inner loop needs the batch's own, to bound its steps.
    """
    if not is_fine_tuning(config) or config["train.init_from"]:
        return False
    if config["train.batch"] or "learner.inner_steps" in config:
        return False
    ways, shots = (min(config[f"train.{key}"], default=1) for key in ("ways", "shots"))
    return ways * shots * max(config["train.subclasses"], 1) < _SMALL_BATCH


def _gentle_rate(config: Mapping[str, Any]) -> dict[str, Any]:
    """Published weights become a part with a rate of its own, unless the config names one."""
    most, parts = config["optimizer.pretrained_rate"], config["optimizer.parts"]
    is_share = config["learner.name"] == "reptile"  # Its rate is a share of the inner loop's steps.
    if most is None or "encoder" in parts or is_share or not _tunes_published_weights(config):
        return {}
    most *= _LORA_FACTOR if config["encoder.lora_rank"] else 1
    rate = min(most, config["optimizer.learning_rate"])
    return {
        "optimizer.parts": (*parts, "encoder"),
        "optimizer.part_rates": (*config["optimizer.part_rates"], rate),
    }


def require_within_limits(config: Mapping[str, Any]) -> None:
    """Checks every whole number but the seeds and the settings of the user's own factories."""
    own = keys_of_own_code(config)
    for key, value in config.items():
        name = key.rpartition(".")[2]
        if "seed" in name or key.startswith(own):
            continue
        limit = LIMITS.get(name, _LARGEST_COUNT)
        for number in value if isinstance(value, tuple) else (value,):
            if type(number) is int and number > limit:
                raise InputError(f"{key} must be at most {limit:,}, but is {number:,}.")
