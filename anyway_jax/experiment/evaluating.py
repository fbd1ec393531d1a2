"""Testing a trained run: from `eval.*` to result rows."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from anyway_jax import datasets, parallel
from anyway_jax.datasets.image_set import joined_fingerprint
from anyway_jax.episodes.meta_dataset import MetaDataset
from anyway_jax.episodes.shape import EpisodeShape, check_shape
from anyway_jax.errors import InputError
from anyway_jax.evaluation.clustering_quality import clustering
from anyway_jax.evaluation.evaluator import Evaluator, compile_draws, evaluator_on
from anyway_jax.evaluation.protocols import Result, all_classes, discovery, episodic, many_shot
from anyway_jax.evaluation.running import TaskRunner
from anyway_jax.evaluation.unknown_size import meta_dataset
from anyway_jax.experiment import results, run_folder, shipped
from anyway_jax.experiment.building import evaluation_shapes, naming_keys
from anyway_jax.experiment.config import ConfigLike, flattened
from anyway_jax.experiment.data import Pools, Split, evaluation_data, load_split, members
from anyway_jax.experiment.factories import OBJECT, short
from anyway_jax.experiment.loading import Model, Run, find_run, open_run
from anyway_jax.experiment.objects import MODEL_KEYS, with_objects
from anyway_jax.experiment.settings import Settings
from anyway_jax.experiment.small_data import fitted
from anyway_jax.learners.learner import Learner
from anyway_jax.progress import notice

Job = Callable[[Evaluator], Result]

USUAL_EPISODES = 600
_EPISODES = {"all_classes": 5, "clustering": 100, "discovery": 100}
_ADDED_KEYS = ("imbalance", "within_superclass")  # Unset, they leave old results findable.


def tested_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """What a result says of `eval.learner.*` and `eval.head.*`."""
    found = {}
    for key, value in config.items():
        if key.startswith(("eval.learner.", "eval.head.")):
            found[key.removeprefix("eval.").removeprefix("learner.")] = value
    return {"head": short(found.pop("head.name")), **found} if "head.name" in found else found


def plan_evaluations(
    settings: Settings, learner: Learner, input_shape: tuple[int, ...], pools: Pools | None
) -> list["Evaluation"]:
    """One for each data set that is tested."""
    load = functools.partial(load_split, given=pools, input_shape=input_shape)
    tested = members(evaluation_data(settings))
    return [Evaluation(settings, learner, functools.partial(load, data)) for data in tested]


class Evaluation:
    """A config's tests on one data set. Making it checks them all, so that none fails late."""

    def __init__(self, settings: Settings, learner: Learner, load: Callable[..., Split]) -> None:
        self._test, self._learner, self._load = settings.eval, learner, load
        self._left_out = self._test.without_superclasses if self._test.subclasses else ()
        self.split = load(self._test.split, without_superclasses=self._left_out)
        self._pool = self.split.pool
        if self._test.fit_to_data:
            self._test = fitted("eval", self._test, self._pool.index, self._test.subclasses)
        self._settings = dataclasses.replace(settings, eval=self._test)
        changes = {"eval.learner": settings.eval_learner, "eval.head": settings.eval_head}
        self._changes = tested_settings(flattened(changes))
        names = dict.fromkeys(self._test.protocols)
        if self._test.imbalance and names and "episodic" not in names:
            raise InputError("eval.imbalance applies to the episodic protocol alone. Unset it.")
        with naming_keys("eval"):
            self._jobs: list[Job] = [job for name in names for job in getattr(self, f"_{name}")()]

    def request(self, weights: str) -> str:
        """A digest of all that decides the rows, by which a finished run finds its results."""
        sizes = {key: value for key, value in vars(self._test).items() if key != "fit_to_data"}
        if self.split.grouping and (self._test.subclasses or self._test.within_superclass):
            sizes["grouping"] = self.split.grouping
        sizes = {key: value for key, value in sizes.items() if value or key not in _ADDED_KEYS}
        text = json.dumps([sizes, self._changes, self.split.fingerprint, weights], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def warm_up(self) -> None:
        """Compiles the drawing of the episodes."""
        if "episodic" in self._test.protocols:
            compile_draws(self._pool.index, evaluation_shapes(self._settings))

    def run(self, model: Model, runner: TaskRunner) -> results.Results:
        """Runs every test."""
        evaluator = evaluator_on(runner, self._learner, model.variables, self._pool)
        context = {
            "dataset": self.split.dataset,
            "split": self.split.name,
            "fingerprint": self.split.fingerprint,
            "without_superclasses": sorted(self._left_out),
            "quick_start": self.split.dataset == datasets.QUICK_START,
            "learner": self._settings.learner["name"].rpartition(":")[2],
            "settings": self._changes,
            "trained_on": short(self._settings.data.name),
            "step": model.step,
            "weights": model.digest,
            "request": self.request(model.digest),
        }
        rows: results.Results = [{**context, **job(evaluator)} for job in self._jobs]
        for row in (row for row in rows if "per_class" in row):
            names = self.split.superclass_names if row["subclasses"] else self.split.class_names
            row["per_class"]["names"] = list(names)
        return rows

    def _job(self, protocol: str, function: Callable[..., Result], **options: Any) -> Job:
        episodes = self._test.episodes or _EPISODES.get(protocol, USUAL_EPISODES)
        return functools.partial(function, episodes=episodes, seed=self._test.seed, **options)

    def _check(self, shape: EpisodeShape) -> EpisodeShape:
        check_shape(self._pool.index, shape)
        self._learner.check_way(shape.way)
        return shape

    def _episodic(self) -> list[Job]:
        shapes = evaluation_shapes(self._settings)
        return [self._job("episodic", episodic, shape=self._check(shape)) for shape in shapes]

    def _all_classes(self) -> list[Job]:
        way, queries = len(self.split.class_names), self._test.queries
        self._check(EpisodeShape(way=way, shot=max(self._test.shots), queries=queries))
        return [
            self._job("all_classes", all_classes, shot=shot, queries=queries)
            for shot in self._test.shots
        ]

    def _meta_dataset(self) -> list[Job]:
        within = self._test.within_superclass
        rooms = MetaDataset(within_superclass=within).rooms(self._pool.index)
        self._learner.check_way(rooms[-1].way)
        return [self._job("meta_dataset", meta_dataset, within_superclass=within)]

    def _many_shot(self) -> list[Job]:
        support = self._load("train")
        if support.class_names != self.split.class_names or self._test.split in ("train", "all"):
            raise InputError(
                "The many_shot protocol classifies held-out images of the training classes. "
                "It needs data.split_by=image, and eval.split=val or test."
            )
        self._learner.check_way(len(support.class_names))
        return [functools.partial(many_shot, support=support.pool, seed=self._test.seed)]

    def _discovery(self) -> list[Job]:
        images, jobs = self._test.images_per_class, []
        for way in dict.fromkeys(self._test.ways):
            for shot in self._test.shots:
                self._check(
                    EpisodeShape(way=way, shot=shot, queries=1, unlabelled=images, distractors=way)
                )
                jobs.append(self._job("discovery", discovery, way=way, shot=shot, images=images))
        return jobs

    def _clustering(self) -> list[Job]:
        images, pool = self._test.images_per_class, self._load("val").pool
        if images < 2:
            raise InputError("The clustering protocol needs eval.images_per_class of at least 2.")
        check_shape(
            self._pool.index, EpisodeShape(way=max(self._test.ways), shot=images - 1, queries=1)
        )
        check_shape(pool.index, EpisodeShape(way=1, shot=images - 1, queries=1))

        @functools.lru_cache(maxsize=1)
        def validation(tested: Evaluator) -> Evaluator:
            return tested.facing(pool)

        def cluster(tested: Evaluator, **options: Any) -> Result:
            return clustering(tested, validation(tested), **options)

        return [self._job("clustering", cluster, way=way, images=images) for way in self._test.ways]


_SIZES = ("ways", "shots", "queries", "unlabelled", "distractors")


def evaluate(
    run: Run,
    overrides: ConfigLike | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    learner: Learner | None = None,
    data: Pools | None = None,
) -> results.Results:
    """Tests a run's best weights, keeps the results, and returns their rows.

    Args:
        run: A run folder, or the name of a shipped model.
        overrides: `eval.*` keys, as in `{"eval.ways": (5, 20)}`. The rest are the run's own.
        out: A file for this call's rows. Without it, they are added to the run's `results.json`;
            those of a shipped model are only returned.
        learner: The run's learner, if its config cannot describe it.
        data: Pools by split, as for `train`, to test on in place of the config's data.

    Examples:
        A model of handwriting, under another head, on five printed characters:

        >>> from anyway_jax import datasets, evaluate, make_pool
        >>> glyphs = datasets.load_split("glyphs", "test")
        >>> pool = make_pool(glyphs.images[:100:5], glyphs.labels[:100:5])
        >>> test = {"head.name": "cosine", "ways": 5, "shots": 1, "queries": 2, "episodes": 4}
        >>> [row] = evaluate("variadic-omniglot", {"eval": test}, data={"test": pool})
        >>> row["settings"]["head"], row["accuracy"] > 0.5
        ('cosine', True)
    """
    changes = flattened(overrides or {})
    for key in changes:
        if not key.startswith("eval."):
            raise InputError(
                f"Evaluation takes only eval.* keys, not {key}. Use eval.data.* for other data, "
                "eval.learner.* for the learner's test-time settings, and eval.head.* for a head."
            )
    folder = find_run(run)
    if changes.keys() & {f"eval.{size}" for size in _SIZES}:
        changes = {"eval.fit_to_data": False, **changes}  # Sizes given by hand are meant exactly.
    if data is not None:
        changes["eval.data.name"] = OBJECT
    stored, trained_with = run_folder.read_config(folder)
    described = with_objects(stored, learner)
    if any(
        described.get(key) != stored.get(key) for key in described if key.startswith(MODEL_KEYS)
    ):
        raise InputError(
            "This is not the run's learner, but its results would be filed as the run's. Change "
            "eval.learner.* or eval.head.*, or use load and anyway_jax.evaluation."
        )
    model, settings = open_run(folder, _with_own_folder(changes), learner)
    own = folder / run_folder.RESULTS
    path = own if out is None else Path(out).expanduser()
    keeps = parallel.is_leader() and (out is not None or shipped.folder_of(run) is None)
    if keeps:
        results.require_usable(path)
    evaluations = plan_evaluations(settings, model.learner, model.spec.input_shape, data)
    splits = [evaluation.split for evaluation in evaluations]
    same_data = "+".join(split.dataset for split in splits) == short(settings.data.name)
    seen = joined_fingerprint([split.fingerprint for split in splits])
    if same_data and trained_with.get("train") and seen != trained_with.get(settings.eval.split):
        notice(
            f"Warning: the {settings.eval.split} split is not the one that this run was trained "
            "beside. Unless these are other images, some of its classes may have been "
            "training classes."
        )
    runner = TaskRunner()
    rows = [row for evaluation in evaluations for row in evaluation.run(model, runner)]
    if keeps:
        if path.resolve() == own.resolve():
            results.add_to_run(own, rows, model.digest)
        else:
            results.write_call(path, rows)
    return rows


def _with_own_folder(changes: dict[str, object]) -> dict[str, object]:
    """Naming another data set forgets the folder of the one that the run was tested on."""
    return {"eval.data.dir": None, **changes} if "eval.data.name" in changes else changes
