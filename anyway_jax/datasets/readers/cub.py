"""CUB-200-2011 (Wah et al. 2011) as BOIL uses it: centre crops, and no bounding boxes."""

import re

from anyway_jax.datasets.downloading import Remote
from anyway_jax.datasets.preprocessing import Recipe
from anyway_jax.datasets.readers.reader import Reader, unused_lists
from anyway_jax.datasets.selection import (
    Group,
    Request,
    Selection,
    by_class,
    count_note,
    require_classes,
)
from anyway_jax.datasets.splitting import interleaved_split
from anyway_jax.datasets.tree import Member

_CLASSES = 200
_IMAGES = 11_788


def _class_of(member: Member) -> str | None:
    # The masks, a separate download, lie in folders of the same names.
    is_photo = bool(member.folder) and "segmentations" not in member.folder
    return member.folder[-1] if is_photo and re.match(r"\d{3}\.", member.folder[-1]) else None


def _select(request: Request) -> Selection:
    members = request.tree.scan().members
    found = by_class(members, _class_of)
    names = {f"class {name[:3]}": name for name in found}
    wanted = [
        f"class {n:03}" for n in range(1, _CLASSES + 1) if interleaved_split(n) == request.split
    ]
    require_classes(request, names, wanted)
    groups = [Group(names[number], found[names[number]]) for number in wanted]
    notes = count_note(request, sum(map(len, found.values())), _IMAGES)
    return Selection(groups, notes=notes + unused_lists(request, members))


CUB = Reader(
    select=_select,
    recipe=Recipe(size=84, channels=3, zoom=1.5),
    remotes=(
        Remote(
            name="CUB_200_2011.tgz",
            url="https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
            sha256="0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
        ),
    ),
)
