"""Running a function over many tasks or images, in batches of one compiled shape."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from anyway_jax import compiling, parallel
from anyway_jax.compiling import compiled
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.methods.learner import Variables


class TaskRunner:
    """Maps functions over tasks that lie on the host, and keeps the compiled programs.

    The last batch is padded, so the number of tasks never causes a compilation.

    Attributes:
        on_cpu: Whether the work is laid out for a CPU. By default, if the mesh is made of CPUs.
        rooms: For a shape of episodes, the wider one that it is padded to, to share its program.
    """

    def __init__(self, mesh: Mesh | None = None, *, on_cpu: bool | None = None) -> None:
        self.mesh = parallel.task_mesh() if mesh is None else mesh
        self.on_cpu = parallel.is_cpu(self.mesh) if on_cpu is None else on_cpu
        self.rooms: dict[EpisodeShape, EpisodeShape] = {}
        self._programs: dict[Hashable, tuple[jax.stages.Compiled, int]] = {}

    def run(
        self,
        name: Hashable,
        function: Callable[[Any, Any], Any],
        shared: Any,
        tasks: Callable[[np.ndarray], Any],
        count: int,
        *,
        per_device: int,
        what: str,
        remedy: str,
        done: Callable[[int], None] = lambda amount: None,
    ) -> Any:
        """Returns `function(shared, task)` for tasks 0 to `count - 1`, stacked.

        Args:
            name: Equal for calls whose functions are the same.
            function: Computes one task.
            shared: Arrays on the mesh.
            tasks: Returns the stacked tasks that have the given numbers.
            count: The number of tasks.
            per_device: The most tasks that a device gets in one call.
            what: Names one task, for the error when it does not fit in memory.
            remedy: What that error tells the user to lower.
            done: Told how many more tasks are finished.
        """
        leaves, structure = jax.tree.flatten((shared, sample := tasks(np.arange(1))))
        key = (name, per_device, structure, tuple((x.shape, x.dtype) for x in leaves))
        if key not in self._programs:
            self._programs[key] = self._compile(function, shared, sample, per_device, what, remedy)
        program, batch = self._programs[key]
        results = []
        for start in range(0, count, batch):
            numbers = np.minimum(np.arange(start, start + batch), count - 1)
            placed = parallel.place(tasks(numbers), self.mesh, parallel.SPLIT)
            results.append(program(shared, placed))
            # The devices have the next batch in their queue while the host waits for this one.
            fetched = max(len(results) - 2, 0)
            results[fetched] = parallel.to_host(results[fetched])
            done(min(batch, count - start))
        results[-1] = parallel.to_host(results[-1])
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)

    def _compile(
        self, function: Any, shared: Any, sample: Any, per_device: int, what: str, remedy: str
    ) -> tuple[jax.stages.Compiled, int]:
        batch = per_device * self.mesh.size
        split = jax.NamedSharding(self.mesh, parallel.SPLIT)
        tasks = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype, sharding=split), sample
        )
        at_once = 1 if self.on_cpu else per_device
        mapped = jax.jit(parallel.map_tasks(function, self.mesh, at_once))
        program = compiled(mapped.lower(shared, tasks))
        try:
            return compiling.require_fit(program, self.mesh, what, remedy), batch
        except compiling.TooLargeError:
            if per_device == 1:
                raise
            return self._compile(function, shared, sample, per_device // 2, what, remedy)


# Input values per batch. On a CPU the activations should stay in its caches.
_CPU_BATCH_VALUES, _ACCELERATOR_BATCH_VALUES = 2**17, 2**22


class Embeddings:
    """Indexes like an array of all the examples' features, and computes rows on first use."""

    def __init__(
        self, runner: TaskRunner, embed: Callable[..., Any], variables: Variables, examples: Any
    ) -> None:
        self._runner, self._function, self._variables = runner, embed, variables
        self._examples = examples
        self._known = np.zeros(len(examples), bool)
        self._features: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.table(rows)[rows]

    def table(self, rows: np.ndarray) -> np.ndarray:
        """A row for every example. The given ones are filled in, and others may be zeros.

        Many rows at a time waste the least padding.
        """
        if len(missing := np.unique(rows[~self._known[rows]])):
            features = self._embed(missing)
            if self._features is None:
                self._features = np.zeros((len(self._known), *features.shape[1:]), features.dtype)
            self._features[missing] = features
            self._known[missing] = True
        assert self._features is not None
        return self._features

    def _embed(self, rows: np.ndarray) -> np.ndarray:
        on_cpu = self._runner.on_cpu
        values = _CPU_BATCH_VALUES if on_cpu else _ACCELERATOR_BATCH_VALUES
        size = min(max(values // math.prod(self._examples.shape[1:]), 2), 48 if on_cpu else 1024)
        batches = np.resize(rows, (math.ceil(len(rows) / size), size))
        features = self._runner.run(
            self._function,
            self._function,
            self._variables,
            lambda numbers: self._examples[batches[numbers]],
            len(batches),
            per_device=4 if on_cpu else 1,
            what=f"Embedding {size} images",
            remedy="Lower data.image_size.",
        )
        return features.reshape(-1, *features.shape[2:])[: len(rows)]
