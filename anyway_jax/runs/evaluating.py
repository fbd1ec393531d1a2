"""Testing a trained run: from `eval.*` to result rows."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from anyway_jax import datasets, parallel
from anyway_jax.episodes.meta_dataset import MetaDataset
from anyway_jax.episodes.shape import EpisodeShape, check_shape
from anyway_jax.errors import InputError
from anyway_jax.evaluation.clustering_quality import clustering
from anyway_jax.evaluation.evaluator import Evaluator, compile_draws, evaluator_on
from anyway_jax.evaluation.protocols import (
    Result,
    all_classes,
    discovery,
    episodic,
    many_shot,
    meta_dataset,
)
from anyway_jax.evaluation.running import TaskRunner
from anyway_jax.methods.learner import Learner
from anyway_jax.progress import notice
from anyway_jax.runs import published, results, run_folder, shipped
from anyway_jax.runs.building import evaluation_shapes, fitted, naming_keys
from anyway_jax.runs.config import ConfigLike, flattened
from anyway_jax.runs.data import (
    Pools,
    Split,
    evaluation_data,
    load_split,
    members,
    require_same_features,
)
from anyway_jax.runs.factories import OBJECT, find_factory, settings_of, short
from anyway_jax.runs.loading import Model, Run, find_run, open_run
from anyway_jax.runs.objects import MODEL_KEYS, with_objects
from anyway_jax.runs.seen_classes import among, leave_out, read_marks, trained_on
from anyway_jax.runs.settings import Settings
from anyway_jax.tuning import tune_process

Job = Callable[[Evaluator], Result]

USUAL_EPISODES = 600
_EPISODES = {"all_classes": 5, "clustering": 100, "discovery": 100}
_ADDED_KEYS = (
    "imbalance",
    "within_superclass",
    "keep_seen",
)  # Unset, they leave old results findable.


def tested_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """What a result says of `eval.learner.*` and `eval.head.*`."""
    found = {}
    for key, value in config.items():
        if key.startswith(("eval.learner.", "eval.head.")):
            found[key.removeprefix("eval.").removeprefix("learner.")] = value
    return {"head": short(found.pop("head.name")), **found} if "head.name" in found else found


def plan_evaluations(
    settings: Settings,
    learner: Learner,
    input_shape: tuple[int, ...] | None,
    pools: Pools | None,
    seen: Callable[[Split], Collection[str]],
) -> list["Evaluation"]:
    """One for each data set that is tested. `seen` gives the marks of the model's own classes."""
    load = functools.partial(load_split, given=pools, input_shape=input_shape)
    tested = members(evaluation_data(settings))
    return [Evaluation(settings, learner, functools.partial(load, data), seen) for data in tested]


