"""A planned run in its folder: what of it is done, doing the rest, and how long that may take."""

import dataclasses
import functools
import itertools
import math
import shutil
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from anyway_jax.datasets.arrays import ARRAYS
from anyway_jax.datasets.loading import example_shape, whereabouts
from anyway_jax.encoders.calling import encode_each, init_encoder
from anyway_jax.encoders.kernels.convolution import plain_convolutions
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.progress import notice
from anyway_jax.runs import building, published, results, run_folder
from anyway_jax.runs.config import PRETRAIN, Flat, complete, pretraining_of, settings_from
from anyway_jax.runs.data import evaluation_data, load_split, load_splits, members
from anyway_jax.runs.presets import load_config
from anyway_jax.runs.records import Record, eval_keys, read_record, recipe
from anyway_jax.runs.settings import Settings
from anyway_jax.runs.training import train
from anyway_jax.runs.warm_start import start_fingerprint
from anyway_jax.runs.weights import Weights, read_weights

Changes = Mapping[str, Any]
"""Dotted keys of a config, with their values."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """One seed of a run. Several tables may share it, each with tests of its own.

    Attributes:
        preset: What is trained.
        changes: To the preset.
        folder: Where.
        aside: Where a trial in that folder goes, if it cannot become this run.
        tests: Each as its changes to `eval.*`.
        last_word: Changes to `eval.*` that hold in every test, whatever its own are.
        starts_from: The job whose weights it starts from, or whose run is its pre-training.
        embeds: The data set and the network from which its `data.dir` is to be made.
    """

    preset: str
    changes: Changes
    folder: Path
    aside: Path
    tests: Sequence[Changes]
    last_word: Changes
    starts_from: "Job | None"
    embeds: tuple[str, str] | None

    @functools.cached_property
    def config(self) -> Flat:
        config = complete(load_config(self.preset, self.changes))
        if self.starts_from and (config["train.init_from"] or not pretraining_of(config)):
            config["train.init_from"] = str(self.starts_from.folder.absolute())
        return published.pinned(config) | run_folder.kept_values(self.folder, config)

    def features_to_make(self) -> tuple[str, str] | None:
        """`embeds`, while that file is not there."""
        return self.embeds if self.embeds and not Path(self.config["data.dir"]).exists() else None

    def test_config(self, test: Changes) -> Flat:
        """The whole config of one test."""
        return complete(self.config, test, self.last_word)

    def lacks(self, test: Changes | None = None) -> str | None:
        """The data set that training, or this test, needs and cannot get."""
        config = self.test_config(test or {})
        needed = [(config["data.name"], config["data.dir"])]
        if source := self.features_to_make():
            needed.append((source[0], None))
        if test is not None and config["eval.data.name"]:
            needed.append((config["eval.data.name"], config["eval.data.dir"]))
        absent = (name for name, place in needed if not place and whereabouts(name) == "missing")
        return next(absent, None)

    def record(self) -> Record | None:
        """What the folder holds now. Only tests of this very run, on today's data, count.

        This reads the weights and the data, so call it once and keep the answer.
        """
        if not (self.folder / run_folder.CONFIG).exists():
            return None
        record = read_record(self.folder)
        if not record.tests or not self._made(record):
            return replace(record, tests=[])
        weights = read_weights(self.folder / run_folder.WEIGHTS)
        found = ((config, record.rows_of(config)) for config in map(self.test_config, self.tests))
        tests = [(eval_keys(one), rows) for one, rows in found if _still_hold(rows, one, weights)]
        return replace(record, tests=tests)

    def missing_tests(self, record: Record | None) -> list[Changes]:
        """Those that can be run, and that its record lacks."""
        possible = (test for test in self.tests if not self.lacks(test))
        return [one for one in possible if not (record and record.rows_of(self.test_config(one)))]

    def finish(self) -> None:
        """Trains or resumes, and runs the missing tests."""
        self._set_trial_aside()
        first = self.starts_from
        if first and not self.config["train.init_from"] and not (self.folder / PRETRAIN).exists():
            shutil.copytree(first.folder, self.folder / PRETRAIN)
        # The config's own test comes first, since the folder keeps the one that it ends with.
        for test in [{}, *filter(None, self.missing_tests(self.record()))]:
            config = self.test_config(test)
            results.name_test(
                self.folder / run_folder.RESULTS,
                eval_keys(config),
                train(config, self.folder).results,
                steps=config["train.steps"],
                device=jax.devices()[0].device_kind,
            )
        jax.clear_caches()

    def _made(self, record: Record) -> bool:
        """Whether it has this config, and today's data and start as far as those are here."""
        if (recipe(record.config), record.steps) != (
            recipe(self.config),
            self.config["train.steps"],
        ):
            return False
        now = self._start() | self._splits
        finished = (self.folder / run_folder.WEIGHTS).exists()
        return finished and not run_folder.changed_fingerprints(record.fingerprints, now)

    def _set_trial_aside(self) -> None:
        """A run on a shorter schedule, from a trial's weights or of an earlier release's preset."""
        if not (self.folder / run_folder.CONFIG).exists():
            return
        stored = run_folder.read_stored(self.folder)
        stale = run_folder.changed_fingerprints(stored.fingerprints, self._start())
        is_old = stored.begun_under < run_folder.FORMAT
        outdated = is_old and run_folder.differences(stored.config, self.config)
        if stale or outdated or run_folder.reschedules(stored.config, self.config):
            places = (self.aside / f"{self.folder.name}-{number}" for number in itertools.count(1))
            place = next(place for place in places if not place.exists())
            self.aside.mkdir(exist_ok=True)
            with run_folder.locked(self.folder):
                self.folder.rename(place)
            notice(f"{self.folder.name} had other settings, and has moved to {place}.")

    def _start(self) -> dict[str, str]:
        return start_fingerprint(self.config["train.init_from"]) | {run_folder.RESCHEDULED: ""}

    @functools.cached_property
    def _splits(self) -> dict[str, str]:
        settings = settings_from(self.config)
        for data in members(settings.data):
            if not (Path(data.dir).exists() if data.dir else whereabouts(data.name) == "here"):
                return {}
        return {name: split.fingerprint for name, split in load_splits(settings).items()}


