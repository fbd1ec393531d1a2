"""What a run folder has recorded: its config, its log and its results.

The figures that we publish are kept in the same form, as run folders without their weights.
"""

import dataclasses
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from anyway_jax import storage
from anyway_jax.errors import InputError
from anyway_jax.runs import results, run_folder, seen_classes, shipped
from anyway_jax.runs.config import PRETRAIN, Flat, complete
from anyway_jax.runs.factories import keys_of_own_code
from anyway_jax.runs.results import Results
from anyway_jax.storage import visible, write_json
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
class Record:
    """One run's. Reading it runs no code of the user's.

    Attributes:
        folder: Where it is.
        config: What it ran with.
        fingerprints: Of its data, and of the weights that it started from.
        rows: Its test results.
        metrics: Its log.
        tests: For a planned run, each test's `eval.*` keys and its rows.
        steps: The updates that the plan asked of it.
        device: What it ran on.
    """

    folder: Path
    config: Flat
    fingerprints: dict[str, str]
    rows: Results
    metrics: list[dict[str, Any]]
    tests: Sequence[tuple[Flat, Results]]
    steps: int | None
    device: str | None

    @property
    def updates(self) -> int:
        """How far training has come. The last update is always validated, and so logged."""
        return max((row["step"] for row in self.metrics), default=self.config["train.steps"])

    def rows_of(self, config: Flat) -> Results:
        """The results of that config's test, if the run has had it."""
        keys = eval_keys(config)
        return next((rows for named, rows in self.tests if named == keys), [])

    def curve(self, way: int) -> dict[int, float]:
        """Validation accuracy at a way, by update."""
        return {
            row["step"]: value
            for row in self.metrics
            for name, value in row.items()
            if name.startswith(f"{way}way_")
        }


def recipe(config: Flat) -> Flat:
    """The keys that decide a run's training, apart from its length, as on any machine."""
    return _as_stored(_portable(run_folder.identity(config)))


def eval_keys(config: Flat) -> Flat:
    """Those that decide its test. Defaults are left out, so a release with more keys finds it."""
    # A folder of test data may move, and the rows' fingerprints tell what it held.
    defaults, config = complete(), config | {"eval.data.dir": config["eval.data.dir"] and "given"}
    own = {k: v for k, v in config.items() if k.startswith("eval.") and defaults.get(k, ...) != v}
    return _as_stored(own)


def _portable(config: Flat) -> Flat:
    """Without the paths of the machine that trained. Fingerprints tell what was there."""
    start = config["train.init_from"]
    folders = {key: None for key in ("data.dir", "eval.data.dir") if key in config}
    return config | folders | {"train.init_from": start and PureWindowsPath(start).name}


def _as_stored(values: Flat) -> Flat:
    return json.loads(json.dumps(values))


def find_runs(sources: Sequence[str | os.PathLike[str]]) -> list[Record]:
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
    return [read_record(folder) for folder in folders]


def _run_folders(root: Path) -> list[Path]:
    if (root / run_folder.CONFIG).exists():
        return [root]
    marks = (_METRICS, run_folder.RESULTS, run_folder.WEIGHTS, PRETRAIN)
    folders = sorted(path.parent for path in root.rglob(run_folder.CONFIG))
    stages = {folder / PRETRAIN for folder in folders}
    started = (folder for folder in folders if any((folder / mark).exists() for mark in marks))
    return [folder for folder in started if folder not in stages]


def read_record(folder: Path) -> Record:
    """The record in a run folder, or what is wrong with it."""
    path = folder / run_folder.CONFIG
    stored, fingerprints, _ = run_folder.read_stored(folder)
    named = all(isinstance(stored.get(f"{kind}.name"), str) for kind in ("learner", "encoder"))
    if not named or not isinstance(fingerprints, dict) or "train" not in fingerprints:
        raise InputError(f"{path} is damaged: it lacks its learner, encoder or fingerprints.")
    document = _checked_results(folder / run_folder.RESULTS)
    rows = document["results"]
    return Record(
        folder=folder,
        config=_with_defaults(stored, path),
        fingerprints=fingerprints,
        rows=rows,
        metrics=[row for row in read_metrics(folder / _METRICS) if _is_logged(row)],
        tests=[
            (test["keys"], [row for row in rows if row.get("request") in test["requests"]])
            for test in document.get("tests", [])
        ],
        steps=document.get("steps"),
        device=document.get("device"),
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


def _checked_results(path: Path) -> dict[str, Any]:
    document = results.read_results(path)
    for number, row in enumerate(document["results"], 1):
        metric = "nmi" if row.get("protocol") == "clustering" else "accuracy"
        for name, kind in (_ROW_FIELDS | {metric: int | float}).items():
            if name not in row or not isinstance(row[name], kind):
                raise InputError(f"{path} is damaged: result {number} has no valid {name!r}.")
    kinds = {"keys": dict, "requests": list}
    tests = document.get("tests", [])
    if not isinstance(tests, list) or not all(
        isinstance(test, dict) and isinstance(test.get(name), kind)
        for test in tests
        for name, kind in kinds.items()
    ):
        raise InputError(
            f'{path} is damaged: its "tests" lack keys or requests. Delete that entry.'
        )
    return document


def _is_logged(row: dict[str, Any]) -> bool:
    values = [value for name, value in row.items() if name != "split"]
    return "split" in row and all(isinstance(value, int | float) for value in values)


def write_record(source: Path, target: Path, *, ships: bool) -> None:
    """Keeps a finished run in a repository. Only a model that ships keeps its weights."""
    storage.require_writable(target, "the record")
    stored = run_folder.read_stored(source)
    run_folder.write_config(target, stored._replace(config=_portable(stored.config)))
    document = results.read_results(source / run_folder.RESULTS)
    brief = [
        {name: value for name, value in row.items() if name != "per_class"}
        | {"scores": [round(score, 6) for score in row["scores"]]}
        for row in document["results"]
    ]
    kept = {**document, "results": brief, "earlier": []}
    write_json(target / run_folder.RESULTS, results.render(kept))
    for name in (_METRICS, run_folder.WEIGHTS, seen_classes.FILE) if ships else (_METRICS,):
        with storage.replacing(target / name) as scratch:
            shutil.copyfile(source / name, scratch)
