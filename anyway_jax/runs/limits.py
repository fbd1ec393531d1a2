"""Refusing absurd sizes at once, from numbers and shapes, before anything is allocated."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from anyway_jax import compiling
from anyway_jax.episodes.shape import EpisodeShape
from anyway_jax.errors import InputError
from anyway_jax.methods.learner import Learner, Spec, layout_of
from anyway_jax.runs.factories import keys_of_own_code

LIMITS = {
    **dict.fromkeys(("image_size", "stage_sizes"), 2048),
    "crop": 256,
    "meta_batch": 4096,
    "outputs": 100_000,
    **dict.fromkeys(("batch", "tasks_at_once", "inner_batch"), 65_536),
    **dict.fromkeys(("channels", "features", "hidden", "growth", "edge_width"), 16_384),
    **dict.fromkeys(("blocks", "layers", "width"), 64),
    **dict.fromkeys(("depth", "ensemble_size"), 1000),
    **dict.fromkeys(("inner_steps", "steps_per_dispatch"), 1_000_000),
    **dict.fromkeys(("episodes", "slots"), 10_000_000),
}
"""By the last part of a key. docs/configs.md lists them."""

_LARGEST_COUNT = 2**31 - 1
_COPIES = 5  # The variables, their gradients, two moments of the optimizer, and the best so far.


def require_within_limits(config: Mapping[str, Any]) -> None:
    """Checks every whole number but the seeds and the settings of the user's own factories."""
    own = keys_of_own_code(config)
    for key, value in config.items():
        name = key.rpartition(".")[2]
        if "seed" in name or key.startswith(own):
            continue
        limit = LIMITS.get(name, _LARGEST_COUNT)
        for number in value if isinstance(value, tuple) else (value,):
            if type(number) is int and number > limit:
                raise InputError(f"{key} must be at most {limit:,}, but is {number:,}.")


def require_room(learner: Learner, spec: Spec, shapes: Sequence[EpisodeShape], crop: int) -> None:
    """Refuses variables, or an episode's padded images, that cannot fit in a device's memory.

    This is a floor. Each compiled program is checked too, but compiling these would take for ever.
    """
    weights = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(layout_of(learner, spec)))
    compiling.require_bytes(
        4 * _COPIES * weights,
        f"Training a model of {weights:,} weights",
        "Lower its sizes in encoder.* or learner.*, or data.image_size.",
    )
    largest = max(shapes, key=lambda shape: shape.examples)
    *sides, colours = spec.input_shape
    compiling.require_bytes(
        4 * largest.examples * math.prod(side + 2 * crop for side in sides) * colours,
        f"Holding the images of one {largest} episode",
        "Lower train.queries, train.shots, train.ways, train.crop or data.image_size.",
    )
