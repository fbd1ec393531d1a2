"""Planning a folder for each class and unknown group, with copies of the photos or links to them.

The plan is the difference between the sets as they should be and as they are. A move is a copy and
then a removal, and no file is removed before all of its set has arrived.

| If | The next run |
| --- | --- |
| The user's identical photo is in the class's folder | Uses it, and never moves it |
| A copy of a photo was edited | Leaves it. Another class's folder gets a fresh copy |
| A photo was moved to another class | Leaves it there, and brings its companions |
| A copy of a companion was edited | Keeps it in place of the pile's, and moves it with the photo |
| A sidecar was added | Keeps it in place of the pile's, and copies it along with the photo |
| A copy was deleted or cut short | Copies it again |
| A file was edited in the pile | Updates the copy, and sets the earlier one aside |
| A file has left the pile | Keeps its copy. A companion still follows its photo |
| Two photos have one name and content | Makes one copy, or two if their companions differ |
| Links are asked for, or no longer | Changes copies and links, but keeps a copy from another pile |
"""

import collections
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from anyway_jax.datasets.decoding import is_image_name
from anyway_jax.photos.filing import digests
from anyway_jax.photos.filing.bundles import Bundle, Home, Item, gather
from anyway_jax.photos.filing.companions import Companions, folded
from anyway_jax.photos.filing.homes import Homes, follow_moves
from anyway_jax.photos.filing.naming import UNKNOWN, Names, folders_of
from anyway_jax.photos.filing.plan import Part, Plan, Step, state_of
from anyway_jax.photos.filing.record import Entry, Record
from anyway_jax.photos.table import SortedPhoto

SET_ASIDE = ".anyway-jax-replaced"
"""Takes a copy that a newer version replaces, since no other file may have its bytes."""

Needs = tuple[tuple[Path, str], ...]


def plan_folders(plan: Plan, record: Record, photos: Sequence[SortedPhoto], *, link: bool) -> None:
    """Adds the folders to the plan, and to the record in memory what needs no step."""
    root, companions = record.root, Companions()
    plan.files = Part(title=f"Files in {root}", action="link" if link else "copy")
    follow_moves(record, companions)
    pairs = list(_outside(plan, record, zip(photos, folders_of(root, photos), strict=True)))
    pile = list(gather(plan, pairs))
    verdicts = [(bundle.photo.digest, record.name(bundle.folder)) for bundle in pile]
    homes, counts = Homes(record, pile, companions, link=link), collections.Counter[str]()
    for digest, verdict in verdicts:
        folder = homes.moved.get(digest, "").rpartition("/")[0] or verdict
        counts[folder] += 1
        if folder != verdict:
            plan.staying.append(_moved(record, homes.moved[digest], verdict))
    plan.folders = dict(sorted(counts.items()))
    bundles, names = homes.bundles, Names(record, companions)
    kept = {bundle: names.keep(bundle) for bundle in bundles}
    places = {bundle: kept[bundle] or names.choose(bundle) for bundle in bundles}
    _Difference(plan, plan.files, record, companions, places, link).add_steps()


def _moved(record: Record, name: str, verdict: str) -> str:
    seen = f"{record.root / name} was moved here from {record.files[name].moved_from}"
    label = f"To make that a label, run anyway-jax fit on {record.root} with your model. "
    advice = label * (not name.startswith(f"{UNKNOWN}/")) + "To have it sorted anew, delete it"
    return f"{seen}, though it is sorted as {verdict}. {advice}"


def _outside(
    plan: Plan, record: Record, pairs: Iterable[tuple[SortedPhoto, Path]]
) -> Iterator[tuple[SortedPhoto, Path]]:
    """A photo of the pile that lies in a class's folder would be in two, if it were copied."""
    pairs, root = list(pairs), record.root
    names = {UNKNOWN, *record.folders, *(folder.relative_to(root).parts[0] for _, folder in pairs)}
    names |= {name.rpartition("/")[0] for name in record.files}
    classes = {(root / name).resolve() for name in names}
    for photo, folder in pairs:
        place = photo.path.parent.resolve()
        if place not in classes:
            yield photo, folder
        else:
            other = f", though it is sorted as {folder.name}" * (place != folder.resolve())
            plan.left_out.append(f"{photo.path}: it is in the sorted folders already{other}")


