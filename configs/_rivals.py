"""The one recipe under which MAML and its rivals are compared."""

from anyway_jax.configs import pretrain
from anyway_jax.configs._pieces import OMNIGLOT, cosine_schedule
from anyway_jax.runs.presets import Piece, Presets, Recipe

ANY_WAY: Piece = {"learner": {"name": "maml", "outputs": 30}, "train.ways": (3, 5, 7, 9)}
FIXED_WAY: Piece = {"learner": {"name": "maml", "outputs": 5, "assignments": 1}, "train.ways": (5,)}

QUICK: Piece = {
    "train": {"steps": 200, "meta_batch": 4},
    "val": {"every": 100, "episodes": 32, "ways": (5,)},
    "eval": {"ways": (3, 5, 10), "episodes": 300},
}
# As long as amaml:omniglot, with the quick start's step sizes.
ON_OMNIGLOT: Piece = {**OMNIGLOT, "train.steps": 5000, "val": {"every": 200, "episodes": 100}}
_UPDATES = 200
_ON_MINI: Piece = {
    **pretrain.ENCODER,
    "data.name": "mini_imagenet",
    "features": {**pretrain.FEATURES, "length": 4.0},
    "learner": {"fixed_blocks": 3, "inner_steps": 2},
    "learner.head_rate_per_way": 0.3,
    "train": {"init_from": "variadic-mini-imagenet", "queries": 3, "meta_batch": 2, "flip": True},
    "optimizer": {"parts": ("encoder",), "part_rates": (1e-4,)},
    "val": {"every": _UPDATES, "ways": (5,), "episodes": 200},
    "eval": {"ways": (5, 10), "queries": 5, "episodes": 1000},
}


def on_mini_imagenet(ways: Piece, method: Piece, rate: float) -> Recipe:
    """The method adapts the shipped encoder's last block, at this rate, and a new head.

    The step sizes are the best in results/inner_rates.json.
    """
    schedule = cosine_schedule(_UPDATES, 1e-3)
    return _ON_MINI, ways, method, schedule, {"learner.inner_rate": rate}


def presets(method: Piece, *, any_way_rate: float = 0.003, fixed_way_rate: float = 0.3) -> Presets:
    """A quick start, Omniglot, and both forms on mini-ImageNet, by default at MAML's rates."""
    return Presets(
        recipes={
            "": (ANY_WAY, method, QUICK),
            "omniglot": (ANY_WAY, method, QUICK, ON_OMNIGLOT),
            "mini_imagenet": on_mini_imagenet(ANY_WAY, method, any_way_rate),
            "mini_imagenet_fixed": on_mini_imagenet(FIXED_WAY, method, fixed_way_rate),
        }
    )
