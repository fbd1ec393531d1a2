"""Moved to `results`."""

from anyway_jax.runs.results import print_results

__all__ = ["print_results"]
