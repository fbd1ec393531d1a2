"""Moved to `anyway_jax.datasets.folders.columns`."""

from anyway_jax.datasets.folders.columns import *  # noqa: F403
