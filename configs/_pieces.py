"""Small pieces that presets of any method are put together from."""

from anyway_jax.runs.presets import Piece

OMNIGLOT: Piece = {"data.name": "omniglot"}
FEATURES: Piece = {
    "data.name": "arrays",
    "encoder.name": "identity",
    # The whitening is a closed form. What training makes of it is kept if it validates better.
    "features": {"centre": True, "whiten": 1.5, "learn_metric": True, "length": 1.0},
    "train": {"steps": 600, "meta_batch": 4, "queries": 4, "log_every": 50},
    "optimizer": {"learning_rate": 1e-3, "schedule": "cosine", "warmup_steps": 20},
    "val": {"every": 100, "shots": (1, 5), "queries": 10, "episodes": 200},
    "eval": {"shots": (1, 5), "queries": 15, "episodes": 2000, "fit_to_data": True},
}
"""For the features that `anyway-jax embed` writes."""


def task(way: int, shot: int) -> Piece:
    """Trains and tests at one way and shot."""
    return {"train.ways": (way,), "eval.ways": (way,), **shots(shot)}


def shots(shot: int) -> Piece:
    """Trains and tests at one shot."""
    return {"train.shots": (shot,), "eval.shots": (shot,)}


def cosine_schedule(steps: int, rate: float, warmup: int = 20) -> Piece:
    """A rate that falls to zero at the last update."""
    falling = {"schedule": "cosine", "warmup_steps": warmup}
    return {"train.steps": steps, "optimizer": {"learning_rate": rate, **falling}}
