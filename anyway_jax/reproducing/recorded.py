"""The runs that we have made, as the package keeps them: one file each, without weights."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import jax

from anyway_jax import atomic
from anyway_jax.reproducing.jobs import Job
from anyway_jax.reproducing.layout import Changes
from anyway_jax.runs import run_folder
from anyway_jax.runs.config import Flat, complete
from anyway_jax.runs.derived import with_derived
from anyway_jax.runs.presets import load_config
from anyway_jax.runs.results import Results, render
from anyway_jax.runs.stored_json import read_json, write_json

FORMAT = 1
FOLDER = Path(__file__).parent / "records"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """A finished run, which answers as its `Job` did.

    Attributes:
        preset: What was trained.
        device: On what.
        recipe: The keys that decided its training.
        validations: Their lines of its log.
        results: The rows of all its tests, each with that test's changes under "test".
    """

    preset: str
    device: str
    recipe: Flat
    validations: list[dict[str, Any]]
    results: Results

    def rows(self, test: Changes) -> Results:
        """The test's results, if the run had it."""
        return [row for row in self.results if row["test"] == _as_stored(test)]

    def log(self) -> list[dict[str, Any]]:
        """Its validations."""
        return self.validations

    @property
    def schedule(self) -> str:
        """Its length and its device, and all in which it differs from today's preset."""
        config = complete(load_config(self.preset))
        today = _recipe(config)
        meant = _recipe(with_derived(config | {"train.steps": self.recipe["train.steps"]}))
        meant["train.steps"] = today["train.steps"]
        changes = {k: v for k, v in self.recipe.items() if v not in (today.get(k), meant.get(k))}
        whole = f" of the preset's {today['train.steps']:,}" * ("train.steps" in changes)
        others = [f"`{key}={value}`" for key, value in changes.items() if key != "train.steps"]
        length = f"{self.recipe['train.steps']:,}{whole} updates on {self.device}"
        return ", ".join([length, *others])


def find_record(preset: str) -> Record | None:
    """The package's record of a preset, if it has one."""
    return _read(path) if (path := _file(FOLDER, preset)).exists() else None


@functools.cache
def _read(path: Path) -> Record:
    document = read_json(path, FORMAT, required="recipe")
    del document["format"]
    return Record(**document)


def write_record(job: Job, folder: Path) -> None:
    """Keeps a finished job's figures in the folder, as those of this machine's device."""
    tests = [{}, *filter(None, job.tests)]
    rows = [_brief(row) | {"test": test} for test in tests for row in job.rows(test)]
    if not rows:
        return
    document = {
        "format": FORMAT,
        "preset": job.preset,
        "device": jax.devices()[0].device_kind,
        "recipe": _recipe(job.config),
        "validations": [_rounded(row) for row in job.log() if row["split"] == "val"],
        "results": rows,
    }
    atomic.require_writable(folder, "the records")
    write_json(_file(folder, job.preset), render(document))


def _file(folder: Path, preset: str) -> Path:
    return folder / f"{preset.replace(':', '-')}.json"


def _recipe(config: Flat) -> Flat:
    recipe = run_folder.identity(config) | {"train.steps": config["train.steps"]}
    del recipe["train.init_from"]  # A path on the machine that trained.
    return _as_stored(recipe)


def _as_stored(values: Changes) -> Flat:
    return json.loads(json.dumps(values))


def _brief(row: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in row.items() if name != "per_class"}
    return kept | {"scores": [round(score, 4) for score in row["scores"]]}


def _rounded(row: dict[str, Any]) -> dict[str, Any]:
    return {name: round(x, 4) if isinstance(x, float) else x for name, x in row.items()}
