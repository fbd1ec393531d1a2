"""Moved to `anyway_jax.datasets.folders.matching`."""

from anyway_jax.datasets.folders.matching import *  # noqa: F403
