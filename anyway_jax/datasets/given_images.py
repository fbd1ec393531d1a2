"""Moved to `anyway_jax.datasets.pictures`."""

from anyway_jax.datasets.pictures import *  # noqa: F403
