"""Compiling updates and sending them to the devices."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array

from anyway_jax import compiling, parallel
from anyway_jax.compiling import compile_all, compiled
from anyway_jax.encoders.dividing import is_divisible
from anyway_jax.episodes.pool import Pool
from anyway_jax.episodes.shape import EpisodeShape, check_shape
from anyway_jax.errors import InputError, require_at_least
from anyway_jax.methods.learner import Learner, grown
from anyway_jax.methods.origins import encoder_of
from anyway_jax.progress import notice
from anyway_jax.training.curriculum import Curriculum, Kind, Prefetcher, padded_tasks
from anyway_jax.training.state import NON_FINITE, OVERFLOW, RUNNING, TrainState
from anyway_jax.training.step import Metrics, apply_update, meta_gradient

# Signals wait while programs compile, so only a few are made at a time.
_STEPS_AHEAD, _PROGRAMS_AHEAD = 256, 8
_REMEDY = (
    "Lower train.queries, train.shots, train.ways, train.batch or data.image_size; "
    "for a long inner loop, set learner.remat=True."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    """How the work is laid out. Nothing here changes a result beyond rounding.

    None chooses by platform.

    Attributes:
        tasks_at_once: Tasks that a device runs under one `vmap`: 1 on a CPU, else as many as fit.
        steps_per_dispatch: Updates per call to the device: 1 on a CPU, else 50.
        stream: Reads episodes from the memory-mapped cache on the host. By default, only if the
            training images would fill over 40% of a device's memory.
        divide_images: With fewer tasks than devices, several devices share each task's images.
        pad_ways: On a CPU, MAML's episodes are padded to the largest way, so that all ways share
            one compiled update, and one test. By default, only in a run so short that it pays.
    """

    tasks_at_once: int | None = None
    steps_per_dispatch: int | None = None
    stream: bool | None = None
    divide_images: bool = True
    pad_ways: bool | None = None

    def __post_init__(self) -> None:
        for name in ("tasks_at_once", "steps_per_dispatch"):
            if getattr(self, name) is not None:
                require_at_least(1, **{name: getattr(self, name)})


class Stepper:
    """Makes optimizer updates. A step that lacks its program compiles those of the next steps too.

    With one step per dispatch, the host picks the program of the step's shape. With more, one
    program loops over steps and picks the shape itself, in a `lax.switch` outside the `vmap`.
    Nothing is compiled ahead for a step beyond `steps`.
    """

    def __init__(
        self,
        learner: Learner,
        optimizer: optax.GradientTransformation,
        curriculum: Curriculum,
        pool: Pool,
        *,
        seed: int,
        execution: Execution | None = None,
        mesh: Mesh | None = None,
        steps: int = 0,
    ) -> None:
        for shape in curriculum.source.shapes:
            if curriculum.source.only_picks:  # Any other may make examples of its own.
                check_shape(pool.index, shape)
            if not shape.batch:
                learner.check_way(shape.way)
            elif not learner.takes_batches:
                raise InputError(
                    "This learner needs episodes, but train.batch asks for plain batches. "
                    "Unset it, or use learner.name=pretraining."
                )
        execution = execution or Execution()
        divide = execution.divide_images and is_divisible(encoder_of(learner))
        self.mesh = mesh or parallel.mesh_for(curriculum.meta_batch, divide_images=divide)
        self._learner, self._optimizer, self.curriculum = learner, optimizer, curriculum
        self._seed, self._steps = seed, steps
        on_cpu = parallel.is_cpu(self.mesh)
        stream = execution.stream
        if stream is None:
            large = pool.examples.nbytes > 0.4 * compiling.device_memory(self.mesh)
            stream = large and curriculum.source.only_picks
        if stream and not curriculum.source.only_picks:
            raise InputError("execution.stream needs an episode source that has only_picks=True.")
        self._feed = Prefetcher(pool, curriculum, seed) if stream else None
        self._host_pool = pool
        self._at_once = execution.tasks_at_once or (1 if on_cpu else curriculum.meta_batch)
        self._per_dispatch = 1 if stream else execution.steps_per_dispatch or (1 if on_cpu else 50)
        self._programs: dict[Kind | None, tuple[jax.stages.Compiled, int]] = {}
        self.meanwhile: list[Callable[[], None]] = []
        """What to do while the next updates compile."""
        self.waits_cheaply = on_cpu and self._per_dispatch == 1
        """Whether waiting for each single update costs nothing."""
        self._rooms: Mapping[EpisodeShape, EpisodeShape] = {}

    def share_programs(self, rooms: Mapping[EpisodeShape, EpisodeShape]) -> None:
        """Pads the episodes of these shapes to wider ones, where the host picks each program."""
        self._rooms = rooms if self._per_dispatch == 1 and self._feed is None else {}

    def advance(
        self, state: TrainState, start: int, stop: int
    ) -> tuple[TrainState, list[dict[str, float]]]:
        """Makes updates `start + 1` to `stop`, and waits for the device only once, at the end.

        Returns the new state and each update's metrics. There are fewer if an update was not
        finite. `state`, which lies on the mesh, is donated.
        """
        pending = []
        for step in range(start, stop, self._per_dispatch):
            state, metrics = self._dispatch(state, step, stop)
            pending.append(metrics)
        reached, status, fetched = parallel.to_host((state.step, state.status, pending))
        columns = {name: np.hstack([part[name] for part in fetched]) for name in fetched[0]}
        rows = [
            {name: float(column[row]) for name, column in columns.items()}
            for row in range(int(reached) - start)
        ]
        if status == OVERFLOW:
            self._grow()
            running = parallel.place(np.int32(RUNNING), self.mesh)
            state, rest = self.advance(
                dataclasses.replace(state, status=running), int(reached), stop
            )
            return state, rows + rest
        assert status == NON_FINITE or reached == stop
        return state, rows

    def _dispatch(self, state: TrainState, step: int, stop: int) -> tuple[TrainState, Metrics]:
        kind = self._program_at(step) if self._per_dispatch == 1 else None
        if kind not in self._programs:
            self._compile_ahead(kind, state, step)
        program, at_once = self._programs[kind]
        return program(state, self._data(step, at_once), np.int32(stop))

    @functools.cached_property
    def _pool(self) -> Pool:
        """Placed late, so that it leaves the device to a pre-training."""
        return parallel.place(self._host_pool, self.mesh)

    def _program_at(self, step: int) -> Kind:
        kind = self.curriculum.kind_at(self._seed, step)
        return kind._replace(shape=self._rooms.get(kind.shape, kind.shape))

    def _data(self, step: int, at_once: int) -> Any:
        slots, _ = parallel.padded_count(self.curriculum.meta_batch, self.mesh, at_once)
        if self._rooms and (kind := self.curriculum.kind_at(self._seed, step)).shape in self._rooms:
            fixed = self.curriculum, kind, self._rooms[kind.shape], self.mesh, slots
            return padded_tasks(*fixed, np.uint32(self._seed), np.int32(step), self._pool)
        if self._feed is None:
            return self._pool
        return parallel.place(self._feed.take(step, slots), self.mesh, parallel.SPLIT)

    def _compile_ahead(self, needed: Kind | None, state: TrainState, step: int) -> None:
        firsts = {needed: step}
        for later in range(step, min(step + _STEPS_AHEAD, self._steps)) if needed else ():
            kind = self._program_at(later)
            if kind not in self._programs and len(firsts) < _PROGRAMS_AHEAD:
                firsts.setdefault(kind, later)
        lower = functools.partial(self._lower, self._at_once, state)
        lowerings = [functools.partial(lower, *first) for first in firsts.items()]
        programs = compile_all(lowerings, "updates", functools.partial(self._prepare_others, step))
        for first, program in zip(firsts.items(), programs, strict=True):
            self._programs[first[0]] = self._fitted(program, self._at_once, state, *first)

    def _prepare_others(self, step: int) -> None:
        """One program keeps only one core busy, so the small ones are made beside it."""
        ahead = range(step, min(step + _STEPS_AHEAD, self._steps)) if self._rooms else ()
        for later in {self.curriculum.kind_at(self._seed, one): one for one in ahead}.values():
            self._data(later, self._at_once)
        while self.meanwhile:
            self.meanwhile.pop(0)()

    def _lower(
        self, at_once: int, state: TrainState, kind: Kind | None, step: int
    ) -> jax.stages.Lowered:
        shared = jax.NamedSharding(self.mesh, parallel.SHARED)
        jitted = jax.jit(self.function(kind, at_once), donate_argnums=0, out_shardings=shared)
        return jitted.lower(state, self._data(step, at_once), np.int32(0))

    def _fitted(
        self,
        program: jax.stages.Compiled | None,
        at_once: int,
        state: TrainState,
        kind: Kind | None,
        step: int,
    ) -> tuple[jax.stages.Compiled, int]:
        """The program, or one with fewer tasks at once that fits in memory; and their number."""
        shapes = [kind.shape] if kind else self.curriculum.source.shapes
        largest = max(shapes, key=lambda shape: shape.examples)
        what = f"Training on one {largest} episode"
        try:
            return compiling.require_fit(program, self.mesh, what, _REMEDY), at_once
        except compiling.TooLargeError:
            _, size = parallel.padded_count(self.curriculum.meta_batch, self.mesh, at_once)
            if size == 1:
                raise
            smaller = compiled(self._lower(size // 2, state, kind, step))
            return self._fitted(smaller, size // 2, state, kind, step)

    def function(self, kind: Kind | None, at_once: int) -> Callable[..., Any]:
        """`(state, data, stop) -> (state, metrics)`: one update of a kind, or many of any."""
        gradient = functools.partial(meta_gradient, self._learner, self.curriculum)
        update = functools.partial(apply_update, self._learner, self._optimizer)
        if kind is not None:
            return lambda state, data, stop: update(
                state, gradient(kind, self.mesh, at_once, state, data)
            )
        branches = [
            functools.partial(gradient, each, self.mesh, at_once) for each in self.curriculum.kinds
        ]

        @jax.jit
        def one(state: TrainState, data: Pool) -> tuple[TrainState, Metrics]:
            position = self.curriculum.position(state.seed, state.step)
            return update(state, jax.lax.switch(position, branches, state, data))

        return functools.partial(_repeat, one, self._per_dispatch)

    def _grow(self) -> None:
        self._learner = grown(self._learner)
        notice("An episode needed more clusters than there was room for: doubling the capacity.")
        self._programs.clear()


def _repeat(
    one: Any, most: int, state: TrainState, data: Pool, stop: Array
) -> tuple[TrainState, Metrics]:
    """Up to `most` updates, with a row of metrics for each."""
    first = state.step
    table = jax.tree.map(lambda x: jnp.zeros(most, x.dtype), one.eval_shape(state, data)[1])

    def goes_on(carry: tuple[TrainState, Metrics]) -> Array:
        return (carry[0].step < jnp.minimum(stop, first + most)) & (carry[0].status == RUNNING)

    def body(carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
        state, table = carry
        moved, metrics = one(state, data)
        return moved, jax.tree.map(lambda t, m: t.at[state.step - first].set(m), table, metrics)

    return jax.lax.while_loop(goes_on, body, (state, table))
