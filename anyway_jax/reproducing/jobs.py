"""A run with its tests: what of it is done, and doing the rest."""

import dataclasses
import functools
import hashlib
import itertools
import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import jax

from anyway_jax import atomic
from anyway_jax.datasets.loading import whereabouts
from anyway_jax.progress import notice
from anyway_jax.reproducing.layout import Changes
from anyway_jax.runs import results, run_folder
from anyway_jax.runs.config import PRETRAIN, Flat, complete, settings_from
from anyway_jax.runs.data import evaluation_data, load_split, load_splits, members
from anyway_jax.runs.evaluating import evaluate
from anyway_jax.runs.presets import load_config
from anyway_jax.runs.training import train
from anyway_jax.runs.warm_start import start_fingerprint
from anyway_jax.runs.weights import read_weights
from anyway_jax.training.metrics_log import read_metrics


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """Several tables may share one, each with tests of its own.

    Attributes:
        preset: What is trained.
        folder: Where.
        changes: To the preset.
        last_word: Changes to `eval.*` that hold in every test, whatever its own are.
        tests: Each as its own changes to `eval.*`.
        starts_from: The job whose weights it starts from, or whose run is its pre-training.
    """

    preset: str
    folder: Path
    changes: Changes = dataclasses.field(default_factory=dict)
    last_word: Changes = dataclasses.field(default_factory=dict)
    tests: Sequence[Changes] = ()
    starts_from: "Job | None" = None

    @functools.cached_property
    def config(self) -> Flat:
        config = complete(load_config(self.preset, self.changes))
        if self.starts_from and config["train.init_from"]:
            config["train.init_from"] = str(self.starts_from.folder.absolute())
        return config | run_folder.kept_values(self.folder, config)

    def test_config(self, test: Changes) -> Flat:
        """The whole config of one test."""
        return complete(self.config, test, self.last_word)

    def lacks(self, test: Changes | None = None) -> str | None:
        """The data set that training, or this test, needs and cannot get."""
        config = self.test_config(test or {})
        needed = [(config["data.name"], config["data.dir"])]
        if test is not None and config["eval.data.name"]:
            needed.append((config["eval.data.name"], config["eval.data.dir"]))
        absent = (name for name, place in needed if not place and whereabouts(name) == "missing")
        return next(absent, None)

    def log(self) -> list[dict]:
        """Its metrics so far."""
        return read_metrics(self.folder / "metrics.jsonl")

    def updates(self) -> int:
        """How far its training has come."""
        return max((row["step"] for row in self.log()), default=0)

    def rows(self, test: Changes) -> results.Results:
        """The test's results, if the finished run has had it."""
        rows = results.read_results(self._file(test))["results"]
        fresh = rows and rows[0]["weights"] == self._weights() and self._is_current(test, rows)
        return rows if fresh else []

    def missing_tests(self) -> list[Changes]:
        """Those that can be run, and have not been."""
        return [test for test in self.tests if not self.rows(test) and not self.lacks(test)]

    def finish(self) -> None:
        """Trains or resumes, and runs the missing tests."""
        self._set_trial_aside()
        first = self.starts_from
        if first and not self.config["train.init_from"] and not (self.folder / PRETRAIN).exists():
            shutil.copytree(first.folder, self.folder / PRETRAIN)
        outcome = train(self.config, self.folder)
        if not self.rows({}):
            atomic.require_writable(self._file({}).parent, "results")
            results.write_call(self._file({}), outcome.results)
        for test in self.missing_tests():
            rows = evaluate(self.folder, self._keys(test), out=self._file(test))
            results.add_to_run(self.folder / run_folder.RESULTS, rows, outcome.model.digest)
        jax.clear_caches()

    def _set_trial_aside(self) -> None:
        """A run on a shorter schedule, or from a trial's weights, cannot become this one."""
        if not (self.folder / run_folder.CONFIG).exists():
            return
        stored, start = run_folder.read_stored(self.folder), self._start
        stale = run_folder.changed_fingerprints(stored.fingerprints, start)
        if stale or run_folder.reschedules(stored.config, self.config):
            names = (f"{self.folder.name}-{number}" for number in itertools.count(1))
            places = (self.folder.parent.with_name("earlier_runs") / name for name in names)
            place = next(place for place in places if not place.exists())
            place.parent.mkdir(exist_ok=True)
            with run_folder.locked(self.folder):
                self.folder.rename(place)
            notice(f"{self.folder.name} had another schedule or start, and has moved to {place}.")

    @property
    def _start(self) -> dict[str, str]:
        return start_fingerprint(self.config["train.init_from"]) | {run_folder.RESCHEDULED: ""}

    def _is_current(self, test: Changes, rows: results.Results) -> bool:
        """Whether the rows are of today's data and starting weights, as far as those are here."""
        now = self._start | self._splits
        if run_folder.changed_fingerprints(run_folder.read_stored(self.folder).fingerprints, now):
            return False
        settings = settings_from(self.test_config(test))
        if not (settings.eval_data.dir and Path(settings.eval_data.dir).exists()):
            return True
        shape = read_weights(self.folder / run_folder.WEIGHTS).spec.input_shape
        tested = members(evaluation_data(settings))
        found = {load_split(one, settings.eval.split, None, shape).fingerprint for one in tested}
        return found == {row["fingerprint"] for row in rows}

    @functools.cached_property
    def _splits(self) -> dict[str, str]:
        settings = settings_from(self.config)
        for data in members(settings.data):
            if not (Path(data.dir).exists() if data.dir else whereabouts(data.name) == "here"):
                return {}
        return {name: split.fingerprint for name, split in load_splits(settings).items()}

    def _keys(self, test: Changes) -> Flat:
        return {
            key: value for key, value in self.test_config(test).items() if key.startswith("eval.")
        }

    def _file(self, test: Changes) -> Path:
        """Named by what differs from the defaults, so that a release with more keys finds it."""
        config = self.test_config(test)
        chosen = run_folder.identity(config) | self._keys(test) | {"steps": config["train.steps"]}
        factories = {key: config[key] for key in ("learner.name", "encoder.name")}
        defaults = {k: v for k, v in complete(factories).items() if k not in factories}
        apart = ("train.init_from", "eval.data.dir")  # These are paths, which may move.
        chosen = {k: v for k, v in chosen.items() if defaults.get(k, ...) != v and k not in apart}
        digest = hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()
        return self.folder / "tests" / f"{digest[:16]}.json"

    def _weights(self) -> str | None:
        path = self.folder / run_folder.WEIGHTS
        return read_weights(path).digest if path.exists() else None
