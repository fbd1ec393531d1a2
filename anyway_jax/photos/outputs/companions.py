"""The files that belong with a photo: its RAW file, and their sidecars."""

import dataclasses
from pathlib import Path

RAW_ENDINGS = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mos"),
    *(".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf"),
    *(".srw", ".x3f"),
)


@dataclasses.dataclass
class Written:
    """How many files an output made or changed, found as they should be, and took away."""

    made: int = 0
    unchanged: int = 0
    removed: int = 0
    notes: list[str] = dataclasses.field(default_factory=list)
    problems: list[str] = dataclasses.field(default_factory=list)

    def count(self, changed: bool | None) -> None:
        self.made += changed is True
        self.unchanged += changed is False


class Companions:
    """Finds them whatever the case of their endings. Each folder is listed once."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[tuple[str, str], Path]] = {}

    def raw_files(self, photo: Path) -> list[Path]:
        """The RAW files of the photo's name."""
        return [raw for ending in RAW_ENDINGS if (raw := self._find(photo, photo.stem, ending))]

    def sidecars(self, file: Path) -> tuple[Path, Path | None]:
        """Where `photo.jpg.xmp` is or would be, and `photo.xmp` if there is one."""
        own = self._find(file, file.name, ".xmp") or file.with_name(f"{file.name}.xmp")
        return own, self._find(file, file.stem, ".xmp")

    def of(self, photo: Path) -> list[Path]:
        """The photo, and all that travels with it."""
        files = [photo, *self.raw_files(photo)]
        found = [self._find(photo, name, ".xmp") for name in (photo.stem, *(f.name for f in files))]
        return files + [sidecar for sidecar in found if sidecar]

    def _find(self, beside: Path, stem: str, ending: str) -> Path | None:
        if beside.parent not in self._folders:
            files = beside.parent.iterdir()
            self._folders[beside.parent] = {(f.stem, f.suffix.lower()): f for f in files}
        return self._folders[beside.parent].get((stem, ending))