class Evaluation:
    """A config's tests on one data set. Making it checks them all, so that none fails late."""

    def __init__(
        self,
        settings: Settings,
        learner: Learner,
        load: Callable[..., Split],
        seen: Callable[[Split], Collection[str]],
    ) -> None:
        self._test, self._learner, self._load = settings.eval, learner, load
        self._left_out = self._test.without_superclasses if self._test.subclasses else ()
        self.split = load(self._test.split, without_superclasses=self._left_out)
        by_image = evaluation_data(settings).split_by == "image"
        # The splits by image have the same classes, but no example in common.
        shown = load("train") if by_image else self.split
        shown = shown if shown.class_names == self.split.class_names else self.split
        self._seen = parallel.from_leader(among(shown, seen(self.split)))
        if self._seen.any() and not (
            by_image or self._test.keep_seen or self._test.split == "train"
        ):
            self.split, self._seen = self._without_seen(), self._seen[:0]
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

    def _without_seen(self) -> Split:
        split, remedy = self.split, "Test on other classes, or set eval.keep_seen=True."
        leave_out(split, self._seen, remedy, can=split.dataset != OBJECT)
        return self._load(split.name, without_superclasses=self._left_out, kept=~self._seen)

    def request(self, weights: str) -> str:
        """A digest of all that decides the rows, by which a finished run finds its results."""
        sizes = {key: value for key, value in vars(self._test).items() if key != "fit_to_data"}
        if self.split.grouping and (self._test.subclasses or self._test.within_superclass):
            sizes["grouping"] = self.split.grouping
        sizes = {key: value for key, value in sizes.items() if value or key not in _ADDED_KEYS}
        parts = [sizes, self._changes, self.split.fingerprint, weights]
        if head := self._settings.eval_head:  # Its defaults decide too.
            parts.append(repr(settings_of(find_factory("eval.head", head["name"]))))
        text = json.dumps(parts, sort_keys=True)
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
        encoder = self._settings.encoder
        context |= {"encoder": encoder["source"]} if encoder["name"] == "pretrained" else {}
        context |= {"seen_classes": int(self._seen.sum())} if self._seen.any() else {}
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
        run: A run folder, or the name of a shipped model or of a published network.
        overrides: `eval.*` keys, as in `{"eval.ways": (5, 20)}`. The rest are the run's own.
        out: A file for this call's rows. Without it, they are added to the run's `results.json`;
            those of a shipped model or a network are only returned.
        learner: The run's learner, if its config cannot describe it.
        data: Pools by split, as for `train`, to test on in place of the config's data.

    Examples:
        A model of handwriting, under another head, on five printed characters:

        >>> from anyway_jax import datasets, evaluate, make_pool
        >>> glyphs = datasets.load_split("glyphs", "test")
        >>> pool = make_pool(glyphs.images[:100:5], glyphs.labels[:100:5])
        >>> test = {"head.name": "cosine", "ways": 5, "shots": 1, "queries": 2, "episodes": 4}
        >>> [row] = evaluate("amaml-omniglot", {"eval": test}, data={"test": pool})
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
    tune_process()
    folder = None if published.is_network(run) else find_run(run)
    if changes.keys() & {f"eval.{size}" for size in _SIZES}:
        changes = {"eval.fit_to_data": False, **changes}  # Sizes given by hand are meant exactly.
    if data is not None:
        changes["eval.data.name"] = OBJECT
    stored, trained_with = (
        run_folder.read_config(folder) if folder else (published.untrained_config(run, {}), {})
    )
    described = with_objects(stored, learner)
    if any(
        described.get(key) != stored.get(key) for key in described if key.startswith(MODEL_KEYS)
    ):
        raise InputError(
            "This is not the run's learner, but its results would be filed as the run's. Change "
            "eval.learner.* or eval.head.*, or use load and anyway_jax.evaluation."
        )
    model, settings = open_run(run, _with_own_folder(changes), learner)
    if folder is None and not settings.eval_data.name:
        raise InputError(
            f"Name the data to test {run} on, as in --config.eval.data.name=cars. For class "
            "folders, give --config.eval.data.name=folder --config.eval.data.dir=FOLDER."
        )
    require_same_features(trained_with.get(run_folder.FEATURES_OF, ""), settings)
    own = folder / run_folder.RESULTS if folder and not shipped.folder_of(run) else None
    path = (Path(out).expanduser() if out is not None else own) if parallel.is_leader() else None
    if path:
        results.require_usable(path)
    seen = functools.partial(_seen_by, folder, trained_with, short(settings.data.name))
    shape = model.spec.input_shape if folder else None  # A network resizes any image itself.
    evaluations = plan_evaluations(settings, model.learner, shape, data, seen)
    runner = TaskRunner()
    rows = [row for evaluation in evaluations for row in evaluation.run(model, runner)]
    if path and own and path.resolve() == own.resolve():
        results.add_to_run(own, rows, model.digest)
    elif path:
        results.write_call(path, rows)
    return rows


def _seen_by(
    folder: Path | None, fingerprints: dict[str, str], data: str, split: Split
) -> set[str]:
    if folder is None:
        return set()
    if split.name != "train" and fingerprints.get(split.name) == split.fingerprint:
        return read_marks(folder) or set()
    marks = trained_on(folder)
    if marks is None and fingerprints.get("train") and split.dataset == data:
        notice(
            f"Warning: this is not the {split.name} split that the run was trained beside, and "
            "nothing tells which classes it was trained on. Make sure that these are others."
        )
    return marks or set()


def _with_own_folder(changes: dict[str, object]) -> dict[str, object]:
    """Naming another data set forgets the folder of the one that the run was tested on."""
    return {"eval.data.dir": None, **changes} if "eval.data.name" in changes else changes
