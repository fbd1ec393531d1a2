"""The papers' tables by name, and which of their figures is for the method and test of any run.

A figure matches on the method, the encoder, the data, the share of labels, and the ways and shots
of training and test. The optimizer, its schedule, step sizes and the number of queries are free.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from anyway_jax.errors import InputError, unknown_name
from anyway_jax.reports import any_way, bande
from anyway_jax.reports.comparison import Cell, Condition
from anyway_jax.reports.scoreboard import Scoreboard
from anyway_jax.runs.config import Flat, flattened
from anyway_jax.runs.evaluating import tested_settings
from anyway_jax.runs.factories import import_file
from anyway_jax.runs.plan import Entry, Table
from anyway_jax.runs.presets import load_config

Page = Table | Scoreboard

TABLES: Mapping[str, Callable[[], Page]] = {
    f"{paper}:{make.__name__}": make
    for paper, module in (("any-way", any_way), ("bande", bande))
    for make in module.TABLES
}
_DRAWINGS = ("any-way:figure1", "any-way:figure2", "bande:figure1")


def find_tables(names: Sequence[str]) -> dict[str, Page]:
    """A paper's name stands for all its tables, and "bande:figure2" for both of its parts.

    A Python file stands where a paper does, if it has `TABLES`: functions that each make one.
    """
    found: dict[str, Page] = {}
    for given in names:
        file, is_file, rest = given.rpartition(".py")
        tables = _tables_in(Path(f"{file}.py").expanduser()) if is_file else TABLES
        name = Path(file).name + rest if is_file else given.lower()
        if name in _DRAWINGS:
            raise InputError(f"{name} is a drawing of the method, and has no runs.")
        papers = {one: one.partition(":")[0] for one in tables}
        matches = [one for one in tables if name in (one, papers[one], one.rstrip("ab"))]
        if not matches:
            raise unknown_name("table", name, {*papers, *papers.values()})
        found |= {one: tables[one]() for one in matches}
    return found


def _tables_in(path: Path) -> dict[str, Callable[[], Page]]:
    if not (tables := getattr(import_file(path), "TABLES", None)):
        raise InputError(f"{path} has no TABLES, the functions that each make a table of runs.")
    return {f"{path.stem}:{make.__name__}": make for make in tables}


# Several tables may print a figure for one run, and they do not always agree. The first counts.
_SOURCES = {
    **{f"any-way:table{n}": f"Any-Way, Table {n}" for n in (2, 3, 4, 7, 1, 5, 6)},
    **{f"bande:table{n}": f"BANDE, Table {n}" for n in (6, 4, 5, 1, 2, 3)},
    "bande:figure3": "BANDE, section 1",
    "bande:cifar": "BANDE, section 4.2",
}
_VARIES_THE_BATCH = "BANDE, Table 6"

_MUST_EQUAL = {
    "data": ("name", "image_size", "split_by"),
    "encoder": ("name", "channels", "blocks", "strided", "pool", "growth", "depth", "width"),
    "features": (
        "pool",
        "unit_cells",
        "centre",
        "whiten",
        "length",
        "mirror",
        "frozen_statistics",
        "learn_metric",
    ),
    "learner": (
        *("name", "head", "temperature", "clustering", "threshold", "cumulative", "distractor"),
        *("outputs", "head_start", "transductive", "first_order", "fixed_blocks"),
        *("keep_unused_outputs", "ensemble", "ensemble_size"),
    ),
    "train": (
        *("ways", "shots", "labelled_fraction", "unlabelled", "unlabelled_chance", "imbalance"),
        *("init_from", "warp", "crop", "flip", "mirror", "resized_crop", "jitter", "augment"),
        "stage_sizes",
    ),
    **dict.fromkeys(("pretrain.learner", "source", "step_rule"), ("name",)),
}
_ONLY_ON_OR_OFF = (
    *("train.mixup", "train.subclasses", "learner.semantic_weight"),
    *("learner.alpha", "learner.variance", "learner.unlabelled_variance"),
)


@dataclasses.dataclass(frozen=True)
class Published:
    """An accuracy or NMI from 0 to 1, where it is printed, and its cell with that cell's config."""

    value: float
    source: str
    entry: Entry
    config: Flat

    def is_of(self, test: Condition) -> bool:
        """Whether that is its test."""
        config, entry = self.config, self.entry
        wanted = {
            "dataset": config["eval.data.name"] or config["data.name"],
            "split": "test",
            "protocol": config["eval.protocols"][0],
            "way": entry.way,
            "shot": entry.shot,
        }
        if test.protocol == "episodic":
            wanted["way"] = entry.way or config["eval.ways"][0]
            wanted["shot"] = entry.shot or config["eval.shots"][0]
            others = ("unlabelled", "distractors", "subclasses", "imbalance")
            wanted |= {name: config[f"eval.{name}"] for name in others}
        elif test.protocol == "clustering":
            wanted["unlabelled"] = config["eval.images_per_class"]
        return all(value in (None, getattr(test, name)) for name, value in wanted.items())


@functools.cache
def figures(trained_on: str = "") -> list[Published]:
    """Those that the papers' authors measured, on one data set or on all.

    Only the configs that can match are made, since a preset's name begins with its data set.
    """
    found, load = [], functools.cache(lambda preset: flattened(load_config(preset)))
    for name, source in _SOURCES.items():
        for entry in TABLES[name]().entries():
            run, printed = entry.run, entry.field != "purity" and entry.published
            if run and printed and run.preset.partition(":")[2].startswith(trained_on):
                config = {**load(run.preset), **entry.test}
                found.append(Published(printed / entry.units[0], source, entry, config))
    return found


def published_for(cell: Cell) -> Published | None:
    """The figure that a paper gives for this cell's method and protocol, if any."""
    config = cell.variant.config
    method = _method(config, cell.rows[0]["settings"])
    for figure in figures(config["data.name"]):
        batch = config["train.meta_batch"] == figure.config["train.meta_batch"]
        same = figure.is_of(cell.condition) and (batch or figure.source != _VARIES_THE_BATCH)
        if same and method == _method(figure.config, tested_settings(figure.config)):
            return figure
    return None


def _method(config: Flat, tested: Flat) -> Flat:
    """What makes a run the method of a paper, under the learner's settings in its test."""
    config = config | {f"learner.{key}": value for key, value in tested.items()}
    keys = [f"{section}.{name}" for section, names in _MUST_EQUAL.items() for name in names]
    facts = {key: config.get(key) or None for key in keys}
    facts |= {key: bool(config.get(key)) for key in _ONLY_ON_OR_OFF}
    if config["learner.name"] == "protonet":  # It never reads unlabelled images.
        del facts["train.unlabelled"]
    if config["train.ways"] != (facts["learner.outputs"],):  # Or else there is one assignment.
        facts["learner.assignments"] = config.get("learner.assignments")
    return facts
