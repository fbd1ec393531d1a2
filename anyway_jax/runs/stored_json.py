"""Reading and writing the JSON files of a run, each of which has a format number."""

import json
from pathlib import Path
from typing import Any

from anyway_jax import storage
from anyway_jax.errors import InputError


def read_json(path: Path, newest: int, required: str) -> dict[str, Any]:
    """A document of a format up to `newest` that has the key `required`."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid JSON ({error}). Repair it, or move it away."
        ) from error
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise InputError(f"{path} was not written by anyway_jax. Move it, or choose another place.")
    if required not in document:
        raise InputError(
            f"{path} has no {required!r}, so it is another kind of file. Move it away."
        )
    require_known_format(path, document["format"], newest)
    return document


def require_known_format(path: Path, found: int, newest: int) -> None:
    """Refuses a file from a later release."""
    if found > newest:
        raise InputError(
            f"{path} has format {found}, but this anyway_jax reads up to {newest}. Upgrade it."
        )


def write_json(path: Path, text: str) -> None:
    """Replaces the file whole, or leaves it as it was."""
    storage.write_text(path, text + "\n")
