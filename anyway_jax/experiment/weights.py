"""`weights.safetensors`: a learner's variables, readable without Optax or Orbax."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from anyway_jax import atomic
from anyway_jax.errors import InputError, RunError
from anyway_jax.experiment.stored_json import require_known_format
from anyway_jax.learners.learner import Spec

FORMAT = 1


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Weights:
    """Arrays by path, the spec that they were made for, and the step that they are from."""

    arrays: Mapping[str, np.ndarray]
    spec: Spec
    step: int

    @property
    def digest(self) -> str:
        """Tells these weights from any others."""
        digest = hashlib.sha256()
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name}{array.shape}{array.dtype}".encode() + array.tobytes())
        return digest.hexdigest()[:16]


def write_weights(path: Path, weights: Weights) -> None:
    """Replaces the file whole, or leaves it as it was."""
    metadata = {"format": FORMAT, "step": weights.step, **dataclasses.asdict(weights.spec)}
    content = safetensors.numpy.save(
        {name: np.asarray(array, order="C") for name, array in weights.arrays.items()},
        metadata={name: json.dumps(value) for name, value in metadata.items()},
    )
    try:
        with atomic.replacing(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise RunError(f"Could not write {path}: {error.strerror}.") from error


def read_weights(path: Path) -> Weights:
    """Reads the file, or says what is wrong with it."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            require_known_format(path, int(metadata["format"]), FORMAT)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        shape = tuple(json.loads(metadata["input_shape"]))
        spec = Spec(input_shape=shape, classes=int(metadata["classes"]))
        return Weights(arrays=arrays, spec=spec, step=int(metadata["step"]))
    except InputError:
        raise
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} is damaged ({error}). The run's training command writes it again."
        ) from error
