"""Moved to `anyway_jax.encoders.layers`."""

from anyway_jax.encoders.layers import *  # noqa: F403
