"""Moved to `anyway_jax.encoders.resnets`."""

from anyway_jax.encoders.resnets import *  # noqa: F403
