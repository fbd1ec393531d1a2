"""Moved to `anyway_jax.cli.tuning`."""

from anyway_jax.cli.tuning import *  # noqa: F403
