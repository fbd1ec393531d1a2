"""Folders that repeat the classes' photos without being classes, as a cloud export's years do."""

import collections
import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from anyway_jax.datasets.selection import Group
from anyway_jax.datasets.tree import Member
from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.images import file_key

_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_TAKEOUT_YEAR = re.compile(r"(?:Ph|F)otos (?:from|von|de) (?:19|20)\d\d")
_TAKEOUT_OTHERS = ("Archive", "Bin", "Trash", "Failed Videos")


def catch_alls(groups: Sequence[Group[Member]]) -> set[str]:
    """The names of those folders. Their contents tell, so that the export's language is no matter.

    Folders whose names differ only in a year count together. They are no class if they hold
    copies of most of the photos of two other folders, or for the years of a Takeout, of one.
    """
    contents, names = _contents(groups), {group.name for group in groups}
    found = set(filter(_TAKEOUT_YEAR.fullmatch, names))
    is_export = any("Takeout" in Path(m.host).absolute().parts for g in groups for m in g.items[:1])
    while widest := _widest({name: contents[name] for name in sorted(names - found)}, is_export):
        found |= widest
    if any(map(_YEAR.search, found)):
        found |= names.intersection(_TAKEOUT_OTHERS)
    return found if found != names else set()


def _contents(groups: Sequence[Group[Member]]) -> dict[str, set[object]]:
    """Each folder's photos. Only those as long as a file in another folder are read."""
    homes = collections.defaultdict(set)
    for group in groups:
        for member in group.items:
            homes[member.size].add(group.name)

    def identity(member: Member) -> object:
        with contextlib.suppress(InputError):  # Embedding reports it.
            if len(homes[member.size]) > 1:
                return file_key(Path(member.host), member.name)
        return member

    contents: dict[str, set[object]] = collections.defaultdict(set)
    for group in groups:
        contents[group.name].update(map(identity, group.items))
    return contents


def _widest(contents: dict[str, set[object]], is_export: bool) -> set[str]:
    """The folders of the family that repeats the most photos of others, if any one does."""
    families, homes = collections.defaultdict(set), collections.defaultdict(list)
    for name, photos in contents.items():
        families[_YEAR.sub("/", name)].add(name)
        for photo in photos:
            homes[photo].append(name)
    ranked = []
    for pattern, family in families.items():
        photos = set().union(*(contents[name] for name in family))
        held = collections.Counter(n for photo in photos for n in homes[photo] if n not in family)
        repeated = [count for name, count in held.items() if 2 * count > len(contents[name])]
        if len(repeated) > 1 or (is_export and pattern not in family and sum(repeated) > 2):
            ranked.append(((sum(repeated), len(photos), pattern not in family), family))
    ranked.sort(key=lambda one: one[0], reverse=True)
    is_clear = ranked and (len(ranked) == 1 or ranked[0][0] > ranked[1][0])
    return ranked[0][1] if is_clear else set()
