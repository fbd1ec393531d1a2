"""Small pieces that presets of any method are put together from."""

from anyway_jax.runs.presets import Piece

OMNIGLOT: Piece = {"data.name": "omniglot"}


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
