"""One run, from a config to its test results."""

import contextlib
import dataclasses
import functools
import os
from pathlib import Path

import optax

from anyway_jax import parallel
from anyway_jax.encoders.calling import require_separate_rows
from anyway_jax.encoders.dividing import is_divisible
from anyway_jax.encoders.features import Features
from anyway_jax.episodes.pool import Pool
from anyway_jax.episodes.shape import check_shape
from anyway_jax.errors import InputError
from anyway_jax.evaluation.evaluator import compile_draws, evaluator_on
from anyway_jax.evaluation.protocols import measure_accuracy
from anyway_jax.evaluation.running import TaskRunner
from anyway_jax.methods.learner import Learner, Spec, Variables, layout_of
from anyway_jax.methods.origins import ORIGINS, encoder_of
from anyway_jax.progress import notice
from anyway_jax.runs import building, checks, padding, published, results, run_folder, seen_classes
from anyway_jax.runs.building import fitted
from anyway_jax.runs.config import (
    PRETRAIN,
    ConfigLike,
    complete,
    pretraining_of,
    settings_from,
    with_absolute_folders,
)
from anyway_jax.runs.data import (
    Pools,
    embedded_by,
    holds_pixels,
    is_inverted,
    load_splits,
    require_same_features,
)
from anyway_jax.runs.evaluating import Evaluation, plan_evaluations
from anyway_jax.runs.factories import OBJECT
from anyway_jax.runs.loading import Model, assemble, build_tested_learner
from anyway_jax.runs.objects import is_built_in, with_objects
from anyway_jax.runs.settings import Settings, is_fine_tuning
from anyway_jax.runs.warm_start import start_fingerprint, warm_started, with_measured_features
from anyway_jax.runs.weights import Weights, write_weights
from anyway_jax.training import named_arrays
from anyway_jax.training.checkpoints import Best, Checkpoints
from anyway_jax.training.loop import Cadence, Loop
from anyway_jax.training.optimizers import (
    trained_parts,
    with_frozen_statistics,
    with_plain_state,
    without_parts,
)
from anyway_jax.training.state import TrainState, initial_state
from anyway_jax.training.stepper import Stepper
from anyway_jax.training.watchdog import Watchdog
from anyway_jax.tuning import tune_process

_VALIDATION_SEED = 0


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Outcome:
    """A finished run: its folder, its best model and that model's test results."""

    workdir: Path
    model: Model
    results: results.Results


