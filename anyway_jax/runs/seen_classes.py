"""`classes.json`: the classes that a run and its ancestors were trained on.

A class is known by its name, whatever its capitals, spaces and super-class. Under a name such as
"7" or "class_07", it is known by 16 of its examples instead, if they come in the same size. So one
class under two names is missed.
"""

import json
import re
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from anyway_jax.datasets.loading import whereabouts
from anyway_jax.datasets.names import some
from anyway_jax.errors import InputError
from anyway_jax.progress import notice
from anyway_jax.runs import run_folder, shipped
from anyway_jax.runs.config import complete, settings_from
from anyway_jax.runs.data import Split, load_split, members
from anyway_jax.storage import read_json, write_json

FORMAT = 1
FILE = "classes.json"

_NUMBERED = re.compile(r"[^\W\d]*\W*\d{1,5}(\.0)?")
_TURN = re.compile(r"/rot\d{3}$")
_EXAMPLES = 16


def marks_of(split: Split) -> set[str]:
    """What its classes are known by in any data set: a name, or "name#CRC" of some examples.

    The examples stand in where a name such as "7" or "class_07" would be another class's elsewhere.
    They are those with the lowest CRC, so their order does not matter.
    """
    marks = set()
    for number, name in enumerate(split.class_names):
        if _NUMBERED.fullmatch(name):
            marks |= {f"{name}#{crc}" for crc in sorted(_examples(split, number))[:_EXAMPLES]}
        else:
            marks.add(_plain(name))
    return marks


def among(split: Split, marks: Collection[str]) -> np.ndarray:
    """Which of its classes have those marks."""
    known = {mark.rpartition("#")[2] for mark in marks if "#" in mark}

    def has_marks(number: int, name: str) -> bool:
        if not _NUMBERED.fullmatch(name):
            return _plain(name) in marks
        own = _examples(split, number) if known else set()
        # Two classes may share an example, so under another number it takes many.
        many = max(min(len(own), _EXAMPLES) // 2, 2)
        return len(own & known) >= many or any(f"{name}#{crc}" in marks for crc in own)

    return np.array([has_marks(*pair) for pair in enumerate(split.class_names)])


def leave_out(split: Split, seen: np.ndarray, remedy: str, *, can: bool = True) -> None:
    """Says that the classes which `among` found are left out, or refuses if too few would stay."""
    names = np.array(split.class_names)[seen].tolist()
    fact = (
        f"{len(names)} of the {len(seen)} classes in the {split.name} split of "
        f"{split.dataset} have trained this model or one that it started from: {some(names)}"
    )
    if np.sum(~seen) < 2 or not can:
        raise InputError(f"{fact}. {remedy}")
    notice(f"Note: {fact}. They are left out.")


def _examples(split: Split, number: int) -> set[str]:
    index, examples = split.pool.index, np.asarray(split.pool.examples)
    rows = np.asarray(index.rows)[int(index.starts[number]) :][: int(index.sizes[number])]
    return {f"{zlib.crc32(examples[row].tobytes()):08x}" for row in rows}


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
    return marks_of(split) | ancestral(stored.config["train.init_from"], folder)


def ancestral(init_from: str | None, heir: Path) -> set[str]:
    """The marks of the run that another starts from, as far as they can be known."""
    if not init_from or Path(init_from).expanduser().resolve() == heir.resolve():
        return set()
    return trained_on(init_from) or set()
