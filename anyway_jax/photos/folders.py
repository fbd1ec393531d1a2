"""Finding the images in a user's folders."""

import collections
import dataclasses
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from anyway_jax.datasets.decoding import is_clutter, is_image_name
from anyway_jax.errors import InputError

_NOT_AN_IMAGE = "not an image"
_MOST_LISTED = 10


@dataclasses.dataclass
class Found:
    """The images among some files, and what was passed over. System clutter is in neither.

    Attributes:
        images: In the order of their paths.
        skipped: The reason for each file or folder that was not used.
    """

    images: list[Path] = dataclasses.field(default_factory=list)
    skipped: dict[Path, str] = dataclasses.field(default_factory=dict)


def find_images(paths: Iterable[Path]) -> Found:
    """The given files, and the images at any depth in the given folders. Each path comes once."""
    found = Found()
    for path in paths:
        if path.is_dir():
            _search(path, found, ())
        elif not path.exists():
            raise InputError(f"There is no file or folder {path}. Check the path.")
        else:
            _add_file(path, found)
    found.images = list({path.absolute(): path for path in found.images}.values())
    return found


def require_images(found: Found, paths: Iterable[Path], remedy: str) -> None:
    """Refuses a search that found no image, and says what it passed over."""
    if not found.images:
        seen = "".join(f" ({line})" for line in describe_skipped(found.skipped, ()).lines[:1])
        raise InputError(f"There are no images in {', '.join(map(str, paths))}{seen}. {remedy}")


def find_labelled(folder: Path, *, but: Iterable[Path] = ()) -> tuple[Found, list[str]]:
    """The images in a folder of class folders, and each one's label.

    Args:
        folder: Each folder directly in it is a class, with images at any depth.
        but: Folders inside it that hold no labelled images, such as the unlabelled pile.
    """
    everything, found, labels = find_images([folder]), Found(), []
    found.skipped = everything.skipped
    inside = [p.resolve() for p in but if folder.resolve() in p.resolve().parents]
    excluded = [folder / path.relative_to(folder.resolve()) for path in inside]
    for path in everything.images:
        if path.parent == folder:
            found.skipped[path] = "it is in no class folder"
        elif not any(path.is_relative_to(other) for other in excluded):
            found.images.append(path)
            labels.append(composed(path.relative_to(folder).parts[0]))
    if not labels:
        raise InputError(
            f"{folder} has no class folders with images. Make one folder for each class, "
            f"as in {folder / 'cat' / '1.jpg'}, or give a CSV of paths and labels."
        )
    for entry in sorted(folder.iterdir()):
        is_class = entry.is_dir() and not is_clutter(entry.name) and entry not in excluded
        if is_class and composed(entry.name) not in labels:
            found.skipped.setdefault(entry, "this class folder holds no images")
    return found, labels


@dataclasses.dataclass(frozen=True, kw_only=True)
class Skipped:
    """How many files were not used, and which and why."""

    count: int
    lines: list[str]


def describe_skipped(skipped: Mapping[Path, str], failures: Collection[str]) -> Skipped:
    """A line for each. Many files of one other kind, such as sidecars or videos, share a line."""
    kinds = collections.defaultdict(list)
    for path, reason in skipped.items():
        kinds[path.suffix.lower() if reason == _NOT_AN_IMAGE else path].append(path)
    lines = []
    for kind, paths in kinds.items():
        if len(paths) > _MOST_LISTED:
            others = f"{len(paths) - 1:,} more {kind} files" if kind else f"{len(paths) - 1:,} more"
            lines.append(f"{paths[0]} and {others}: not images")
        else:
            lines += [f"{path}: {skipped[path]}" for path in paths]
    return Skipped(count=len(skipped) + len(failures), lines=[*lines, *failures])


def composed(name: str) -> str:
    """macOS stores accents apart from their letters; a label must not depend on that."""
    return unicodedata.normalize("NFC", name)


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sorting key under which "2" comes before "10"."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(int(part), "") if index % 2 else (0, part) for index, part in enumerate(parts)]


def _search(folder: Path, found: Found, ancestors: tuple[Path, ...]) -> None:
    real = folder.resolve()
    if real in ancestors:  # A link back up the tree.
        return
    try:
        names = sorted(os.listdir(folder), key=lambda name: (natural_order(name), name))  # noqa: PTH208
        entries = [folder / name for name in names if not is_clutter(name)]
        are_folders = [entry.is_dir() for entry in entries]
    except OSError as error:
        found.skipped[folder] = str(error.strerror).lower()
        return
    for entry, is_folder in zip(entries, are_folders, strict=True):
        if is_folder:
            _search(entry, found, (*ancestors, real))
        else:
            _add_file(entry, found)


def _add_file(path: Path, found: Found) -> None:
    if is_image_name(path.name) and (path.is_file() or not path.exists()):
        found.images.append(path)  # A broken link is reported when it is read.
    elif not is_clutter(path.name):
        found.skipped[path] = _NOT_AN_IMAGE
