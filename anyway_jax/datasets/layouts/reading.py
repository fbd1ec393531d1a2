"""Moved to `anyway_jax.datasets.folders.layouts`."""

from anyway_jax.datasets.folders.layouts import *  # noqa: F403
