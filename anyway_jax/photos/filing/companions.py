"""The files that belong with a photo: its RAW file, its video, and their sidecars.

A file's name is a stem and a tail, as `IMG_1` and `.jpg.xmp`. Tails are in lower case.
"""

import collections
import contextlib
import re
from pathlib import Path

from anyway_jax.datasets.decoding import IMAGE_ENDINGS, is_clutter
from anyway_jax.datasets.names import composed

RAW_ENDINGS = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"),
    *(".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".ori", ".pef", ".raf", ".raw"),
    *(".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
VIDEO_ENDINGS = (".mov", ".mp4", ".m4v", ".mp")
SIDECAR_ENDINGS = (
    *(".xmp", ".aae", ".json", ".xml", ".txt", ".wav", ".thm"),
    *(".acr", ".arp", ".dop", ".on1", ".pp3"),
)

_TAKEOUT, _TAKEOUT_LENGTH = ".supplemental-metadata", 46
_MEDIA = "|".join(map(re.escape, sorted({*IMAGE_ENDINGS, *RAW_ENDINGS, *VIDEO_ENDINGS})))
_SIDECAR = "|".join(map(re.escape, SIDECAR_ENDINGS))
_NAME = re.compile(
    rf"(.+?)((?:{_MEDIA})|(?:{_MEDIA})?(?:\.supplemental-metadata|\.o)?(?:{_SIDECAR}))",
    re.IGNORECASE | re.DOTALL,
)


def split(name: str) -> tuple[str, str]:
    """The stem and the tail. A file of another kind has no tail."""
    match = _NAME.fullmatch(name)
    return (match[1], match[2].lower()) if match else (name, "")


def image_of(tail: str) -> str:
    """The ending of the one image that has this tail, or "" if the stem's images share it."""
    first = "." + tail[1:].partition(".")[0]
    return first if first in IMAGE_ENDINGS else ""


def folded(name: str) -> str:
    """Equal for names that some file system takes for one."""
    return composed(name).casefold()


class Companions:
    """Each folder is listed once."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, list[Path]]] = {}

    def stems(self, folder: Path) -> dict[str, list[Path]]:
        """All that the folder holds, by folded stem."""
        if folder not in self._folders:
            found = collections.defaultdict(list)
            with contextlib.suppress(OSError):
                for path in sorted(folder.iterdir()):
                    if not is_clutter(path.name):
                        found[folded(split(path.name)[0])].append(path)
            self._folders[folder] = dict(found)
        return self._folders[folder]

    def of(self, photo: Path) -> dict[str, Path]:
        """The photo, which need not exist, and then all that travels with it, by tail."""
        own, found = photo.suffix.lower(), {photo.suffix.lower(): photo}
        family = self._named(photo.parent, photo.stem)
        for path in family:
            stem, tail = split(path.name)
            inner = path.with_suffix("")  # Of a.JPG.xmp, which is not a.jpg's if a.JPG exists.
            mine = image_of(tail) == own and (inner == photo or inner not in family)
            if tail and stem == photo.stem and (mine or not image_of(tail)):
                found.setdefault(tail, path)
        for tail, name in _other_names(photo).items():
            for path in self._named(photo.parent, split(name)[0]):
                if folded(path.name) == folded(name) and path not in found.values():
                    found.setdefault(tail, path)
        return {
            tail: path
            for tail, path in found.items()
            if path == photo or path.is_symlink() or path.is_file()
        }

    def _named(self, folder: Path, stem: str) -> list[Path]:
        return self.stems(folder).get(folded(stem), [])


def _other_names(photo: Path) -> dict[str, str]:
    """Takeout clips its names and puts a duplicate's number last. An iPhone adds a letter."""
    own, number = photo.suffix.lower(), re.search(r"\(\d+\)$|$", photo.stem)
    assert number is not None
    name = photo.stem[: number.start()] + photo.suffix
    names = {
        f"{own}{middle}.json": f"{(name + middle)[:_TAKEOUT_LENGTH]}{number[0]}.json"
        for middle in (_TAKEOUT, "")
    }
    if re.fullmatch(r"IMG_\d+", photo.stem):
        names[".o.aae"] = photo.stem.replace("_", "_O") + ".aae"
    return names
