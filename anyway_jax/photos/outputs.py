"""Checking, before long work, that an output can be written and would destroy nothing."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from anyway_jax import atomic
from anyway_jax.datasets.decoding import is_image_name
from anyway_jax.errors import InputError
from anyway_jax.photos.label_table import read_cells
from anyway_jax.photos.spreadsheet import read_text


def require_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path]) -> None:
    """Refuses outputs that cannot be written, or that are an input, each other, or a user's work.

    Args:
        outputs: The files by what they are, such as "the model"; None for one not asked for.
        inputs: The files that the command reads.
    """
    taken = {path.resolve(): "an input" for path in inputs}
    for purpose, path in outputs.items():
        if path is None:
            continue
        if path.resolve() in taken:
            raise _refusal(purpose, path, f"is also {taken[path.resolve()]}")
        taken[path.resolve()] = purpose
        require_replaceable(purpose, path)
        atomic.require_writable(path.parent, purpose)


def require_replaceable(purpose: str, path: Path) -> None:
    """Refuses a folder, an image, and a table into which someone has typed labels."""
    if path.is_dir():
        raise _refusal(purpose, path, "is a folder")
    if is_image_name(path.name):
        raise _refusal(purpose, path, "is named like an image")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise _refusal(purpose, path, "is named like a workbook")
    if path.exists() and not path.is_file():
        raise _refusal(purpose, path, "is not an ordinary file")
    if path.exists() and (held := _typed_labels(path)):
        raise _refusal(purpose, path, f"holds {held}, which would be lost")


def _typed_labels(path: Path) -> str | None:
    try:
        rows, is_corrections = read_cells(path)
    except InputError:
        with contextlib.suppress(InputError):  # A table too odd to read may still hold some.
            top = read_text(path)[:2000].casefold()
            if "corrected" in top and not top.startswith("<!doctype html>"):
                return "what may be corrections"
        return None
    if any(label for _, label in rows):
        return "corrections" if is_corrections else "labels"
    return None


def _refusal(purpose: str, path: Path, reason: str) -> InputError:
    return InputError(f"Cannot write {purpose} to {path}: it {reason}. Choose another file name.")


@contextlib.contextmanager
def writing(purpose: str, path: Path) -> Iterator[None]:
    """Looks at the file again, since it may have been edited meanwhile, and explains a failure."""
    require_replaceable(purpose, path)
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {purpose} to {path}: {error.strerror}. Close any program that has it "
            "open, or choose another place. The embeddings are cached, so a new try is quick."
        ) from error
