"""Data that is already in arrays: feature vectors, signals or pixels."""

import collections
import contextlib
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax.datasets.image_set import ImageSet
from anyway_jax.datasets.names import clean_label, natural_order, some
from anyway_jax.datasets.selection import Group, Request, divide
from anyway_jax.datasets.splitting import split_named
from anyway_jax.datasets.tree import Tree
from anyway_jax.errors import InputError
from anyway_jax.progress import notice
from anyway_jax.storage import checksum, visible

ARRAYS = "arrays"
_HOW = "Write it as numpy.savez(path, examples=X, labels=y)."


def load_arrays(path: Path, split: str, split_by: str, seed: int) -> ImageSet:
    """One split of a .npz with "examples" and "labels", and perhaps "splits" and "superclasses"."""
    arrays = _read(path)
    examples, columns = _checked(arrays.pop("examples"), arrays, path)
    labels, splits = columns["labels"], np.full(len(examples), "train")
    if "splits" in columns:
        splits = _named_splits(columns["splits"], labels, split_by, path)
    classes: dict[str, dict[str, list[int]]] = collections.defaultdict(dict)
    for row, (part, label) in enumerate(zip(splits.tolist(), labels.tolist(), strict=True)):
        classes[part].setdefault(label, []).append(row)
    parts = {part: [Group(*one) for one in found.items()] for part, found in classes.items()}
    request = Request(name=ARRAYS, split=split, split_by=split_by, seed=seed, tree=Tree(path))
    rows = [row for group in divide(request, parts, str) for row in group.items]
    superclasses = columns["superclasses"][rows] if "superclasses" in columns else None
    return image_set(ARRAYS, split, examples[rows], labels[rows], superclasses)


def encoder_in(path: Path) -> str:
    """The encoder that `anyway-jax embed` made the file with. Empty for any other file."""
    unreadable = contextlib.suppress(OSError, zipfile.BadZipFile, zlib.error, ValueError, KeyError)
    with unreadable, path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return str(archive["encoder"])
    return ""


def image_set(
    name: str, split: str, examples: Any, labels: Any, superclasses: Any = None
) -> ImageSet:
    """Checks arrays, and groups them by class."""
    source = f"the {split} split of {name}"
    optional = {} if superclasses is None else {"superclasses": superclasses}
    examples, columns = _checked(examples, {"labels": labels, **optional}, source)
    names, ids = _numbered(columns["labels"])
    order, sizes = np.argsort(ids, kind="stable"), np.bincount(ids)
    groups: dict[str, Any] = {}
    if superclasses is not None:
        titles, owners = _numbered(columns["superclasses"])
        groups = {"superclass_names": titles, "superclass_ids": owners[order[sizes.cumsum() - 1]]}
        if np.any(owners != groups["superclass_ids"][ids]):
            raise InputError(f"A class in {source} has two super-classes. Give each class one.")
    examples = examples[order]
    content = {
        "examples": examples,
        "sizes": sizes,
        "groups": groups.get("superclass_ids", ids[:0]),
    }
    return ImageSet(
        name=name,
        split=split,
        images=examples,
        class_sizes=sizes,
        class_names=names,
        fingerprint=checksum(content, repr(names))[:16],
        **groups,
    )


def _read(path: Path) -> dict[str, np.ndarray]:
    if not visible(path).is_file():
        raise InputError(f"data.name=arrays reads data.dir as a .npz file, but {path} is none.")
    try:
        if path.suffix.lower() == ".npy":
            return _by_class(np.load(path), path)
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if missing := {"examples", "labels"} - set(archive):
                raise InputError(
                    f"{path} has {some(archive) or 'nothing'}, but no {some(missing)}. {_HOW}"
                )
            return {
                k: archive[k]
                for k in archive
                if k in ("examples", "labels", "splits", "superclasses")
            }
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path} holds Python objects, which could run code when read. Save names as "
                "numpy.asarray(names, str), and pad the examples to one shape."
            ) from error
        raise InputError(f"{path} is damaged, or is no .npz file ({error}). {_HOW}") from error


