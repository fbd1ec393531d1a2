"""Moved to `anyway_jax.datasets.folders.class_folders`."""

from anyway_jax.datasets.folders.class_folders import *  # noqa: F403
