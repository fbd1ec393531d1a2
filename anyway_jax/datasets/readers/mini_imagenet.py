"""mini-ImageNet (Vinyals et al. 2016), in the split of Ravi and Larochelle 2017."""

from anyway_jax.datasets.preprocessing import Recipe
from anyway_jax.datasets.readers.imagenet_classes import mini_classes
from anyway_jax.datasets.readers.reader import Reader, scan_for_split
from anyway_jax.datasets.selection import (
    Group,
    Request,
    Selection,
    by_class,
    count_note,
    require_classes,
)


def _select(request: Request) -> Selection:
    found = by_class(scan_for_split(request).members, lambda member: "".join(member.folder[-1:]))
    names = mini_classes(request.split)
    require_classes(request, found, names)
    groups = [Group(name, found[name]) for name in names]
    return Selection(groups, notes=count_note(request, groups, 600 * len(names)))


MINI_IMAGENET = Reader(
    select=_select, recipe=Recipe(size=84, channels=3), how_to_get="Bring class folders."
)