class _Difference:
    def __init__(
        self,
        plan: Plan,
        part: Part,
        record: Record,
        companions: Companions,
        places: dict[Bundle, dict[str, Path]],
        link: bool,
    ) -> None:
        self._plan, self._part, self._record = plan, part, record
        self._companions, self._places, self._link = companions, places, link
        self._wanted = {path for paths in places.values() for path in paths.values()}
        self._photos = {home.photo for bundle in places for home in bundle.homes}
        self._ours = {
            home.files[tail]: (home, tail)
            for bundle in places
            for home in bundle.homes
            for tail in home.ours
        }
        self._puts: dict[Path, Step | None] = {}
        self._removals: dict[Path, Step] = {}

    def add_steps(self) -> None:
        for bundle, paths in self._places.items():
            leaving = self._remove(bundle, paths)
            for tail, path in paths.items():
                if path not in self._puts:
                    self._puts[path] = self._put(bundle, tail, leaving.get(tail))
            own, given = bundle.folder / bundle.photo.called[1], paths[bundle.tail]
            if self._puts[given] and own not in self._wanted and not os.path.lexists(own):
                self._plan.staying += [
                    f"{other} has no photo and does not fit {own.name}, which becomes {given.name}"
                    for other in self._companions.of(own).values()
                    if other != own and other not in self._removals
                ]
            self._plan.staying += [
                f"{theirs} has your own changes, so {path} is not copied"
                for path, theirs in bundle.passed_over
            ]
        self._part.right = sum(step is None for step in self._puts.values())
        self._part.steps = [*filter(None, self._puts.values()), *self._removals.values()]
        for name in self._record.files:
            path = self._record.root / name
            planned = self._puts.get(path) or path in self._removals
            if not planned and os.path.islink(path) and not os.path.exists(path):  # noqa: PTH110, PTH114
                self._plan.staying.append(f"{path} links to {path.readlink()}, which is gone")
        self._plan.staying = list(dict.fromkeys(self._plan.staying))

    def _remove(self, bundle: Bundle, paths: dict[str, Path]) -> dict[str, Path]:
        """Plans that for its old sets, each photo last. Returns the files that have a successor."""
        arrived = tuple((path, bundle.items[tail].digest) for tail, path in paths.items())
        leaving: dict[str, Path] = {}
        for home in bundle.homes:
            for tail, path in reversed(home.files.items()):
                if path in self._wanted or self._serves_another(home, path):
                    continue
                if tail not in home.ours:
                    where = f"its photo belongs in {bundle.folder}"
                    self._plan.staying.append(f"{path} is yours or has your changes, but {where}")
                    continue
                moves = tail in paths and tail not in leaving and not os.path.lexists(paths[tail])
                leaving |= {tail: path} if moves else {}
                earlier = self._removals.pop(path, None)  # Two photos may share it.
                why = f"it is at {paths[tail]}" if tail in paths else "it is empty or leads nowhere"
                self._removals[path] = Step(
                    action="" if moves else earlier.action if earlier else "remove",
                    line=f"{path}, as {why}",
                    path=path,
                    replaces=state_of(path),
                    needs=arrived
                    + self._keep(home, tail, bundle.items.get(tail))
                    + (earlier.needs if earlier else ()),
                )
        return leaving

    def _serves_another(self, home: Home, path: Path) -> bool:
        """Whether it is also a companion of a photo that this plan leaves where it is."""
        family = self._companions.stems(path.parent).get(folded(home.photo.stem), ())
        others = (one for one in family if is_image_name(one.name) and one not in self._photos)
        return any(path in self._companions.of(other).values() for other in others)

    def _keep(self, home: Home, tail: str, successor: Item | None) -> Needs:
        """Sets an old file aside, unless its successor has all of it but our keyword."""
        old, path = home.items.get(tail), home.files[tail]
        lasts = old and successor and old.digest == successor.digest
        if not old or old.blank or lasts or path.is_symlink():
            return ()
        digest = digests.of_file(path)
        aside = self._record.root / SET_ASIDE / digest[:12] / path.name
        if digests.at(aside) != digest:
            self._puts[aside] = Step(
                action="set aside",
                line=f"{path} -> {aside}",
                path=aside,
                entry=Entry("carried", digest, ""),
                origin=path,
            )
        return ((aside, digest),)

    def _put(self, bundle: Bundle, tail: str, leaving: Path | None) -> Step | None:
        """None if the file is right."""
        item, paths = bundle.items[tail], self._places[bundle]
        path, files = paths[tail], self._record.files
        name, state = self._record.name(path), state_of(path)
        links = self._link and item.kind == "link"
        kind = "copy" if item.kind == "link" and not links else item.kind
        entry = Entry(kind, item.digest, item.source)
        old = self._ours.get(path)
        is_ours = old or (state is not None and path.is_symlink() and self._record.wrote(name))
        if state is not None and not is_ours:
            if tail == bundle.tail and name not in files:
                files[name] = dataclasses.replace(entry, kind="found")
            return None
        if state == (f"link to {item.source}" if links else item.digest):
            files[name] = entry
            if self._link and item.kind == "copy" and item.source != str(item.path.resolve()):
                self._plan.staying.append(f"{path} stays a copy, as it may be the only one")
            return None
        needs: Needs = ((Path(item.source), item.digest),) if links else ()
        needs += ((paths[bundle.tail], bundle.photo.digest),) * (tail != bundle.tail)
        action = "link" if links else "copy"
        if old and tail in old[0].items and links == path.is_symlink():
            action = "update"
        origin = leaving or (item.source if links and item.path == path else item.path)
        return Step(
            action="move" if leaving else action,
            line=f"{path}: its keywords" if origin == path else f"{origin} -> {path}",
            path=path,
            replaces=state,
            entry=entry,
            origin=item.path,
            content=item.content,
            needs=needs + (self._keep(*old, item) if old else ()),
        )
