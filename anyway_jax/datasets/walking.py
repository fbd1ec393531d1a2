"""The project's one walk through a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from anyway_jax.datasets.decoding import is_clutter, is_image_name
from anyway_jax.datasets.names import composed
from anyway_jax.errors import InputError

MAX_DEPTH = 100
"""The most folders that may lie between the one given and a file."""

Folder = tuple[str, ...]
Files = list[tuple[str, os.stat_result]]
OnError = Callable[[str, OSError], None]


def refuse(path: str, error: OSError) -> None:
    """The `on_error` of a caller that needs every file."""
    raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def walk(
    root: Path, on_error: OnError = refuse, *, depth: int | None = None
) -> Iterator[tuple[Folder, Files]]:
    """Yields each folder, before those inside it, with the paths and status of its files.

    Links are followed, except back up the tree. Hidden files and system clutter are left out.

    Args:
        root: The folder to start from, which is yielded as `()`.
        on_error: Hears of each folder or image that cannot be looked at.
        depth: Folders further down than this are passed over.
    """
    pending: list[tuple[str, Folder, tuple[str, ...]]] = [(str(root), (), ())]
    while pending:
        path, folder, ancestors = pending.pop()
        if len(folder) > MAX_DEPTH:
            raise InputError(
                f"{root / folder[0]} has folders more than {MAX_DEPTH} levels deep. "
                "Move the images nearer to the top, or remove that folder."
            )
        real = os.path.realpath(path)
        if real in ancestors:
            continue
        try:
            files, inner = _entries(path, on_error)
        except OSError as error:
            on_error(path, error)
            continue
        yield folder, files
        if len(folder) != depth:
            pending += [
                (e.path, (*folder, composed(e.name)), (*ancestors, real)) for e in inner[::-1]
            ]


def _entries(path: str, on_error: OnError) -> tuple[Files, list[os.DirEntry[str]]]:
    with os.scandir(path) as scan:
        entries = sorted((e for e in scan if not is_clutter(e.name)), key=lambda e: e.name)
    files, folders = [], []
    for entry in entries:
        try:
            if entry.is_dir():
                folders.append(entry)
            # A broken link to an image must be reported, which asking for its status does.
            elif entry.is_file() or (entry.is_symlink() and is_image_name(entry.name)):
                files.append((entry.path, entry.stat()))
        except OSError as error:
            on_error(entry.path, error)
    return files, folders
