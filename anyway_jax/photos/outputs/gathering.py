"""Reading the pile for a plan: each photo's set of files, and the sidecars to write beside it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from anyway_jax.photos.outputs import digests
from anyway_jax.photos.outputs.bundles import Bundle, Item
from anyway_jax.photos.outputs.companions import Companions
from anyway_jax.photos.outputs.plan import Plan
from anyway_jax.photos.outputs.sidecars import Sidecars
from anyway_jax.photos.outputs.sorted_record import Entry
from anyway_jax.photos.outputs.steps import Step
from anyway_jax.photos.outputs.table import SortedPhoto
from anyway_jax.progress import progress


def gather(plan: Plan, photos: Sequence[tuple[SortedPhoto, Path]]) -> Iterator[Bundle]:
    """A bundle for each photo and its folder. Adds the sidecars and the problems to the plan."""
    companions, reader = Companions(), _Reader(plan)
    with progress("Planning", len(photos)) as advance:
        for photo, folder in photos:
            files = companions.of(photo.path)
            try:
                if digests.of_file(photo.path) != photo.key.hex():  # It may be another photo.
                    raise OSError(0, "The photo has changed. Start the command again")
            except FileNotFoundError:
                gone = dict.fromkeys(files.values(), "its photo is gone")
                gone[photo.path] = "it is gone from the pile"
                plan.left_out += [f"{path}: {why}" for path, why in gone.items()]
            except OSError as error:
                plan.problems += [f"{path}: {error.strerror}." for path in files.values()]
            else:
                sidecars = Sidecars(photo, files, add=plan.sidecars is not None)
                items = {
                    tail: item
                    for tail, path in (files | sidecars.targets).items()
                    if (item := reader.item(photo, sidecars, tail, path))
                }
                yield Bundle(folder=folder, items=items, sidecars=sidecars)
            advance()


class _Reader:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._sidecars: dict[Path, bytes] = {}  # Photos may share one, and the first has the say.

    def item(self, photo: SortedPhoto, sidecars: Sidecars, tail: str, path: Path) -> Item | None:
        content, in_pile = None, True
        try:
            if tail.endswith(".xmp"):
                content, in_pile = self._sidecar(photo, sidecars, tail, path)
            elif not self._plan.files and path != photo.path:
                return None
            digest = digests.of_file(path) if content is None else digests.of_bytes(content)
        except OSError as error:
            self._plan.problems.append(f"{error.filename or path}: {error.strerror}.")
            return None
        except ValueError:
            return None
        return Item(
            path=path,
            called=(photo.path.stem, path.name),
            digest=digest,
            content=None if in_pile and digest == digests.at(path) else content,
            source=str(path.resolve()),
            kind="link" if in_pile else "copy",
            blank=content is not None and content == sidecars.tagged(tail, b""),
        )

    def _sidecar(
        self, photo: SortedPhoto, sidecars: Sidecars, tail: str, path: Path
    ) -> tuple[bytes, bool]:
        """What it should hold for this photo, and whether the pile's file will hold that."""
        start, part = sidecars.start(tail), self._plan.sidecars
        old = start.read_bytes() if start else b""
        try:
            new = sidecars.tagged(tail, old)
        except ValueError as error:
            self._plan.problems.append(f"{start} is no XMP file, and is left as it is: {error}.")
            if start != path:
                raise
            return old, True
        if part and tail in sidecars.targets and path not in self._sidecars:
            self._sidecars[path] = new
            if start == path and new == old:
                part.right += 1
            else:
                step = Step(
                    action="write",
                    line=f"{path}: {photo.label if photo.known else 'our keyword is taken back'}",
                    path=path,
                    replaces=digests.of_bytes(old) if start == path else None,
                    entry=Entry("copy", digests.of_bytes(new), ""),
                    origin=path if start == path else None,
                    content=new,
                )
                part.steps.append(step)
        return new, new == self._sidecars.get(path, old)
