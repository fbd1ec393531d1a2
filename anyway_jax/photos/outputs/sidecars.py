"""What a photo's sidecars should hold, given its class."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from anyway_jax.photos.outputs.companions import RAW_ENDINGS
from anyway_jax.photos.outputs.embedded_keywords import embedded_keywords
from anyway_jax.photos.outputs.table import SortedPhoto
from anyway_jax.photos.outputs.xmp import Keyword, has_our_keyword, keywords_in, with_keyword


class Sidecars:
    """Those of one photo. An unknown photo has no keyword.

    Args:
        photo: The photo and its class.
        files: It and its companions, by tail.
        add: Whether it gets the keyword. If not, only an earlier one of ours is put right.

    Attributes:
        targets: Where the sidecars that get the keyword are or would be, by tail.
    """

    def __init__(self, photo: SortedPhoto, files: dict[str, Path], *, add: bool) -> None:
        self._files, self._keyword = files, photo.label if photo.known else None
        raws = {tail: path for tail, path in files.items() if tail in RAW_ENDINGS}
        self._shots = {photo.path.suffix.lower(): photo.path} | raws
        names = {f"{tail}.xmp": f"{path.name}.xmp" for tail, path in self._shots.items()}
        if raws:  # Lightroom reads no other.
            names[".xmp"] = f"{photo.path.stem}.xmp"
        self.targets = {
            tail: files.get(tail, photo.path.with_name(name))
            for tail, name in names.items()
            if add and (photo.known or tail in files)
        }

    def start(self, tail: str) -> Path | None:
        """The file that a sidecar is made from. A new one starts as `photo.xmp`."""
        return self._files.get(tail) or self._files.get(".xmp")

    def tagged(self, tail: str, content: bytes) -> bytes:
        """The content as it should be. Raises ValueError for a target that is no XMP."""
        if tail in self.targets:
            return with_keyword(content, self._keyword, self._keywords)
        with contextlib.suppress(ValueError):
            if has_our_keyword(content):
                return with_keyword(content, self._keyword)
        return content

    @functools.cached_property
    def _keywords(self) -> list[Keyword]:
        return list(dict.fromkeys(self._read_keywords())) if self._keyword else []

    def _read_keywords(self) -> Iterator[Keyword]:
        for tail, path in self._files.items():
            with contextlib.suppress(OSError, ValueError):  # Planning the file itself reports it.
                if tail in self._shots:
                    yield from embedded_keywords(path)
                elif tail.endswith(".xmp"):
                    yield from keywords_in(path.read_bytes())
