"""Embedding each image of a pool once, and only if it is asked for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anyway_jax import parallel
from anyway_jax.evaluation.running import TaskRunner
from anyway_jax.learners.learner import Variables

# Input values per batch. On a CPU the activations should stay in its caches.
_CPU_BATCH_VALUES, _ACCELERATOR_BATCH_VALUES = 2**15, 2**22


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
        self.prepare(rows)
        assert self._features is not None
        return self._features[rows]

    def prepare(self, rows: np.ndarray) -> None:
        """Embeds those of the rows that are new. Many rows at a time waste the least padding."""
        missing = np.unique(rows[~self._known[rows]])
        if not len(missing):
            return
        features = self._embed(missing)
        if self._features is None:
            self._features = np.empty((len(self._known), *features.shape[1:]), features.dtype)
        self._features[missing] = features
        self._known[missing] = True

    def _embed(self, rows: np.ndarray) -> np.ndarray:
        on_cpu = parallel.is_cpu(self._runner.mesh)
        values = _CPU_BATCH_VALUES if on_cpu else _ACCELERATOR_BATCH_VALUES
        size = min(max(values // math.prod(self._examples.shape[1:]), 2), 1024)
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
