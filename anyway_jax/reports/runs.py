"""Finding runs, reading what they have recorded, and grouping those that differ only in seed."""

import collections
import dataclasses
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anyway_jax.errors import InputError
from anyway_jax.locations import visible
from anyway_jax.reports.names import one_line
from anyway_jax.runs import run_folder, shipped
from anyway_jax.runs.config import PRETRAIN, Flat, complete
from anyway_jax.runs.evaluating import tested_settings
from anyway_jax.runs.factories import keys_of_own_code
from anyway_jax.runs.results import Results, read_results
from anyway_jax.training.metrics_log import read_metrics

_METRICS = "metrics.jsonl"
_ROW_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("dataset", "split", "protocol", "fingerprint"), str),
    **dict.fromkeys(("seed", "way", "shot", "episodes"), int),
    **dict.fromkeys(("transductive", "quick_start"), bool),
    "settings": dict,
    "scores": list,
    "ci95": int | float | None,
}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RecordedRun:
    """What a run folder has recorded. Reading it runs no code of the user's."""

    folder: Path
    config: Flat
    fingerprints: dict[str, str]
    rows: Results
    metrics: list[dict[str, Any]]

    @property
    def updates(self) -> int:
        """How far training has come. The last update is always validated, and so logged."""
        return max((row["step"] for row in self.metrics), default=self.config["train.steps"])


def find_runs(sources: Sequence[str | os.PathLike[str]]) -> list[RecordedRun]:
    """The runs in these folders, at any depth, or of these shipped models. Each comes once."""
    folders: dict[Path, None] = {}
    for source in sources:
        root = shipped.folder_of(source) or Path(source).expanduser()
        if not visible(root).is_dir():
            raise InputError(
                f"There is no folder {root}. Give run folders, folders that hold them, "
                f"or shipped models: {', '.join(shipped.names())}."
            )
        if not (found := _run_folders(root)):
            raise InputError(f"{root} holds no run: no folder in it has a run's config.json.")
        folders |= dict.fromkeys(folder.resolve() for folder in found)
    return [_read(folder) for folder in folders]


def _run_folders(root: Path) -> list[Path]:
    if (root / run_folder.CONFIG).exists():
        return [root]
    marks = (_METRICS, run_folder.RESULTS, run_folder.WEIGHTS, PRETRAIN)
    folders = sorted(path.parent for path in root.rglob(run_folder.CONFIG))
    stages = {folder / PRETRAIN for folder in folders}
    started = (folder for folder in folders if any((folder / mark).exists() for mark in marks))
    return [folder for folder in started if folder not in stages]


def _read(folder: Path) -> RecordedRun:
    path = folder / run_folder.CONFIG
    stored, fingerprints, _ = run_folder.read_stored(folder)
    named = all(isinstance(stored.get(f"{kind}.name"), str) for kind in ("learner", "encoder"))
    if not named or not isinstance(fingerprints, dict) or "train" not in fingerprints:
        raise InputError(f"{path} is damaged: it lacks its learner, encoder or fingerprints.")
    return RecordedRun(
        folder=folder,
        config=_with_defaults(stored, path),
        fingerprints=fingerprints,
        rows=_rows(folder / run_folder.RESULTS),
        metrics=[row for row in read_metrics(folder / _METRICS) if _is_logged(row)],
    )


def _with_defaults(stored: Flat, path: Path) -> Flat:
    """Fills the keys that later releases added, but for those of the user's own factories."""
    prefixes = keys_of_own_code(stored)
    try:
        filled = complete({k: v for k, v in stored.items() if not k.startswith(prefixes)})
    except InputError as error:
        raise InputError(f"{path} cannot be read. {error}") from error
    return {k: v for k, v in stored.items() if k.startswith(prefixes)} | {
        k: v for k, v in filled.items() if not k.startswith(prefixes)
    }


def _rows(path: Path) -> Results:
    rows = read_results(path)["results"]
    for number, row in enumerate(rows, 1):
        metric = "nmi" if row.get("protocol") == "clustering" else "accuracy"
        for name, kind in (_ROW_FIELDS | {metric: int | float}).items():
            if name not in row or not isinstance(row[name], kind):
                raise InputError(f"{path} is damaged: result {number} has no valid {name!r}.")
    return rows


def _is_logged(row: dict[str, Any]) -> bool:
    values = [value for name, value in row.items() if name != "split"]
    return "split" in row and all(isinstance(value, int | float) for value in values)


_SEED = re.compile(r"[-_, ]*seed[-_=]?\d+")
_DIGEST = re.compile(r"-[0-9a-f]{8}$")
_MOST_KEYS_IN_LABEL = 3
_SHARED = ("train", run_folder.START, run_folder.RESCHEDULED)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Variant:
    """Runs of one config, training set and start, each with its own seed."""

    label: str
    runs: tuple[RecordedRun, ...]

    @property
    def config(self) -> Flat:
        return self.runs[0].config

    @property
    def updates(self) -> int:
        return self.runs[0].updates

    @property
    def test_settings(self) -> dict[str, Any]:
        """The config's own `eval.learner` and `eval.head` settings."""
        return tested_settings(self.config)


def group_by_seed(runs: Sequence[RecordedRun]) -> list[Variant]:
    """The variants, in the order of their first runs. A repeated seed starts another variant."""
    groups: dict[tuple[str, int], list[RecordedRun]] = {}
    repeats: collections.Counter[tuple[str, int]] = collections.Counter()
    for run in runs:
        recipe = json.dumps([_recipe(run), *map(run.fingerprints.get, _SHARED)], sort_keys=True)
        groups.setdefault((recipe, repeats[recipe, run.config["seed"]]), []).append(run)
        repeats[recipe, run.config["seed"]] += 1

    variants, taken = [], collections.Counter[str]()
    for group in groups.values():
        label = one_line(_folder_label(group) or _config_label(group[0], runs))
        taken[label] += 1
        label += f" ({taken[label]})" if taken[label] > 1 else ""
        variants.append(Variant(label=label, runs=tuple(group)))
    return variants


def _recipe(run: RecordedRun) -> Flat:
    recipe = run_folder.identity(run.config) | {"train.steps": run.updates}
    return {key: value for key, value in recipe.items() if key != "seed"}


def _folder_label(group: Sequence[RecordedRun]) -> str | None:
    """The name that the user gave these runs, without their seeds."""
    names = {
        _SEED.sub("", run.folder.name).strip("-_, ") or run.folder.parent.name for run in group
    }
    name = names.pop()
    return None if names or _DIGEST.search(name) else name


def _config_label(run: RecordedRun, runs: Sequence[RecordedRun]) -> str:
    """The learner, and the settings that tell this run from others of that learner."""
    own = _recipe(run)
    peers = [peer for peer in map(_recipe, runs) if peer["learner.name"] == own["learner.name"]]
    keys = [key for key, value in own.items() if any(peer.get(key) != value for peer in peers)]
    settings = [f"{key}={own[key]}" for key in keys[:_MOST_KEYS_IN_LABEL]]
    return " ".join([own["learner.name"].rpartition(":")[2], *settings])
