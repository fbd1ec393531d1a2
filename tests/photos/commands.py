"""What a user does between commands, and a look into the model file."""

import collections
import contextlib
import csv
import hashlib
import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from anyway_jax.photos.answers.file import read_album
from anyway_jax.storage import checksum

CLASSES = ["2", "=1+1 é & 猫", "Dog"]
PILE = Path("pile", "day 1", "más")
FIT = "fit labelled --unlabelled=pile --encoder=NETWORK --model=m"
PREDICT = "predict pile --model=m --out=out.csv"


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def correct(path, corrections):
    """Fills in cells, and saves the table as a European Excel does."""
    rows = [r | {"corrected": corrections.get(Path(r["path"]).stem, "")} for r in rows_of(path)]
    with Path(path).open("w", encoding="utf-16", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def type_over(path, labels):
    """Changes the label column as a text editor would, and leaves all else as it was."""
    rows = [r | {"label": labels.get(Path(r["path"]).stem, r["label"])} for r in rows_of(path)]
    write_table(path, rows)


def as_format_1(path):
    """Drops the columns that the first release did not write."""
    write_table(path, [dict(list(row.items())[:8]) for row in rows_of(path)])


def write_table(path, rows):
    with Path(path).open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def album(model="m"):
    """No command prints each photo's label without sorting a pile, so the tests read the file."""
    return read_album(Path(model))


def label(path):
    """The label of a file, or of the pile's photo with this stem."""
    path = Path(path) if "/" in str(path) else PILE / f"{path}.PNG"
    return album().log.label_of(hashlib.sha256(path.read_bytes()).digest())


def labels(model="m"):
    """The label of each photo that the model has learned, by its file's name."""
    stored = album(model)
    pairs = zip(stored.photos.names, stored.labels(), strict=True)
    return {Path(name).name: label for name, label in pairs if label}


def counts():
    return dict(collections.Counter(filter(None, album().labels())))


@contextlib.contextmanager
def editing(model, version=3):
    """Yields a model file's document, and writes it back with a sound checksum."""
    arrays = safetensors.numpy.load_file(model)
    document = json.loads(arrays["document"].tobytes())
    yield document
    arrays["document"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    metadata = {"kind": "anyway_jax photo model", "format": str(version)}
    safetensors.numpy.save_file(arrays, model, metadata | {"sha256": checksum(arrays)})
