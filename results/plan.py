"""Every run behind docs/results.md: its config, what shortens it, and its further tests."""

import dataclasses
from pathlib import Path
from typing import Any

RECORDS = Path(__file__).parent / "runs"
UNFINISHED = Path(__file__).parent / "unfinished"
HEAD_RECORDS = Path(__file__).parent / "heads.json"
SHIPPED = Path(__file__).parents[1] / "anyway_jax" / "weights"

Changes = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One training run. `tests` are `eval.*` changes; a `shipped` one goes in the package.

    `pretraining` names the experiment that is its config's first stage, so that runs can share it.
    """

    config: str
    changes: Changes = dataclasses.field(default_factory=dict)
    tests: tuple[Changes, ...] = ()
    shipped: bool = False
    pretraining: str | None = None


def steps(count: int, **more: Any) -> Changes:
    """A shortened schedule. Write the dots of other keys as double underscores."""
    return {"train.steps": count, **{key.replace("__", "."): value for key, value in more.items()}}


def cosine(count: int, **more: Any) -> Changes:
    """Twice the authors' learning rate, falling along a cosine in place of their halving."""
    schedule = {"learning_rate": 2e-3, "schedule": "cosine", "decay_steps": count}
    return steps(count, **more) | {f"optimizer.{key}": value for key, value in schedule.items()}


LABELLED_ONLY: Changes = {"unlabelled": 0, "distractors": 0}
FEW_WAYS: Changes = {**LABELLED_ONLY, "ways": (5, 20), "shots": (1, 5), "queries": 15}
WAYS: Changes = {**LABELLED_ONLY, "ways": (5, 10, 20, 50, 100, 200), "shots": 1, "queries": 5}
WAYS |= {"episodes": 200}
SEMI_WAYS: Changes = {"ways": (10, 20, 50, 100, 200), "episodes": 100}
ALL_CLASSES: Changes = {"protocols": "all_classes", "shots": (1, 5, 10), "queries": 10}
ALL_CLASSES |= {"episodes": 20}
CLUSTERING: Changes = {"protocols": "clustering", "ways": (10, 100, 200), "episodes": 100}
DISCOVERY: Changes = {"protocols": "discovery", "ways": (5, 20, 100), "shots": 1, "episodes": 100}
ONE_VARIANCE: Changes = {**DISCOVERY, "learner.unlabelled_variance": None}
MEASURED: Changes = {**DISCOVERY, "head.name": "bande"}
PAPER_SIGMAS: Changes = {"learner.alpha": 0.1, "learner.unlabelled_variance": 5.0}
PAPER_SIGMAS |= {"eval.learner.unlabelled_variance": None}
TRANSDUCTIVE: Changes = {"learner.transductive": True}
THRESHOLDS = (0.2, 0.24, 0.28, 0.32)
THRESHOLD_TESTS = [{**DISCOVERY, "split": "val", "learner.threshold": one} for one in THRESHOLDS]
ENSEMBLES = (1, 2, 3, 6, 12)
CARS: Changes = {"data.name": "cars"}
UNLABELLED: Changes = {"ways": 5, "unlabelled": 5, "distractors": 5}
FORTY_CARS: Changes = {**CARS, "ways": 40, "shots": 1, "queries": 5, "episodes": 100}

SEMI_SUPERVISED = cosine(20_000, eval__episodes=2000)
VARIANT = steps(4000, eval__episodes=2000)
SMALL_RESNET: Changes = {
    **steps(1000, optimizer__decay_steps=1000, val__every=1000),
    "encoder.name": "resnet12",
    "encoder.channels": 16,
    "train.stage_sizes": (32, 48),
    "train.stage_steps": (600, 340),
}

PLAN: dict[str, Experiment] = {
    "variadic-omniglot": Experiment(
        "variadic:omniglot",
        PAPER_SIGMAS,
        tests=(WAYS, ALL_CLASSES, CLUSTERING, DISCOVERY),
        shipped=True,
    ),
    "prototypes-omniglot": Experiment("variadic:omniglot_prototypes", {"eval.split": "val"}),
    "variadic-omniglot-2": Experiment(
        "variadic:omniglot_2",
        tests=(WAYS, ALL_CLASSES, CLUSTERING, DISCOVERY, *THRESHOLD_TESTS),
        shipped=True,
        pretraining="prototypes-omniglot",
    ),
    "bande-omniglot": Experiment(
        "bande:omniglot",
        SEMI_SUPERVISED,
        (FEW_WAYS, WAYS, SEMI_WAYS, ALL_CLASSES, CLUSTERING, DISCOVERY, ONE_VARIANCE, MEASURED),
        shipped=True,
    ),
    "amaml-omniglot": Experiment(
        "amaml:omniglot",
        TRANSDUCTIVE | {"eval.learner.transductive": False},
        tests=tuple({"ways": 5, "learner.ensemble_size": size} for size in ENSEMBLES),
        shipped=True,
    ),
    "amaml-unlimited-omniglot": Experiment(
        "amaml:omniglot_pretrained", tests=(WAYS,), shipped=True
    ),
    "pretrain-mini": Experiment("pretrain:mini_imagenet"),
    "variadic-mini-imagenet": Experiment(
        "variadic:mini_imagenet", tests=(UNLABELLED,), shipped=True, pretraining="pretrain-mini"
    ),
    "amaml-mini-imagenet": Experiment("amaml:mini_imagenet", tests=(FORTY_CARS,), shipped=True),
    "pretrain-cars": Experiment("pretrain:cars"),
    "variadic-cars": Experiment("variadic:cars", pretraining="pretrain-cars"),
    "resnet12-mini": Experiment("pretrain:mini_imagenet", SMALL_RESNET),
    "amaml-unlimited": Experiment(
        "amaml:omniglot_unlimited", TRANSDUCTIVE, tests=({"ways": (10, 50)},)
    ),
    "protonet-omniglot": Experiment(
        "protonet:omniglot", SEMI_SUPERVISED, (FEW_WAYS, WAYS, SEMI_WAYS, ALL_CLASSES)
    ),
    "soft-kmeans-omniglot": Experiment("soft_kmeans:omniglot", SEMI_SUPERVISED, (SEMI_WAYS,)),
    "protonet-plain": Experiment("protonet:omniglot", VARIANT),
    "protonet-semantic": Experiment("protonet:omniglot_semantic", VARIANT),
    "protonet-mixup": Experiment("protonet:omniglot_mixup", VARIANT),
}
for _name, _loss in {"bande-paper": "best-per-class", "bande-algorithm1": "all-clusters"}.items():
    PLAN[_name] = Experiment(
        "bande:omniglot", {"eval.episodes": 2000, "learner.loss": _loss}, (SEMI_WAYS, ALL_CLASSES)
    )