def train(
    config: ConfigLike,
    workdir: str | os.PathLike[str] | None = None,
    *,
    learner: Learner | None = None,
    data: Pools | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Outcome:
    """Trains, picks the weights that validate best, and tests those once.

    A config with `pretrain.*` first makes that run, in the sub-folder pretrain/, and starts from
    its weights. Called again on the same folder, it resumes. Everything that can be checked is
    checked before the first update. It applies the process settings of docs/performance.md.

    Args:
        config: From `load_config` or `make_config`, or a dictionary of the keys to change.
        workdir: The run folder. By default, one under runs/ that the config and data determine.
        learner: Takes the place of the keys `learner.*`, `encoder.*` and `features.*`.
        data: Takes the place of `data.*`: a pool for each of "train", "val" and "test".
        optimizer: Any Optax optimizer, in place of `optimizer.*`.

    Examples:
        Each split has six classes of ten vectors, scattered around centres of their own:

        >>> import numpy as np
        >>> import optax
        >>> from anyway_jax import MLP, make_pool, protonet, train
        >>> random, labels = np.random.default_rng(0), np.arange(60) // 10
        >>> def pool():
        ...     centres = random.normal(0, 9, (6, 4))
        ...     return make_pool(random.normal(centres[labels]), labels)
        >>> outcome = train(
        ...     {"train.steps": 20, "val.episodes": 20, "eval.episodes": 20},
        ...     "runs/vectors",
        ...     learner=protonet(MLP(hidden=())),
        ...     data={"train": pool(), "val": pool(), "test": pool()},
        ...     optimizer=optax.sgd(0.01),
        ... )
        >>> outcome.model.step, outcome.results[0]["accuracy"] > 0.8
        (20, True)
    """
    tune_process()
    described = with_objects(complete(config), learner, data, optimizer, training=True)
    asked = with_absolute_folders(described)
    flat = published.pinned(asked)
    settings = settings_from(flat)
    opaque = checks.opaque_parts(flat, workdir, optimizer)
    learner = learner or building.build_learner(settings)
    splits = load_splits(settings, data)
    fingerprints = {name: split.fingerprint for name, split in splits.items()}
    fingerprints |= published.fingerprint(flat)
    if made_by := embedded_by(settings.data):
        fingerprints[run_folder.FEATURES_OF] = made_by
    require_same_features(made_by, settings)
    checks.require_start_on_same_network(flat)
    folder = Path(workdir or run_folder.default_folder(flat, fingerprints)).expanduser()
    if kept := run_folder.kept_values(folder, asked):
        listed = ", ".join(f"{key}={value}" for key, value in kept.items())
        notice(f"Note: {folder} began under earlier defaults, and keeps {listed}.")
        own = learner if flat["learner.name"] == OBJECT else None
        return train(flat | kept, folder, learner=own, data=data, optimizer=optimizer)
    pool = splits["train"].pool
    spec = _spec(settings, pool)
    if settings.train.steps and not trained_parts(layout_of(learner, spec), settings.train.freeze):
        notice("There is nothing to train: every weight is frozen. The run goes on to its test.")
        flat["train.steps"] = max(Checkpoints(folder / "checkpoints").steps(), default=0)
        settings = settings_from(flat)
    seen = seen_classes.marks_of(splits["train"]) | (seen_classes.read_marks(folder) or set())
    seen |= seen_classes.ancestral(settings.train.init_from, folder)
    tested = build_tested_learner(settings, spec, learner)
    optimizer = with_plain_state(optimizer) if optimizer else settings.optimizer.build()
    optimizer = without_parts(optimizer, settings.train.freeze)
    settings = _fitted_to_data(settings, pool, splits["val"].pool)
    with building.naming_keys("source" if settings.source else "train"):
        stepper = _stepper(settings, learner, optimizer, pool, spec)
    runner = TaskRunner()
    with building.naming_keys("val"):
        validate = _Validation(settings, learner, splits["val"].pool, runner)
    evaluations = plan_evaluations(settings, tested, spec.input_shape, data, lambda _: seen)
    state = initial_state(learner, optimizer, spec, settings.seed)
    if runner.on_cpu and padding.may_pad(settings) and is_divisible(encoder_of(learner)):
        sizes = spec.input_shape, state.variables["params"]
        runner.rooms = padding.testing_rooms(settings, *sizes)
        stepper.share_programs(padding.training_rooms(settings, stepper.curriculum, *sizes))
    if first := pretraining_of(flat):
        checks.require_pretrainable(first, state.variables, spec, pool)

    checks.require_agreement(flat, fingerprints)
    leads = parallel.is_leader()
    fingerprints |= start_fingerprint(settings.train.init_from)
    with run_folder.claimed(folder, flat, fingerprints) if leads else contextlib.nullcontext():
        notice(f"Run folder: {folder}")
        checks.warn_of_idle_updates(settings)
        checks.warn_of_idle_memory(settings)
        if leads:
            results.require_usable(folder / run_folder.RESULTS)
            seen_classes.write_marks(folder, seen)
        revision = _referred_to(folder, fingerprints)
        frozen = published.frozen_arrays(state.variables) if revision else {}
        to_store = functools.partial(published.without, frozen=frozen)
        checkpoints = Checkpoints(folder / "checkpoints", to_store)
        # A run that has a checkpoint no longer needs what it started from.
        if not parallel.anywhere(leads and bool(checkpoints.steps()))[0]:
            source = settings.train.init_from
            if first:
                notice("Pre-training comes first.")
                with checks.blaming_pretraining():
                    source = str(train(first, folder / PRETRAIN, data=data).workdir)
            state = _starting_state(state, settings, learner, source, pool) if leads else state
        elif opaque:
            notice(f"Note: nothing can check that the {opaque} is the one that began this run.")
        inputs = {"inverted": is_inverted(settings.data), "pixels": holds_pixels(pool)}

        def weights(best: Best) -> Weights:
            arrays, step = to_store(named_arrays.flatten(best.variables)), int(best.step)
            return Weights(arrays=arrays, spec=spec, step=step, published=revision, **inputs)

        def export(best: Best) -> None:
            write_weights(folder / run_folder.WEIGHTS, weights(best))

        stepper.meanwhile.append(functools.partial(validate.warm_up, state.variables))
        stepper.meanwhile += [evaluation.warm_up for evaluation in evaluations]
        cadence, watchdog = _cadence(settings, is_fine_tuning(flat)), Watchdog(validate.chance)
        loop = Loop(
            stepper,
            cadence,
            folder,
            checkpoints=checkpoints,
            validate=validate,
            watchdog=watchdog,
            export=export,
        )
        model = assemble(tested, flat, weights(loop.run(state)), folder)
        rows = [row for one in evaluations for row in _test(one, model, folder, runner)]
        return Outcome(workdir=folder, model=model, results=rows)


class _Validation:
    """Accuracy per way and shot, on the same episodes every time."""

    def __init__(
        self, settings: Settings, learner: Learner, pool: Pool, runner: TaskRunner
    ) -> None:
        self._learner, self._runner, self._episodes = learner, runner, settings.val.episodes
        self._pool, self._shapes = pool, building.validation_shapes(settings)
        for shape in self._shapes:
            check_shape(self._pool.index, shape)
            learner.check_way(shape.way)
        self._names = [f"{shape.way}way_{shape.shot}shot" for shape in self._shapes]
        self.chance = {name: 1 / x.way for name, x in zip(self._names, self._shapes, strict=True)}

    def warm_up(self, variables: Variables) -> None:
        evaluator = evaluator_on(self._runner, self._learner, variables, self._pool)
        compile_draws(self._pool.index, self._shapes)
        for shape in self._shapes:
            evaluator.warm_up(shape, measure_accuracy)

    def __call__(self, variables: Variables) -> dict[str, float]:
        evaluator = evaluator_on(self._runner, self._learner, variables, self._pool)
        accuracies = {}
        for name, shape in zip(self._names, self._shapes, strict=True):
            scores = evaluator.score(
                shape, measure_accuracy, episodes=self._episodes, seed=_VALIDATION_SEED
            )
            accuracies[name] = float(scores["accuracy"].mean(dtype=float))
        return accuracies


def _fitted_to_data(settings: Settings, training: Pool, validation: Pool) -> Settings:
    subclasses, val = settings.train.subclasses, building.resolved_validation(settings)
    train = settings.train
    if not settings.source:  # A source has sizes of its own.
        train = fitted("train", train, training.index, subclasses)
    val = fitted("val", val, validation.index, subclasses)
    return dataclasses.replace(settings, train=train, val=val)


def _stepper(
    settings: Settings,
    learner: Learner,
    optimizer: optax.GradientTransformation,
    pool: Pool,
    spec: Spec,
) -> Stepper:
    curriculum, encoder = building.build_curriculum(settings, pool), encoder_of(learner)
    building.require_room(learner, spec, curriculum.source.shapes, settings.train.crop)
    if learner in ORIGINS and encoder is None and len(spec.input_shape) > 1:
        raise InputError(
            f"This learner is a head, which takes vectors, but the examples have the shape "
            f"{spec.input_shape}. Put it behind an encoder: metric_learner(Conv4(), head)."
        )
    if encoder is not None and not is_built_in(encoder):
        padded = bool(settings.source or curriculum.source.trim)
        require_separate_rows(encoder, spec.input_shape, not learner.transductive, padded)
    trained = with_frozen_statistics(learner, settings.train.freeze)
    stepper = Stepper(
        trained,
        optimizer,
        curriculum,
        pool,
        seed=settings.seed,
        execution=settings.execution,
        steps=settings.train.steps,
    )
    checks.require_suitable_examples(settings, curriculum, learner, pool, spec)
    return stepper


def _spec(settings: Settings, pool: Pool) -> Spec:
    classes = pool.index.group_sizes if settings.train.subclasses else pool.index.sizes
    return Spec(input_shape=pool.examples.shape[1:], classes=len(classes))


def _cadence(settings: Settings, fine_tuning: bool) -> Cadence:
    return Cadence(
        steps=settings.train.steps,
        log_every=settings.train.log_every,
        validate_every=settings.val.every,
        checkpoint_seconds=settings.train.checkpoint_seconds,
        validates_start=fine_tuning or bool(settings.features.whiten),
    )


def _starting_state(
    state: TrainState, settings: Settings, learner: Learner, source: str | None, pool: Pool
) -> TrainState:
    """The state with the weights of the run `source`, and with its features measured."""
    state = warm_started(state, source) if source else state
    encoder = encoder_of(learner)
    if encoder is None and (settings.features.centre or settings.features.whiten):
        encoder = building.build_encoder(settings)
    if isinstance(encoder, Features) and (encoder.centre or encoder.whiten):
        return with_measured_features(state, encoder, pool)
    return state


def _referred_to(folder: Path, fingerprints: dict[str, str]) -> str | None:
    """The published network's revision, unless the run began with a copy of its weights."""
    stored = run_folder.read_stored(folder).fingerprints if parallel.is_leader() else {}
    [refers] = parallel.anywhere(run_folder.PUBLISHED in stored)
    return fingerprints[run_folder.PUBLISHED] if refers else None


def _test(
    evaluation: Evaluation, model: Model, folder: Path, runner: TaskRunner
) -> results.Results:
    """The test results, read from the folder if these weights have had this test before."""
    path, request = folder / run_folder.RESULTS, evaluation.request(model.digest)
    stored = results.read_results(path)["results"] if parallel.is_leader() else []
    known = model.config.learner.name != OBJECT
    rows = [row for row in stored if known and row.get("request") == request]
    if not parallel.anywhere(bool(rows))[0]:
        rows = evaluation.run(model, runner)
        if parallel.is_leader():
            results.add_to_run(path, rows, model.digest)
    return rows
