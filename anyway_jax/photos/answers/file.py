"""The model file: safetensors, with one JSON document among its arrays. It holds no code."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from anyway_jax import migrations, storage
from anyway_jax.errors import InputError
from anyway_jax.photos.answers.album import Album
from anyway_jax.photos.answers.log import Entry, Log
from anyway_jax.photos.embedding.encoder import Encoder, Source, reopen
from anyway_jax.photos.embedding.images import Photos
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.scorer import Sorter, Space, StoredHead
from anyway_jax.photos.model.training import FitSummary, PhotoModel
from anyway_jax.storage import checksum, visible

FORMAT = 3

_KIND = "anyway_jax photo model"
_ARRAY = "$array"


class DamagedModelError(InputError):
    """A model file that cannot be read, and that the user may choose to replace."""


@contextlib.contextmanager
def changing(path: Path) -> Iterator[None]:
    """Keeps other writers out from reading a model to writing it. Readers need no lock."""
    with storage.locked(
        storage.lock_file_of(path), waiting=f"Waiting for another change to {path} to end."
    ):
        yield


def write_model(path: Path, album: Album) -> None:
    """Replaces the file whole, or leaves it as it was. Call it within `changing`."""
    model, photos = album.model, album.photos
    for label in album.log.names.values():
        if not isinstance(label, str | int | float):
            raise InputError(f"Cannot save the label {label!r}. Use strings or numbers as labels.")
    parts = {
        "encoder": album.encoder,
        "settings": album.settings,
        "notes": album.notes,
        "sorter": model and model.sorter,
        "summary": model and model.summary,
        "photos": {
            "features": photos.features,
            "keys": [key.hex() for key in photos.keys],
            "names": photos.names,
        },
        "log": [vars(e) | {"photos": [key.hex() for key in e.photos]} for e in album.log.entries],
    }
    arrays: dict[str, np.ndarray] = {}
    document = _packed(parts, "", arrays)
    arrays["document"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    metadata = {"kind": _KIND, "format": str(FORMAT), "sha256": checksum(arrays)}
    with storage.replacing(path.resolve()) as scratch:  # A link goes on leading to the one file.
        scratch.write_bytes(safetensors.numpy.save(arrays, metadata))


def read_model(path: Path, encoder: Source | None = None) -> Album:
    """Reads a file that has a model, ready to embed images. `encoder` is as in `reopen`."""
    if not visible(path).is_file():
        raise InputError(f"There is no model file {path}. Make one with anyway-jax fit.")
    album = _read(path)
    if album.model is None:
        raise InputError(f"{path} has no labels yet. Give it some, with anyway-jax label or fit.")
    if album.encoder is not None:
        album.encoder = reopen(album.encoder, encoder)
    elif encoder is not None:
        raise InputError(f"{path} was fitted on embeddings, so it takes no encoder.")
    return album


def read_album(path: Path) -> Album | None:
    """Reads a file that may be empty or missing. Its encoder is unchecked, and must not run."""
    return _read(path) if visible(path).is_file() and path.stat().st_size else None


def _read(path: Path) -> Album:
    try:
        arrays, number = _read_arrays(path)
        document = _unpacked(json.loads(arrays["document"].tobytes()), arrays)
        return _album(migrations.model(document, number))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedModelError(
            f"{path} is damaged, or is not a model file ({error}). Put back a copy of it. "
            "Or replace it, and lose any answers that it holds, with anyway-jax fit --afresh."
        ) from error


def stamp_of(path: Path) -> str | None:
    """The stored checksum, which changes with the model; None if there is none to read."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return (file.metadata() or {})["sha256"]
    except (OSError, safetensors.SafetensorError, KeyError):
        return None


def is_model_file(path: Path) -> bool:
    """Whether the file begins as a model file does, even if the rest is damaged."""
    with path.open("rb") as file:
        return f'"kind":"{_KIND}"'.encode() in file.read(1000)


def _read_arrays(path: Path) -> tuple[dict[str, np.ndarray], int]:
    path.open("rb").close()  # safetensors reports a closed file as a missing one.
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if metadata.get("kind") != _KIND:
            raise InputError(f"{path} is not a photo model. Give a file that anyway-jax fit wrote.")
        if int(metadata["format"]) > FORMAT:
            raise InputError(
                f"{path} is from a newer anyway_jax: it has format {metadata['format']}, "
                f"and this one reads up to {FORMAT}. Upgrade anyway_jax."
            )
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if checksum(arrays) != metadata["sha256"]:
        raise ValueError("its checksum does not match")
    return arrays, int(metadata["format"])


def _packed(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """The value as JSON holds it, with each array moved to `arrays` under its path."""
    if isinstance(value, np.ndarray):
        arrays[name] = np.asarray(value, order="C")
        return {_ARRAY: name}
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _packed(v, f"{name}/{key}".lstrip("/"), arrays) for key, v in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _unpacked(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(value, dict):
        return value
    if _ARRAY in value:
        return arrays[value[_ARRAY]]
    return {key: _unpacked(inner, arrays) for key, inner in value.items()}


def _album(parts: dict[str, Any]) -> Album:
    encoder, photos, sorter = parts["encoder"], parts["photos"], parts["sorter"]
    entries = (
        Entry(**e | {"photos": tuple(map(bytes.fromhex, e["photos"]))}) for e in parts["log"]
    )
    album = Album(
        encoder=encoder and Encoder(**encoder | {"input_shape": tuple(encoder["input_shape"])}),
        settings=SorterOptions(**parts["settings"]),
        log=Log(entries),
        photos=Photos(**photos | {"keys": list(map(bytes.fromhex, photos["keys"]))}),
        notes=parts["notes"],
    )
    if sorter is not None:
        inner = {"space": Space(**sorter["space"]), "head": StoredHead(**sorter["head"])}
        fitted = Sorter(**sorter | inner), FitSummary(**parts["summary"])
        album.model = PhotoModel.of(*fitted, album.photos.features, album.labels())
    return album
