"""Making three splits of labelled images that come in one, two or three parts."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from anyway_jax.datasets.names import natural_order
from anyway_jax.datasets.selection import Group, Request
from anyway_jax.datasets.splitting import SPLITS, share_of_classes, share_of_images
from anyway_jax.errors import InputError

Item = TypeVar("Item")


def pooled(parts: Mapping[str, Sequence[Group[Item]]]) -> dict[str, list[Group[Item]]]:
    """One part with all the images of each class, ready for a split by class."""
    merged: dict[str, Group[Item]] = {}
    for group in (group for part in parts.values() for group in part):
        earlier = merged[group.name].items if group.name in merged else ()
        merged[group.name] = dataclasses.replace(group, items=[*earlier, *group.items])
    return {"train": list(merged.values())}


def divide(
    request: Request, parts: Mapping[str, Sequence[Group[Item]]], key: Callable[[Item], str]
) -> list[Group[Item]]:
    """The classes of the requested split. A split that `parts` lacks is carved from train.

    Args:
        request: The split, and whether it is by class or by image.
        parts: The classes of each split that the data comes with.
        key: Names an image within its class, for the seeded choice of images.
    """
    source = request.split if request.split in parts else "train"
    if source not in parts:
        raise InputError(
            f"{request.tree.root} has no {request.split} split, only {' and '.join(parts)}. "
            "Add a train folder, or point data.dir at the class folders themselves."
        )
    groups = sorted(parts[source], key=lambda group: natural_order(group.name))
    held_out = [split for split in SPLITS if split not in parts]
    if source != "train" or not held_out:
        return groups
    if request.split_by == "class":
        names = [group.name for group in groups]
        chosen = set(share_of_classes(names, request.split, held_out=held_out, seed=request.seed))
        return [group for group in groups if group.name in chosen]
    return [
        dataclasses.replace(
            group,
            items=share_of_images(
                group.items, key, request.split, held_out=held_out, seed=request.seed
            ),
        )
        for group in groups
    ]
