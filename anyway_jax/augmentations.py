"""Random changes to images, as parts that compose.

An augmentation is a function `(key, images) -> images` on floats in [0, 1] of the shape
[n, height, width, colours]. It runs inside the compiled update, and changes each image on its own.
"""

from anyway_jax.episodes.augmentations import (
    Augmentation,
    chain,
    colour_jitter,
    flip,
    resize,
    resized_crop,
    shift,
    warp,
)

__all__ = [
    "Augmentation",
    "chain",
    "colour_jitter",
    "flip",
    "resize",
    "resized_crop",
    "shift",
    "warp",
]
