"""Subsets of ImageNet as image files: in class folders, or side by side with or without lists."""

from collections.abc import Collection

from anyway_jax.datasets.names import some
from anyway_jax.datasets.readers.image_lists import WORDNET_ID, file_key, read_image_list
from anyway_jax.datasets.readers.reader import unused_lists
from anyway_jax.datasets.selection import Request, by_class, require_classes
from anyway_jax.datasets.splitting import split_named
from anyway_jax.datasets.tree import Member


def find_images(
    request: Request, members: list[Member], classes: Collection[str]
) -> tuple[dict[str, list[Member]], list[str]]:
    """The images of each of `classes`, and notes. The published split decides, not their places."""
    labels: dict[str, str] = {}
    agreeing = []
    for member in members:
        stem, _, ending = member.name.lower().rpartition(".")
        if ending == "csv" and (split := split_named(stem)):
            listed = read_image_list(member)
            ours = {key: wnid for key, wnid in listed.items() if wnid in classes}
            labels |= ours
            if len(ours) == (len(listed) if split == request.split else 0):
                agreeing.append(member)
    by_lists = _listed(request, members, labels)
    found = by_lists or by_class(members, _class_of)
    require_classes(request, found, classes)
    return found, unused_lists(request, members, agreeing if by_lists else ())


def _listed(
    request: Request, members: list[Member], labels: dict[str, str]
) -> dict[str, list[Member]]:
    """Empty if the lists name none of the files, as when they lie beside renamed copies."""
    if not labels:
        return {}
    files = {file_key(member.name): member for member in reversed(members) if member.is_image}
    missing = labels.keys() - files.keys()
    if 0 < len(missing) < len(labels):
        raise request.refusal(f"its lists name images that it lacks ({some(missing)})")
    present = (files[key] for key in labels.keys() - missing)
    return by_class(present, lambda member: labels[file_key(member.name)])


def _class_of(member: Member) -> str | None:
    """The folder's WordNet id, or else the one with which ImageNet's file names begin."""
    for name in (*member.folder[-1:], member.name):
        if match := WORDNET_ID.match(name):
            return match[0]
    return None
