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

from anyway_jax import atomic, locks, migrations
from anyway_jax.checksums import checksum
from anyway_jax.errors import InputError
from anyway_jax.locations import visible
from anyway_jax.photos.embedding.encoder import Encoder, Source, reopen
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.examples import Examples, number_classes
from anyway_jax.photos.model.log import Entry, Log
from anyway_jax.photos.model.scorer import Sorter, Space, StoredHead
from anyway_jax.photos.model.training import FitSummary, PhotoModel

FORMAT = 3
"""Formats 1 and 2 have no log. Format 1 also has no tiles and no held-out familiarity."""

_KIND = "anyway_jax photo model"
_ARRAY = "$array"


class DamagedModelError(InputError):
    """A model file that cannot be read, and that the user may choose to replace."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Stored:
    """What a model file holds. There is no model while no photo has a label."""

    encoder: Encoder | None
    settings: SorterOptions
    examples: Examples
    notes: Mapping[str, Any]
    log: Log
    model: PhotoModel | None

    @classmethod
    def of(cls, model: PhotoModel, log: Log) -> "Stored":
        """A fitted model, and the answers behind its labels."""
        parts = {
            name: getattr(model, name) for name in ("encoder", "settings", "examples", "notes")
        }
        return cls(**parts, log=log, model=model)


@contextlib.contextmanager
def changing(path: Path) -> Iterator[None]:
    """Keeps other writers out from reading a model to writing it. Readers need no lock."""
    with locks.held(locks.beside(path), waiting=f"Waiting for another change to {path} to end."):
        yield


def write_model(path: Path, stored: Stored) -> None:
    """Replaces the file whole, or leaves it as it was. Call it within `changing`."""
    model, examples = stored.model, stored.examples
    for label in {*examples.labels, *stored.log.names.values()} - {None}:
        if not isinstance(label, str | int | float):
            raise InputError(f"Cannot save the label {label!r}. Use strings or numbers as labels.")
    parts = {
        "encoder": stored.encoder,
        "settings": stored.settings,
        "notes": stored.notes,
        "sorter": model and model.sorter,
        "evidence": model and model.summary,
        "examples": vars(examples) | {"keys": [key.hex() for key in examples.keys]},
        "log": [vars(e) | {"photos": [key.hex() for key in e.photos]} for e in stored.log.entries],
    }
    arrays: dict[str, np.ndarray] = {}
    document = _packed(parts, "", arrays)
    arrays["document"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    metadata = {"kind": _KIND, "format": str(FORMAT), "sha256": checksum(arrays)}
    with atomic.replacing(path.resolve()) as scratch:  # A link goes on leading to the one file.
        scratch.write_bytes(safetensors.numpy.save(arrays, metadata))


def read_model(path: Path, encoder: Source | None = None) -> tuple[PhotoModel, Log]:
    """Reads the file, ready to embed images. `encoder` is as in `reopen`."""
    if not visible(path).is_file():
        raise InputError(f"There is no model file {path}. Make one with anyway-jax fit.")
    stored = _read(path)
    if (model := stored.model) is None:
        raise InputError(f"{path} has no labels yet. Give it some, with anyway-jax label or fit.")
    if model.encoder is not None:
        return dataclasses.replace(model, encoder=reopen(model.encoder, encoder)), stored.log
    if encoder is not None:
        raise InputError(f"{path} was fitted on embeddings, so it takes no encoder.")
    return model, stored.log


def read_labels(path: Path) -> Stored | None:
    """Reads a file that may be empty or missing. Its encoder is unchecked, and must not run."""
    return _read(path) if visible(path).is_file() and path.stat().st_size else None


def _read(path: Path) -> Stored:
    try:
        arrays, number = _read_arrays(path)
        document = _unpacked(json.loads(arrays["document"].tobytes()), arrays)
        return _stored(document if number == FORMAT else migrations.model(document))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedModelError(
            f"{path} is damaged, or is not a model file ({error}). Put back a copy of it. "
            "Or replace it, and lose any answers that it holds, with anyway-jax fit --afresh."
        ) from error


def stamp(path: Path) -> str | None:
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


def _stored(parts: dict[str, Any]) -> Stored:
    encoder, examples, sorter = parts["encoder"], parts["examples"], parts["sorter"]
    if encoder is not None:
        encoder = Encoder(**encoder | {"input_shape": tuple(encoder["input_shape"])})
    common: dict[str, Any] = {
        "encoder": encoder,
        "settings": SorterOptions(**parts["settings"]),
        "examples": Examples(**examples | {"keys": list(map(bytes.fromhex, examples["keys"]))}),
        "notes": parts["notes"],
    }
    log = Log(Entry(**e | {"photos": tuple(map(bytes.fromhex, e["photos"]))}) for e in parts["log"])
    if sorter is None:
        return Stored(**common, log=log, model=None)
    inner = {"space": Space(**sorter["space"]), "head": StoredHead(**sorter["head"])}
    model = PhotoModel(
        **common,
        classes=number_classes(examples["labels"])[0],
        sorter=Sorter(**sorter | inner),
        summary=FitSummary(**parts["evidence"]),
    )
    return Stored(**common, log=log, model=model)
