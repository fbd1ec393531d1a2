"""`classes.json`: the classes that a run and its ancestors were trained on."""

import json
import re
from pathlib import Path

import numpy as np

from anyway_jax.checksums import checksum
from anyway_jax.datasets.loading import whereabouts
from anyway_jax.errors import InputError
from anyway_jax.experiment import run_folder, shipped
from anyway_jax.experiment.config import complete, settings_from
from anyway_jax.experiment.data import Split, load_split, members
from anyway_jax.experiment.stored_json import read_json, write_json

FORMAT = 1
FILE = "classes.json"

_NUMBERED = re.compile(r"[^\W\d]*\W*\d{1,5}(\.0)?")
_TURN = re.compile(r"/rot\d{3}$")
_EXAMPLES = 3


def marks_of(split: Split) -> list[str]:
    """What each class is known by in any data set: its name, or its first examples.

    The examples stand in where a name such as "7" or "class_07" would be another class's elsewhere.
    """
    index = split.pool.index

    def content(number: int) -> str:
        rows = np.asarray(index.rows)[int(index.starts[number]) :][: int(index.sizes[number])]
        return "#" + checksum({"": np.asarray(split.pool.examples[np.sort(rows)[:_EXAMPLES]])})[:16]

    names = enumerate(split.class_names)
    return [content(n) if _NUMBERED.fullmatch(name) else _plain(name) for n, name in names]


def _plain(name: str) -> str:
    """Without its turn, its spelling and its super-class, unless a number needs that."""
    name = _TURN.sub("", name)
    name = re.sub(r"[\s_-]", "", name if name[-1:].isdigit() else name.rpartition("/")[2])
    return name.casefold() if len(name) > 1 else name  # A set of letters has both "A" and "a".


def read_marks(folder: Path) -> set[str] | None:
    """Those that the run folder holds, if it does."""
    if not (folder / FILE).exists():
        return None
    marks = read_json(folder / FILE, FORMAT, required="trained_on")["trained_on"]
    if not isinstance(marks, list) or not all(isinstance(mark, str) for mark in marks):
        raise InputError(f"{folder / FILE} is damaged: it holds no list of classes. Move it away.")
    return set(marks)


def write_marks(folder: Path, marks: set[str]) -> None:
    """Replaces the file."""
    document = {"format": FORMAT, "trained_on": sorted(marks)}
    write_json(folder / FILE, json.dumps(document, indent=0))


def trained_on(run: str | Path) -> set[str] | None:
    """A run's marks. Without the file they come from its data, or are None if that has changed."""
    folder = shipped.folder_of(run) or Path(run).expanduser()
    if (marks := read_marks(folder)) is not None or not (folder / run_folder.CONFIG).exists():
        return marks
    stored = run_folder.read_stored(folder)
    data = settings_from(
        complete({k: v for k, v in stored.config.items() if k[:5] == "data."})
    ).data
    if not all(one.dir or whereabouts(one.name) == "here" for one in members(data)):
        return None
    try:
        split = load_split(data, "train")
    except InputError:
        return None
    if split.fingerprint != stored.fingerprints.get("train"):
        return None
    return set(marks_of(split)) | ancestral(stored.config["train.init_from"], folder)


def ancestral(init_from: str | None, heir: Path) -> set[str]:
    """The marks of the run that another starts from, as far as they can be known."""
    if not init_from or Path(init_from).expanduser().resolve() == heir.resolve():
        return set()
    return trained_on(init_from) or set()