def _by_class(array: np.ndarray, path: Path) -> dict[str, np.ndarray]:
    """With fewer axes, nothing tells whether the first counts classes or examples."""
    if array.ndim != 5:
        raise InputError(
            f"{path} has the shape {array.shape}, but a .npy file must be [classes, examples, "
            f"height, width, colours]. Other arrays need labels. {_HOW}"
        )
    labels = np.repeat(np.arange(len(array)), array.shape[1])
    return {"examples": array.reshape(len(labels), *array.shape[2:]), "labels": labels}


def _checked(
    values: Any, named: dict[str, Any], source: object
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The examples and their columns of names, for the rows that have a label."""
    examples = _examples(values, source)
    columns = {name: _column(named[name], len(examples), f"{name} in {source}") for name in named}
    if (kept := columns["labels"] != "").all():
        return examples, columns
    if not kept.any():
        raise InputError(f"All the labels in {source} are blank. Give each example its class.")
    notice(f"Leaving out {np.sum(~kept)} examples in {source} whose label is blank or NaN.")
    return examples[kept], {name: column[kept] for name, column in columns.items()}


def _examples(values: Any, source: object) -> np.ndarray:
    """uint8 with rows and columns is pixels. Any other numbers are taken as they are."""
    examples = np.asarray(values)
    if examples.ndim < 2 or not examples.size or examples.dtype.kind not in "biuf":
        raise InputError(
            f"The examples in {source} must be numbers, one example per row, but are "
            f"{examples.dtype} of the shape {examples.shape}."
        )
    if examples.dtype == np.uint8 and examples.ndim > 2:
        return examples[..., None] if examples.ndim == 3 else examples
    with np.errstate(over="ignore"):
        examples = examples.astype(np.float32, copy=False)
    broken = ~np.isfinite(examples).reshape(len(examples), -1).all(1)
    if broken.any():
        raise InputError(
            f"Row {np.argmax(broken)} of the examples in {source} holds NaN or infinity, as "
            "float32. Fill the gaps, or leave such rows out."
        )
    return examples


def _column(values: Any, length: int, what: str) -> np.ndarray:
    """One name for each example."""
    column = np.asarray(values)
    if column.shape not in ((length,), (length, 1)):
        raise InputError(
            f"The {what} must be one for each of the {length} examples, but have the shape "
            f"{column.shape}. For a column per class, take numpy.argmax(labels, 1)."
        )
    if column.dtype.kind == "f":
        if not np.isfinite(column).all() or np.any(column % 1):
            raise InputError(f"The {what} must be names or whole numbers, with none missing.")
        column = column.astype(np.int64)
    text = np.char.decode(column, "utf-8", "replace") if column.dtype.kind == "S" else column
    names, ids = np.unique(text.astype(str).ravel(), return_inverse=True)
    return np.array([clean_label(name) for name in names.tolist()])[ids]


def _numbered(column: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    names = tuple(sorted(set(column.tolist()), key=natural_order))
    number = {name: index for index, name in enumerate(names)}
    return names, np.array([number[name] for name in column.tolist()], np.int32)


def _named_splits(column: np.ndarray, labels: np.ndarray, split_by: str, path: Path) -> np.ndarray:
    known = {name: split_named(name) for name in set(column.tolist())}
    if not all(known.values()) or "train" not in known.values():
        raise InputError(
            f'The splits in {path} must be "train", and "val" or "test", but are {some(known)}.'
        )
    parts = np.array([known[name] for name in column.tolist()])
    seen, counts = np.unique(np.unique([labels, parts], axis=1)[0], return_counts=True)
    if split_by == "class" and counts.max() > 1:
        raise InputError(
            f"In {path}, {some(seen[counts > 1].tolist())} would be in two splits, so a test would "
            "meet training classes. Leave the splits out, or set data.split_by=image."
        )
    return parts