# What the longer Omniglot recipe changes, one thing after another, on validation classes.
RECIPE: dict[str, tuple[str, Changes]] = {
    "recipe-start": ("`variadic:omniglot`", {}),
    "recipe-filters": ("32 to 256 filters", {"encoder.channels": 32, "encoder.growth": 2}),
    "recipe-plain": ("No semantic loss", {"learner.semantic_weight": 0.0}),
    "recipe-length": (
        "Features of length 1",
        {"features.length": 1.0, "learner.variance": 0.04, "learner.unlabelled_variance": None}
        | {"learner.threshold": 4.1},
    ),
    "recipe-pixels": ("32 pixels", {"data.image_size": 32}),
}
_so_far = steps(2000, optimizer__decay_steps=2000, val__every=2000, eval__split="val")
_so_far |= PAPER_SIGMAS | {
    "eval.ways": 20,
    "eval.shots": 1,
    "eval.queries": 5,
    "eval.episodes": 2000,
}
for _name, (_, _changes) in RECIPE.items():
    _so_far = _so_far | _changes
    PLAN[_name] = Experiment(
        "variadic:omniglot", _so_far, (ALL_CLASSES | {"shots": 10, "episodes": 5},)
    )

# The CIFAR experiment, on mini-ImageNet's training classes, with a smaller network and schedule.
MANY_SHOT: Changes = {
    **steps(6000, val__every=1000, encoder__depth=16, encoder__width=1),
    "data.name": "mini_imagenet",
    "data.image_size": 32,
}
PLAN["bande-many-shot"] = Experiment(
    "bande:cifar100",
    MANY_SHOT | {"optimizer.decay_at": 2400, "optimizer.decay_every": 1200},
    ({"head.name": "protonet"},),
)
PLAN["supervised-many-shot"] = Experiment(
    "supervised:cifar100",
    MANY_SHOT | {"optimizer.decay_at": (1800, 3600, 4800), "val.ways": 64},
    ({"learner.readout": "prototypes"},),
)

# MAML's rivals: each one's name in the table, its form, and its preset.
RIVALS = {
    "rival-maml-fixed": ("MAML", "5-way", "fmaml:mini_imagenet_plain"),
    "rival-maml": ("", "any-way", "amaml:mini_imagenet_plain"),
}
for _config, _title in {
    "anil": "ANIL",
    "boil": "BOIL",
    "meta_sgd": "Meta-SGD",
    "layer_rates": "Rates per layer and step",
}.items():
    RIVALS[f"rival-{_config}-fixed"] = (_title, "5-way", f"{_config}:mini_imagenet_fixed")
    RIVALS[f"rival-{_config}"] = ("", "any-way", f"{_config}:mini_imagenet")
RIVALS["rival-unicorn"] = ("UNICORN-MAML", "5-way", "unicorn:mini_imagenet")
PLAN |= {name: Experiment(preset) for name, (_, _, preset) in RIVALS.items()}

# Any-way against fixed-way MAML. One inner rate validates best for all four.
MAML = {"any-way": "amaml:omniglot", "fixed-3": "fmaml:omniglot_3way", "fixed-5": "fmaml:omniglot"}
MAML["fixed-10"] = "fmaml:omniglot_10way"
RATES, CHOSEN_RATE = (0.1, 0.3, 1.0), 0.1


def maml(model: str, rate: float, **more: Any) -> Changes:
    validated = {"val__ways": (3, 5, 10)} if model == "any-way" else {}
    return steps(1000, learner__inner_rate=rate, **validated, **more) | TRANSDUCTIVE


for _model, _config in MAML.items():
    for _rate in RATES:
        PLAN[f"tuning-{_model}-{_rate}"] = Experiment(
            _config, maml(_model, _rate, eval__split="val", eval__episodes=300)
        )
    for _seed in range(3):
        PLAN[f"{_model}-seed{_seed}"] = Experiment(_config, maml(_model, CHOSEN_RATE, seed=_seed))
for _part in ("semantic", "mixup"):
    PLAN[f"any-way-{_part}"] = Experiment(f"amaml:omniglot_{_part}", maml("any-way", CHOSEN_RATE))

BASELINES = ("maml_retrained", "reptile", "graph_network", "memory_network", "supervised")
for _config in BASELINES:
    _own = TRANSDUCTIVE if _config in ("maml_retrained", "reptile") else {}
    PLAN[f"short-{_config}"] = Experiment(f"{_config}:omniglot_short", _own)
    PLAN[f"short-{_config}-untrained"] = Experiment(f"{_config}:omniglot_short", steps(0) | _own)
