"""`weights.safetensors`: a learner's variables, readable without Optax or Orbax."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from anyway_jax import migrations, storage
from anyway_jax.errors import InputError
from anyway_jax.methods.learner import Spec
from anyway_jax.storage import checksum, require_known_format

FORMAT = 3


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Weights:
    """Arrays by path, the inputs that they were made for, and the step that they are from.

    `pixels` says that those were images from 0 to 1, and `inverted` that black and white were
    changed round. Each is None if the file does not say. With `published`, the arrays leave out the
    frozen weights of the network of that revision.
    """

    arrays: Mapping[str, np.ndarray]
    spec: Spec
    step: int
    inverted: bool | None = None
    pixels: bool | None = None
    published: str | None = None

    @property
    def digest(self) -> str:
        """Tells these weights from any others."""
        return checksum(self.arrays, self.published or "")[:16]


def write_weights(path: Path, weights: Weights) -> None:
    """Replaces the file whole, or leaves it as it was."""
    arrays = {name: np.asarray(array, order="C") for name, array in weights.arrays.items()}
    values = {"format": FORMAT, "step": weights.step, **dataclasses.asdict(weights.spec)}
    values |= {
        "inverted": weights.inverted,
        "pixels": weights.pixels,
        "published": weights.published,
    }
    metadata = {name: json.dumps(value) for name, value in values.items()}
    metadata["sha256"] = _checksum(arrays, metadata)
    storage.write_bytes(path, safetensors.numpy.save(arrays, metadata))


def read_weights(path: Path) -> Weights:
    """Reads the file, or says what is wrong with it."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            require_known_format(path, int(metadata["format"]), FORMAT)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if "sha256" in metadata and metadata.pop("sha256") != _checksum(arrays, metadata):
            raise ValueError("its checksum does not match")
        shape = tuple(json.loads(metadata["input_shape"]))
        spec = Spec(input_shape=shape, classes=int(metadata["classes"]))
        metadata = migrations.weights(metadata)
        names = "step", "inverted", "pixels", "published"
        return Weights(
            arrays=arrays, spec=spec, **{one: json.loads(metadata[one]) for one in names}
        )
    except InputError:
        raise
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Copy it again, or repeat the training command, "
            "which writes it again from the last checkpoint."
        ) from error


def _checksum(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> str:
    return checksum(arrays, json.dumps(metadata, sort_keys=True))
