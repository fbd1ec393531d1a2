"""Moved to `anyway_jax.datasets.folders.sheets`."""

from anyway_jax.datasets.folders.sheets import *  # noqa: F403
