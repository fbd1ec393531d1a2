"""Moved to `anyway_jax.datasets.image_set`."""

from anyway_jax.datasets.image_set import *  # noqa: F403
