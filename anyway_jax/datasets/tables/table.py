"""Moved to `anyway_jax.datasets.folders.table`."""

from anyway_jax.datasets.folders.table import *  # noqa: F403
