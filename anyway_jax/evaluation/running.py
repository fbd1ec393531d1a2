"""Running a function over many tasks, in batches of one compiled shape."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from anyway_jax import memory, parallel


class TaskRunner:
    """Maps functions over tasks that lie on the host, and keeps the compiled programs.

    The last batch is padded, so the number of tasks never causes a compilation.
    """

    def __init__(self, mesh: Mesh | None = None) -> None:
        self.mesh = parallel.task_mesh() if mesh is None else mesh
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
            results.append(parallel.to_host(program(shared, placed)))
            done(min(batch, count - start))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)

    def _compile(
        self, function: Any, shared: Any, sample: Any, per_device: int, what: str, remedy: str
    ) -> tuple[jax.stages.Compiled, int]:
        batch = per_device * self.mesh.size
        split = jax.NamedSharding(self.mesh, parallel.SPLIT)
        tasks = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype, sharding=split), sample
        )
        at_once = 1 if parallel.is_cpu(self.mesh) else per_device
        mapped = jax.jit(parallel.map_tasks(function, self.mesh, at_once))
        program = mapped.lower(shared, tasks).compile()
        try:
            memory.require_fit(program, self.mesh, what, remedy)
        except memory.TooLargeError:
            if per_device == 1:
                raise
            return self._compile(function, shared, sample, per_device // 2, what, remedy)
        return program, batch
