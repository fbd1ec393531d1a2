"""How the BANDE paper extends its baselines to other ways and shots. See docs/baselines.md."""

from collections.abc import Callable

from anyway_jax.configs import _bande_paper as paper
from anyway_jax.configs._pieces import OMNIGLOT, Piece, Presets, task

NEW_WAYS: tuple[int, ...] = paper.WAY_SWEEP["eval.ways"][1:]
RETRAINING_STEPS = 5000
LONG_RUN: Piece = {"train.log_every": 100, "val": {"every": 1000, "episodes": 200}}
TRANSDUCTIVE: Piece = {"learner.transductive": True, "learner.head_start": "learned"}
"""MAML and Reptile were published so."""
MINI: Piece = {"data.name": "mini_imagenet"}
MANY_SHOTS: Piece = {"eval.shots": (1, 2, 5, 10)}
"""Omniglot's stand-in for the shots of Figure 2 (b): a class has only 20 drawings."""


def short_run(steps: int) -> Piece:
    """A few minutes at most on a CPU: one validation at the end, and a small test."""
    return {
        "train": {"steps": steps, "log_every": 20},
        "val": {"every": steps, "episodes": 50},
        "eval.episodes": 300,
    }


def first_presets(method: tuple[Piece, ...], short: Piece, published: Piece) -> Presets:
    """The quick start, the same on Omniglot, and the authors' own Omniglot run."""
    return {
        "": (*method, short),
        "omniglot_short": (*method, short, OMNIGLOT),
        "omniglot": (*method, LONG_RUN, published, OMNIGLOT),
    }


def retrained(name: str, omniglot: tuple[Piece, ...], settings: Callable[[int], Piece]) -> Presets:
    """Figure 2 (a) for a parametric method: more updates of the top layer, for each way.

    They start from the `omniglot` preset of the config `name`, trained in runs/<name>_omniglot.
    """
    more: Piece = {"train": {"init_from": f"runs/{name}_omniglot", "steps": RETRAINING_STEPS}}
    return {
        f"omniglot_{way}way": (*omniglot, more, task(way, 1), settings(way)) for way in NEW_WAYS
    }


def variadic(omniglot: tuple[Piece, ...]) -> Presets:
    """Figures 2 (a), 3 and 4 for a method that takes any way as it is."""
    return {
        "omniglot_way_sweep": (*omniglot, paper.WAY_SWEEP),
        "omniglot_all_classes": (*omniglot, paper.ALL_CLASSES),
        "omniglot_discovery": (*omniglot, paper.DISCOVERY),
    }


def gradient_based(
    omniglot: tuple[Piece, ...], mini: tuple[Piece, ...], random_head: Piece, converged: Piece
) -> Presets:
    """MAML's or Reptile's other tests: with a new head for every task, and on many shots."""
    mini = (*mini, TRANSDUCTIVE)
    random = variadic((*omniglot, random_head))
    return {
        **{f"{name}_random_head": pieces for name, pieces in random.items()},
        "omniglot_shot_sweep": (*omniglot, MANY_SHOTS),
        "omniglot_shot_sweep_converged": (*omniglot, MANY_SHOTS, converged),
        "mini_imagenet_shot_sweep": (*mini, MINI, paper.SHOT_SWEEP),
        "mini_imagenet_shot_sweep_converged": (*mini, MINI, paper.SHOT_SWEEP, converged),
    }
