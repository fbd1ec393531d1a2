"""Sorting made-up files without a model, and killing it."""

import contextlib
import hashlib
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from anyway_jax.photos.outputs.delivery import Outputs
from anyway_jax.photos.table import SortedPhoto

RECORD = Path("out/.anyway-jax-sorted.json")
both_ways = pytest.mark.parametrize("link", [False, True])


def write(name, content=None):
    """A file that holds its own name, unless something else is given."""
    path, content = Path(name), str(name) if content is None else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def photo(name, label, group=None, pile="pile"):
    path = Path(pile, name)
    if not path.exists():
        write(path, name)
    plain = {"confidence": 1.0, "second": None, "label_next": None, "known": group is None}
    key = hashlib.sha256(path.read_bytes()).digest()
    return SortedPhoto(path=path, key=key, label=label, group=group, **plain)


def files(root="out", *, hidden=False):
    """The content of each file, without the record and its lock."""
    paths = (path for path in Path(root).rglob("*") if path.is_file())
    found = {path.relative_to(root).as_posix(): path for path in paths}
    return {
        name: path.read_bytes()
        for name, path in sorted(found.items())
        if not name.endswith(("sorted.json", ".lock")) and (hidden or "/." not in f"/{name}")
    }


def links():
    return {name for name in files() if Path("out", name).is_symlink()}


def outputs(folders="out", **options):
    """What `predict` and the page hand their verdicts to."""
    return Outputs(folders=folders and Path(folders), **options)


def sort(photos, *, complete=True, **options):
    lines, whole = outputs(**options).write(photos, {}, [])
    assert whole == complete, lines
    return "\n".join(lines)


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_at(step):
    """After so many changes in the working folder, none is made, not even to clean up.

    Yields a list that holds the number of those that were tried.
    """
    count = [0]

    def guarded(function):
        def call(target, *arguments, **options):
            is_ours = isinstance(target, int) or Path(target).absolute().is_relative_to(Path.cwd())
            count[0] += is_ours
            if count[0] > step:
                raise Killed
            return function(target, *arguments, **options)

        return call

    places = {
        os: ("replace", "unlink", "mkdir", "rmdir", "symlink", "fsync"),
        Path: ("touch", "write_bytes"),
        shutil: ("copyfile", "copystat"),
    }
    with contextlib.ExitStack() as stack, contextlib.suppress(Killed):
        for owner, names in places.items():
            for name in names:
                stack.enter_context(mock.patch.object(owner, name, guarded(getattr(owner, name))))
        yield count
