"""How the BANDE paper extends its baselines to other ways and shots. See docs/baselines.md."""

from collections.abc import Callable

from ml_collections import ConfigDict

from anyway_jax.configs._pieces import OMNIGLOT, task
from anyway_jax.configs.bande import OMNIGLOT_SCHEDULE, SHOT_SWEEP, SMALL, VARIADIC_TESTS
from anyway_jax.runs.presets import Piece, Presets, Recipe

RETRAINING_STEPS = 5000
LONG_RUN: Piece = {"train.log_every": 100, "val": {"every": 1000, "episodes": 200}}
TRANSDUCTIVE: Piece = {"learner.transductive": True, "learner.head_start": "learned"}
"""MAML and Reptile were published so."""
MINI_SHOT_SWEEP: Piece = {"data.name": "mini_imagenet", **SHOT_SWEEP}
MANY_SHOTS: Piece = {"eval.shots": (1, 2, 5, 10)}
"""Omniglot's stand-in for the shots of Figure 2 (b): a class has only 20 drawings."""
_ONE_EPISODE: Piece = {"train.meta_batch": 1, "eval.episodes": 100}


def short_run(steps: int) -> Piece:
    """A few minutes at most on a CPU: one validation at the end, and a small test."""
    return {
        "train": {"steps": steps, "log_every": 20},
        "val": {"every": steps, "episodes": 50},
        "eval.episodes": 300,
    }


def small(episodes: int, own: Piece) -> Callable[[ConfigDict], Piece]:
    """The scoreboard's scale: as many updates as BANDE has there, of so many episodes on Omniglot.

    An update has one episode on mini-ImageNet, and in a retraining, which is a fifth as long.
    """

    def change(config: ConfigDict) -> Piece:
        steps, rest = OMNIGLOT_SCHEDULE["train"]["steps"], {"train.meta_batch": episodes}
        if config.train.init_from:
            steps, rest = RETRAINING_STEPS // 5, {**_ONE_EPISODE, "val.episodes": 20}
            rest["train.init_from"] = f"{config.train.init_from}_small"
        elif config.data.name != "omniglot":
            steps, rest = SMALL["train.steps"], {**_ONE_EPISODE, **MANY_SHOTS, "train.queries": 5}
            rest["data.image_size"] = SMALL["data.image_size"]
        return {"train.steps": steps, "val.every": steps // 10, **rest, **own}

    return change


def recipes(method: Recipe, short: Piece, published: Piece) -> dict[str, Recipe]:
    """The quick start, the same on Omniglot, and the authors' own Omniglot run."""
    return {
        "": (*method, short),
        "omniglot_short": (*method, short, OMNIGLOT),
        "omniglot": (*method, LONG_RUN, published, OMNIGLOT),
    }


def retrained(
    name: str, omniglot: Recipe, settings: Callable[[int], Piece]
) -> Callable[[int], Recipe]:
    """Figure 2 (a) for a parametric method: more updates of the top layer, for a given way.

    They start from the `omniglot` preset of the config `name`, trained in runs/<name>_omniglot.
    """
    more: Piece = {"train": {"init_from": f"runs/{name}_omniglot", "steps": RETRAINING_STEPS}}
    return lambda way: (*omniglot, more, task(way, 1), settings(way))


def gradient_based(
    name: str,
    first: dict[str, Recipe],
    new_head: Callable[[int], Piece],
    on_mini: Recipe,
    random_head: Piece,
    **changes: Piece | Callable[..., Piece],
) -> Presets:
    """MAML's or Reptile's `first` recipes, and those for other ways and for many shots."""
    return Presets(
        recipes={
            **first,
            "omniglot_20way": retrained(name, first["omniglot"], new_head),
            "omniglot_shot_sweep": (*first["omniglot"], MANY_SHOTS),
            "mini_imagenet_shot_sweep": (*on_mini, LONG_RUN, TRANSDUCTIVE, MINI_SHOT_SWEEP),
        },
        changes={
            **{f"{key}_random_head": random_head | test for key, test in VARIADIC_TESTS.items()},
            **changes,
        },
    )
