"""What a trained model takes: making it of a user's images, and refusing what does not fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Array, PRNGKeyArray

from anyway_jax.datasets.loading import recipe_of
from anyway_jax.datasets.pictures import (
    MOST_NORMALISED,
    ImageLike,
    Picture,
    Recipe,
    as_images,
    name_of,
    open_given,
    prepare,
)
from anyway_jax.episodes.episode import Support, as_pixels
from anyway_jax.errors import InputError
from anyway_jax.methods.learner import Learner, Prediction, Task, Variables, grown, stack_of
from anyway_jax.methods.origins import ORIGINS
from anyway_jax.runs.factories import mixed_names
from anyway_jax.runs.settings import Settings


def prepared(images: Any, data: str, shape: tuple[int, ...], inverted: bool) -> np.ndarray:
    """`Model.prepare`, for a model of this shape that was trained on the named data."""
    recipe = recipe_of(mixed_names(data)[0]) or Recipe(size=shape[0], channels=shape[2])
    if shape[0] != shape[1]:
        raise InputError(f"Only square images are prepared, and this model takes {shape}.")
    recipe = replace(recipe, size=shape[0], channels=shape[2], invert=False, turns=1)
    rows = []
    for row, image in enumerate(_floats_to_one(as_images(images))):
        name = name_of(image, row)
        shown = np.asarray(open_given(image, name, recipe.least_side))
        # An image of the model's own shape may come from `load_split`, and is not cropped again.
        own = replace(recipe, zoom=None) if shown.shape[:2] == shape[:2] else recipe
        [pixels] = prepare(Picture(name, shown), own)
        rows.append(255 - pixels if inverted and _is_on_white(pixels) else pixels)
    return np.stack(rows).astype(np.float32) / 255


def _floats_to_one(images: list[ImageLike]) -> list[ImageLike]:
    """All the float arrays show their range together, which one dim image might not."""
    floats = [x for x in images if isinstance(x, np.ndarray) and x.dtype.kind == "f"]
    low = min((float(x.min()) for x in floats), default=0.0)
    high = max((float(x.max()) for x in floats), default=0.0)
    black, white = (0, 255) if high > MOST_NORMALISED else (-1, 1) if low < -0.25 else (0, 1)
    slack = (white - black) / 4  # Bicubic resizing overshoots at sharp edges.
    if not black - slack <= low <= high <= white + slack:
        raise InputError(
            f"The images have values from {low:.3g} to {high:.3g}. Give them from 0 to 1, from -1 "
            "to 1 or from 0 to 255, without normalising them."
        )
    scaled = {id(x): ((x - black) / (white - black)).clip(0, 1) for x in floats}
    return [scaled.get(id(image), image) for image in images]


def _is_on_white(pixels: np.ndarray) -> bool:
    """Ink covers less of a drawing than its ground does, so the ground is its median."""
    ground, darkest, lightest = np.median(pixels), int(pixels.min()), int(pixels.max())
    return bool(ground > ((darkest + lightest) / 2 if lightest - darkest > 16 else 127))


def guarded(
    learner: Learner, settings: Settings, shape: tuple[int, ...], of_pixels: bool
) -> Learner:
    """The learner, refusing examples of another shape, and reading pixels that run to 255."""
    any_size = settings.encoder["name"] == "pretrained"

    def checked(examples: Any) -> Any:
        if (found := np.shape(examples)[1:]) != shape and not any_size:
            remedy = " The loaded model's prepare(images) makes those." * of_pixels
            raise InputError(
                f"This model takes rows of the shape {shape}, but these have {found}.{remedy}"
            )
        return as_pixels(examples) if of_pixels else examples

    return _checking(learner, checked)


def _checking(learner: Learner, checked: Callable[[Any], Any]) -> Learner:
    def adapt(variables: Variables, key: PRNGKeyArray, support: Support) -> Task:
        examples, unlabelled = checked(support.examples), checked(support.unlabelled)
        support = replace(support, examples=examples, unlabelled=unlabelled)
        return learner.adapt(variables, key, support)

    def predict(variables: Variables, task: Task, queries: Array, mask: Any = None) -> Prediction:
        return learner.predict(variables, task, checked(queries), mask)

    def embed(variables: Variables, examples: Array) -> Array:
        return learner.embed(variables, checked(examples))

    grow = (lambda: _checking(grown(learner), checked)) if learner.grow else None
    found = replace(learner, adapt=adapt, predict=predict, embed=embed, grow=grow)
    if stack := stack_of(learner):  # It stays one, so that a test still embeds each image once.

        def stem(variables: Variables, examples: Array) -> Array:
            return stack.stem(variables, checked(examples))

        both = replace(stack, stem=embed if stack.stem is learner.embed else stem)
        found = replace(found, adapt=both.adapt, predict=both.predict)
    if learner in ORIGINS:  # It is still the same method.
        ORIGINS[found] = ORIGINS[learner]
    return found
