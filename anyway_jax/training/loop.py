"""The training loop: update, log, validate, save."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from anyway_jax import parallel
from anyway_jax.errors import RunError
from anyway_jax.methods.learner import Variables
from anyway_jax.progress import Advance, notice, progress
from anyway_jax.training.checkpoints import Best, Checkpoints, Snapshot, first_snapshot
from anyway_jax.training.metrics_log import MetricsLog
from anyway_jax.training.state import RUNNING, TrainState
from anyway_jax.training.stepper import Stepper
from anyway_jax.training.watchdog import Watchdog

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(RunError):
    """A run that was asked to stop, and saved first."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"Stopped and saved at step {step}. The same command resumes.")
        self.signal_number = signal_number


@contextlib.contextmanager
def deferred_stop() -> Iterator[list[int]]:
    """Yields the list of signals received. A second Ctrl-C interrupts at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, note) for number in _SIGNALS}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cadence:
    """How long to train, and how often to log, validate and save.

    With `validates_start`, the starting variables compete for the best too.
    """

    steps: int
    log_every: int
    validate_every: int
    checkpoint_seconds: float
    validates_start: bool = False


class Loop:
    """Trains in a folder, from its newest checkpoint if it has one.

    Args:
        stepper: Makes the updates.
        cadence: When to do what.
        folder: Gets `metrics.jsonl` and `tensorboard/`, from the leader alone.
        checkpoints: Those of that folder.
        validate: Returns named accuracies. Their sum picks the best variables.
        watchdog: Sees the updates' metrics and the validations.
        export: Called by the leader with the best variables, whenever a checkpoint is saved.
    """

    def __init__(
        self,
        stepper: Stepper,
        cadence: Cadence,
        folder: Path,
        *,
        checkpoints: Checkpoints,
        validate: Callable[[Variables], dict[str, float]],
        watchdog: Watchdog,
        export: Callable[[Best], None],
    ) -> None:
        self._stepper, self._cadence, self._folder = stepper, cadence, folder
        self._validate, self._watchdog, self._export = validate, watchdog, export
        self._checkpoints = checkpoints
        self._log: MetricsLog | None = None
        self._window: list[dict[str, float]] = []

    def run(self, initial: TrainState) -> Best:
        """Trains up to `cadence.steps` and returns the variables that validated best."""
        snapshot = self._resume(first_snapshot(initial))
        self._best, self._step = snapshot.best, int(snapshot.state.step)
        self._state = parallel.place(snapshot.state, self._stepper.mesh)
        self._saved_at = time.monotonic()
        if parallel.is_leader():
            self._log = MetricsLog(self._folder, self._step)
        try:
            with (
                deferred_stop() as signals,
                progress("Training", self._cadence.steps, done=self._step) as advance,
            ):
                unscored = not self._step and not np.isfinite(self._best.score)
                if self._cadence.validates_start and self._cadence.steps and unscored:
                    self._run_validation()
                while self._step < self._cadence.steps:
                    self._advance(advance)
                    self._save_or_stop(signals)
                self._save()
        finally:
            if self._log is not None:
                self._log.close()
        return self._chosen()

    def _resume(self, snapshot: Snapshot) -> Snapshot:
        if parallel.is_leader():
            snapshot, self._window = self._checkpoints.restore(snapshot) or (snapshot, [])
        snapshot = parallel.from_leader(snapshot)
        step = int(snapshot.state.step)
        if step:
            done = step == self._cadence.steps
            notice(f"Already trained for {step} steps." if done else f"Resuming at step {step}.")
        return snapshot

    def _advance(self, advance: Advance) -> None:
        """Goes on to the next step at which the host has something to do."""
        cadence, start, began = self._cadence, self._step, time.monotonic()
        periods = (1 if self._stepper.waits_cheaply else cadence.log_every, cadence.validate_every)
        stop = min(cadence.steps, *(start + period - start % period for period in periods))
        self._state, rows = self._stepper.advance(self._state, start, stop)
        self._step += len(rows)
        seconds = (time.monotonic() - began) / (stop - start)
        self._window += [{**row, "seconds_per_step": seconds} for row in rows]
        if self._step < stop:
            self._save()
            raise RunError(
                f"The loss or its gradient is not finite at step {self._step + 1}. The checkpoint "
                f"of step {self._step} is kept. Try a lower optimizer.learning_rate or inner rate, "
                "or optimizer.clip_norm, in another --workdir."
            )
        means = {  # Rows from a checkpoint may lack a metric that is logged now.
            name: float(np.mean([row[name] for row in self._window if name in row]))
            for name in self._window[-1]
        }
        advance(len(rows), f"loss {means['loss']:.3f}, accuracy {means['accuracy']:.1%}")
        self._watchdog.see_updates(stop, rows)
        if stop % cadence.log_every == 0 or stop == cadence.steps:
            self._write("train", means)
            self._window = []
        if stop % cadence.validate_every == 0 or stop == cadence.steps:
            self._run_validation()

    def _run_validation(self) -> None:
        variables = parallel.to_host(self._state.variables)
        accuracies = self._validate(variables)
        score = np.array(sum(accuracies.values()), np.float32)
        self._write("val", {**accuracies, "score": float(score)})
        improved = score > self._best.score
        if improved:
            self._best = Best(variables=variables, step=np.array(self._step, np.int32), score=score)
        figures = ", ".join(f"{name} {value:.1%}" for name, value in accuracies.items())
        notice(f"Step {self._step}, validation: {figures}{' (best so far)' if improved else ''}")
        self._watchdog.see_validation(self._step, accuracies)

    def _save_or_stop(self, signals: list[int]) -> None:
        overdue = time.monotonic() - self._saved_at >= self._cadence.checkpoint_seconds
        stop, save = parallel.anywhere(bool(signals), overdue)
        if stop or save:
            self._save()
        if stop:
            raise Stopped(self._step, signals[0] if signals else signal.SIGTERM)
        if save and self._watchdog.undecided and self._step % self._cadence.validate_every:
            # The next validation may be hours away. This one is not logged, and picks no weights.
            variables = parallel.to_host(self._state.variables)
            self._watchdog.see_validation(self._step, self._validate(variables))

    def _save(self) -> None:
        if parallel.is_leader():
            running: Any = np.array(RUNNING, np.int32)
            state = dataclasses.replace(parallel.to_host(self._state), status=running)
            self._checkpoints.save(Snapshot(state=state, best=self._best), self._window)
            self._export(self._chosen())
        self._saved_at = time.monotonic()

    def _chosen(self) -> Best:
        """The best variables; before any validation, the latest."""
        if np.isfinite(self._best.score):
            return self._best
        variables, step = parallel.to_host((self._state.variables, self._state.step))
        return dataclasses.replace(self._best, variables=variables, step=step)

    def _write(self, split: str, values: dict[str, float]) -> None:
        if self._log is not None:
            self._log.write(self._step, split, values)
