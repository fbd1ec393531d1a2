"""Checking, before long work, that an output can be written and would destroy nothing."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from anyway_jax import storage
from anyway_jax.datasets.decoding import is_image_name
from anyway_jax.errors import InputError
from anyway_jax.photos.answers.file import is_model_file
from anyway_jax.photos.outputs.contact_sheet import is_contact_sheet
from anyway_jax.photos.table import is_as_written, read_label_table
from anyway_jax.storage import file_sha256, visible

MODEL, PREDICTIONS, CONTACT_SHEET = "the model", "the predictions", "the contact sheet"

_IS_EARLIER = {MODEL: is_model_file, PREDICTIONS: is_as_written, CONTACT_SHEET: is_contact_sheet}


def require_outputs(
    outputs: Mapping[str, Path | None],
    inputs: Iterable[Path],
    *,
    make: bool = True,
    spent: Collection[bytes] = (),
) -> None:
    """Refuses outputs that cannot be written, or that are an input, each other, or a user's work.

    Args:
        outputs: The files by what they are, such as `MODEL`; None for one not asked for.
        inputs: The files that the command reads.
        make: Whether their folders are made.
        spent: As for `require_replaceable`.
    """
    taken = {path.resolve(): "an input" for path in inputs}
    for purpose, path in outputs.items():
        if path is None:
            continue
        if path.resolve() in taken:
            raise _refusal(purpose, path, f"is also {taken[path.resolve()]}")
        taken[path.resolve()] = purpose
        require_replaceable(purpose, path, spent)
        (storage.require_writable if make else require_writable)(path.parent, purpose)


def require_writable(folder: Path, purpose: str) -> None:
    """Refuses a folder that could not be written to, or made. It makes none."""
    nearest = next(one for one in (folder, *folder.absolute().parents) if os.path.lexists(one))
    storage.require_writable(nearest, purpose)


def require_replaceable(purpose: str, path: Path, spent: Collection[bytes] = ()) -> None:
    """Refuses to replace anything but an empty file, or an earlier output of the same kind.

    Corrections may be in any cell and any encoding, so looking for them would miss some.
    An edited table is replaced only if its SHA-256 is among those `spent`: the model has read it.
    """
    if visible(path).is_dir():
        raise _refusal(purpose, path, "is a folder")
    if is_image_name(path.name):
        raise _refusal(purpose, path, "is named like an image")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise _refusal(purpose, path, "is named like a workbook")
    if path.exists() and not path.is_file():
        raise _refusal(purpose, path, "is not an ordinary file")
    if path.exists() and path.stat().st_size and not _IS_EARLIER[purpose](path):
        if purpose == PREDICTIONS and file_sha256(path) in spent:
            return
        raise _refusal(purpose, path, f"holds {_contents(path)}, which would be lost")


def _contents(path: Path) -> str:
    with contextlib.suppress(InputError):
        table = read_label_table(path)
        if table.labelled:
            return "corrections" if table.is_corrections else "labels"
        if table.is_corrections:
            return "predictions that may have been edited"
    return "something else"


def _refusal(purpose: str, path: Path, reason: str) -> InputError:
    return InputError(f"Cannot write {purpose} to {path}: it {reason}. Choose another file name.")


@contextlib.contextmanager
def writing(purpose: str, path: Path, spent: Collection[bytes] = ()) -> Iterator[None]:
    """Looks at the file again, since it may have been edited meanwhile, and explains a failure."""
    require_replaceable(purpose, path, spent)
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {purpose} to {path}: {error.strerror}. Close any program that has it "
            "open, or choose another place. The embeddings are cached, so a new try is quick."
        ) from error


@contextlib.contextmanager
def explaining_paths() -> Iterator[None]:
    """Explains a path that cannot even be looked at, such as one in a closed folder."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        raise InputError(f"Cannot use {error.filename}: {error.strerror}. Check it.") from error