def _still_hold(rows: results.Results, config: Flat, weights: Weights) -> bool:
    """Whether a test's rows are of these weights, and of what its own data folder holds now."""
    if not rows or rows[0]["weights"] != weights.digest:
        return False
    settings, shape = settings_from(config), weights.spec.input_shape
    if not (settings.eval_data.dir and Path(settings.eval_data.dir).exists()):
        return True
    tested = members(evaluation_data(settings))
    found = {load_split(one, settings.eval.split, None, shape).fingerprint for one in tested}
    return found == {row["fingerprint"] for row in rows}


_SHARE = 0.55
"""Of the rate of large matrix products, what training reaches in docs/performance.md."""

_COMPILING_SECONDS, _TEST_IMAGES, _USUAL_SHAPE = 30, 12_000, (84, 84, 3)
_USUAL_FEATURES = (384,)
_FORWARD: dict[str, float] = {}


def seconds_left(job: Job, record: Record | None) -> float:
    """A rough time, found without the job's data and without compiling it.

    A run that has begun is judged by its own pace, and any other by its arithmetic.
    """
    if not (tests := job.missing_tests(record)):
        return 0.0
    settings = settings_from(job.config)
    image = _forward_operations(job.config, settings) / (_SHARE * _matrix_rate())
    train, val = settings.train, building.validation_shapes(settings)
    shapes = [replace(val[0], **_sizes(settings, way)) for way in train.ways]
    update = image * train.meta_batch * statistics.fmean(_passes(settings, s, True) for s in shapes)
    log = record.metrics if record else []
    if paces := [row["seconds_per_step"] for row in log if "seconds_per_step" in row]:
        update = statistics.median(paces)
    validation = image * _test_passes(settings, val, settings.val.episodes)
    left = max(train.steps - max((row["step"] for row in log), default=0), 0)
    seconds = left * update + math.ceil(left / settings.val.every) * validation
    for tested in (settings_from(job.test_config(test)) for test in tests):
        shapes = building.evaluation_shapes(tested)
        seconds += image * _test_passes(tested, shapes, tested.eval.episodes or 600)
    return seconds + _COMPILING_SECONDS


def _sizes(settings: Settings, way: int) -> dict[str, Any]:
    names = ("queries", "unlabelled", "distractors")
    sizes = {name: getattr(settings.train, name) for name in names}
    return sizes | {"way": way, "shot": max(settings.train.shots)}


def _passes(settings: Settings, shape: EpisodeShape, training: bool) -> float:
    """An episode's work, in forward passes of one image. A gradient takes three."""
    learner = settings.learner | ({} if training else settings.eval_learner)
    inner = learner.get("inner_steps", 0) * (learner.get("inner_batch") or shape.way * shape.shot)
    second_order = training and learner["name"] == "maml" and not learner["first_order"]
    return (3 if training else 1) * shape.examples + (9 if second_order else 3) * inner


def _test_passes(settings: Settings, shapes: list[EpisodeShape], episodes: int) -> float:
    passes = episodes * sum(_passes(settings, shape, False) for shape in shapes)
    return passes if "inner_steps" in settings.learner else min(passes, _TEST_IMAGES)


def _forward_operations(config: Flat, settings: Settings) -> float:
    usual = _USUAL_FEATURES if config["data.name"] == ARRAYS else _USUAL_SHAPE
    shape = example_shape(config["data.name"], config["data.image_size"]) or usual
    if (name := repr((settings.encoder, shape))) not in _FORWARD:
        encoder, image = building.build_encoder(settings), np.zeros((1, *shape), np.float32)
        with plain_convolutions():
            weights = jax.eval_shape(lambda: init_encoder(encoder, jax.random.key(0), shape)[:2])
            lowered = jax.jit(functools.partial(encode_each, encoder)).lower(*weights, image)
        counts = lowered.cost_analysis() or lowered.compile().cost_analysis()
        _FORWARD[name] = counts["flops"]  # type: ignore[index]
    return _FORWARD[name]


@functools.cache
def _matrix_rate() -> float:
    """Operations a second, on all devices."""
    size = 1024 if jax.default_backend() == "cpu" else 4096
    matrices = [jax.device_put(np.ones((size, size), "f"), one) for one in jax.local_devices()]
    square, seconds = jax.jit(lambda x: x @ x), []
    for _ in range(8):
        began = time.perf_counter()
        jax.block_until_ready([square(matrix) for matrix in matrices])
        seconds.append(time.perf_counter() - began)
    return 2 * len(matrices) * size**3 / min(seconds)
