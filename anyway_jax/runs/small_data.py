"""Making episodes smaller where a split has too few classes or images for them."""

import dataclasses
from typing import Any, TypeVar

import numpy as np

from anyway_jax.episodes.pool import ClassIndex
from anyway_jax.episodes.shape import most_ways
from anyway_jax.progress import notice
from anyway_jax.runs.settings import Eval, Train, Val

Section = TypeVar("Section", Train, Val, Eval)


def fitted(name: str, section: Section, index: ClassIndex, subclasses: int = 0) -> Section:
    """The section, lowered to what the split holds, with a notice of each change.

    Distractors give way before ways do. Unlabelled images give way first, then queries down to
    half of a class, then shots. Nothing goes below 2 ways, 1 shot and 1 query: a split that cannot
    fill those is refused later, by name.
    """
    asked = vars(section)
    if asked.get("batch"):
        sizes = {"batch": min(asked["batch"], index.summary.labelled)}
    else:
        sizes = _fitted_images(asked, index)
        classes = most_ways(index, subclasses)
        sizes |= _fitted_classes(asked, classes, sizes["unlabelled"])
    changes = {key: value for key, value in sizes.items() if value != asked[key]}
    if changes:
        smallest, images = index.summary.fewest_examples[0]
        counts = " + ".join(map(str, index.summary.mixture or [len(index.sizes)]))
        listed = ", ".join(f"{name}.{k}={v} (not {asked[k]})" for k, v in changes.items())
        notice(
            f"{'Warning' if name == 'eval' else 'Note'}: {index.summary.source} has "
            f"{counts} classes, and {smallest!r} has {images} images. Using {listed}."
        )
    return dataclasses.replace(section, **changes)


def _fitted_images(asked: dict[str, Any], index: ClassIndex) -> dict[str, Any]:
    labelled = int(np.min(index.labelled))
    queries, shot = asked["queries"], max(asked["shots"])
    if shot + queries > labelled >= 2:
        queries = min(queries, max(labelled - shot, labelled // 2))
        shot = min(shot, labelled - queries)
    if index.summary.partly_labelled:
        spare = int(np.min(index.sizes - index.labelled))
    else:
        spare = max(labelled - shot - queries, 0)
    return {
        "shots": tuple(min(one, shot) for one in asked["shots"]),
        "queries": queries,
        "unlabelled": min(asked["unlabelled"], spare),
    }


def _fitted_classes(asked: dict[str, Any], classes: int, unlabelled: int) -> dict[str, Any]:
    ways = tuple(min(way, classes) for way in asked["ways"]) if classes >= 2 else asked["ways"]
    dropped = asked["unlabelled"] and not unlabelled
    spare = 0 if dropped else max(classes - max(ways), 0)
    return {"ways": ways, "distractors": min(asked["distractors"], spare)}
