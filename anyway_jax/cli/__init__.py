"""The anyway-jax command: one file per sub-command."""
