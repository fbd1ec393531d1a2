"""Orbax checkpoints that hold all that a run needs to go on exactly."""

import errno
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax import migrations
from anyway_jax.errors import REMEDIES, InputError, RunError
from anyway_jax.methods.learner import Variables
from anyway_jax.progress import notice
from anyway_jax.records import record
from anyway_jax.storage import checksum
from anyway_jax.training import named_arrays
from anyway_jax.training.state import TrainState

FORMAT = 3

Arrays = dict[str, Any]

_KEPT = 2
_NO_DAMAGE = (errno.EACCES, errno.EMFILE, errno.ESTALE)


@record
class Best:
    """The variables that validated best so far. Before any validation, the score is -inf."""

    variables: Variables
    step: np.ndarray
    score: np.ndarray


@record
class Snapshot:
    """A run at one step, on the host."""

    state: TrainState
    best: Best


class Checkpoints:
    """The numbered checkpoints in one folder. Only the leading process uses it.

    Arrays are stored whole and by name, so a run resumes on any number of devices.

    Args:
        folder: Where they are.
        to_store: Picks, from the variables by name, those that a fresh state would not have again.
    """

    def __init__(self, folder: Path, to_store: Callable[[Arrays], Arrays] = dict) -> None:
        self._folder, self._to_store = folder.resolve(), to_store
        # Orbax hands the path to TensorStore as UTF-8, whatever the locale.
        if os.fsencode(self._folder) != str(self._folder).encode(errors="replace"):
            raise InputError(
                f"Checkpoints cannot be kept in {self._folder}, whose path is not read as UTF-8. "
                "Rename the folder, choose another --workdir, or set PYTHONUTF8=1."
            )

    def steps(self) -> list[int]:
        """The steps of the finished checkpoints. Orbax gives a folder its number last of all."""
        names = (path.name for path in self._folder.glob("*"))
        return sorted(int(name) for name in names if name.isdecimal())

    def save(self, snapshot: Snapshot, window: list[dict[str, float]]) -> None:
        """Returns once the checkpoint is on disk. `window` is the metrics not yet logged.

        What a failed or killed save leaves behind, Orbax removes before the next one.
        """
        import orbax.checkpoint as ocp

        step = int(snapshot.state.step)
        if step in self.steps():
            return
        left_out = []
        for owner in ("state", "best"):
            own = named_arrays.flatten(getattr(snapshot, owner).variables)
            left_out += [f"{owner}/variables/{name}" for name in own.keys() - self._to_store(own)]
        arrays = _stored(snapshot, left_out)
        notes = {
            "format": FORMAT,
            "window": window,
            "left_out": sorted(left_out),
            "sha256": _checksum(arrays, window),
        }
        items = ocp.args.Composite(
            arrays=ocp.args.StandardSave(arrays), notes=ocp.args.JsonSave(notes)
        )
        try:
            self._folder.mkdir(exist_ok=True)
            with self._manager(cleanup_tmp_directories=True) as manager:
                if not manager.save(step, args=items, force=True):
                    raise OSError("Orbax declined the save")
        except Exception as error:
            remedy = REMEDIES.get(_error_number(error), "Run the same command again.")
            raise RunError(
                f"Could not save the checkpoint of step {step} in {self._folder}: {_cause(error)}. "
                f"Earlier checkpoints are intact. {remedy}"
            ) from error

    def restore(self, like: Snapshot) -> tuple[Snapshot, list[dict[str, float]]] | None:
        """The newest checkpoint that can be read, or None if the folder has none."""
        damaged: dict[int, Exception] = {}
        for step in reversed(self.steps()):
            try:
                restored = self._read(step, like)
            except InputError:
                raise
            except Exception as error:
                if (number := _error_number(error)) in _NO_DAMAGE:
                    raise RunError(
                        f"Could not read checkpoint {step} in {self._folder}: {_cause(error)}. "
                        f"{REMEDIES[number]}"
                    ) from error
                damaged[step] = error
                continue
            for newer in damaged:
                notice(f"Checkpoint {newer} is damaged: setting it aside and using {step}.")
                self._set_aside(newer)
            return restored
        if damaged:
            raise InputError(
                f"No checkpoint in {self._folder} can be read ({_cause(damaged[max(damaged)])}). "
                "Restore them from a copy, or train in another --workdir."
            )
        return None

    def _read(self, step: int, like: Snapshot) -> tuple[Snapshot, list[dict[str, float]]]:
        import orbax.checkpoint as ocp

        source = self._folder / str(step)
        with self._manager() as manager:
            items = ocp.args.Composite(notes=ocp.args.JsonRestore())
            notes = manager.restore(step, args=items).notes
            if notes["format"] > FORMAT:
                raise InputError(f"{source} was written by a newer anyway_jax. Upgrade to resume.")
            # In their own types, which the checksum covers, and not in those of `like`.
            items = ocp.args.Composite(arrays=ocp.args.PyTreeRestore())
            stored = manager.restore(step, args=items).arrays
        found = _checksum(stored, notes["window"])
        notes = migrations.checkpoint(notes, found)
        if notes["sha256"] != found:
            raise ValueError("its checksum does not match")
        arrays = {
            name: stored.get(_orbax_name(name), array)
            for name, array in named_arrays.flatten(like).items()
            if _orbax_name(name) in stored or not array.size or name in notes["left_out"]
        }
        return named_arrays.unflatten(arrays, like, source), notes["window"]

    def _set_aside(self, step: int) -> None:
        # Not inside the folder: Orbax would take "damaged_40" for step 40.
        target = self._folder.with_name("damaged_checkpoints")
        target.mkdir(exist_ok=True)
        (self._folder / str(step)).rename(target / f"{step}-{len(list(target.iterdir()))}")

    def _manager(self, **more: bool) -> Any:
        import orbax.checkpoint as ocp

        options = ocp.CheckpointManagerOptions(
            max_to_keep=_KEPT,
            create=False,
            enable_async_checkpointing=False,
            multiprocessing_options=ocp.options.MultiprocessingOptions(
                primary_host=0, active_processes={0}, barrier_sync_key_prefix="leader"
            ),
            **more,
        )
        return ocp.CheckpointManager(self._folder, options=options)


def first_snapshot(state: TrainState) -> Snapshot:
    """A run before its first validation."""
    best = Best(
        variables=state.variables, step=np.array(0, np.int32), score=np.array(-np.inf, np.float32)
    )
    return Snapshot(state=state, best=best)


def _stored(snapshot: Snapshot, left_out: list[str]) -> dict[str, np.ndarray]:
    """Also without the arrays that have no elements, which Orbax refuses."""
    arrays = named_arrays.flatten(snapshot).items()
    return {
        _orbax_name(name): np.asarray(array)
        for name, array in arrays
        if array.size and name not in left_out
    }


def _orbax_name(name: str) -> str:
    return name.replace("/", ".")


def _checksum(arrays: dict[str, Any], window: list[dict[str, float]]) -> str:
    return checksum(
        {name: np.asarray(array) for name, array in arrays.items()},
        json.dumps(window, sort_keys=True),
    )


def _error_number(error: Exception) -> int:
    """The system's number for the failure, or 0. TensorStore has it only in its message."""
    found = re.search(r"os_error_code='(\d+)'", str(error))
    return int(found[1]) if found else getattr(error, "errno", None) or 0


def _cause(error: Exception) -> str:
    """The end of TensorStore's chain of causes, without the pages of settings that follow it."""
    if number := _error_number(error):
        return os.strerror(number)
    return re.split(r" \[[a-z]|[;\n]", str(error))[0].rpartition('": ')[2][:200].rstrip(".")
