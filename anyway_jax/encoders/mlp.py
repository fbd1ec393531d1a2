"""Moved to `anyway_jax.encoders.small_networks`."""

from anyway_jax.encoders.small_networks import *  # noqa: F403
