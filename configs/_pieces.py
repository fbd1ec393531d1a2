"""Small pieces that presets are put together from."""

from typing import Any

Piece = dict[str, Any]
Presets = dict[str, tuple[Piece, ...]]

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


def way_suffix(way: int) -> str:
    """Preset names leave the usual 5 ways unsaid."""
    return "" if way == 5 else f"_{way}way"
