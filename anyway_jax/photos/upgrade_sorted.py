"""The record of sorted folders, from format 1 to format 2."""

from typing import Any

_RAW = "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f"  # noqa: E501


def sorted_record_2(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knows a photo by its SHA-256, a sidecar by its CRC-32, and a RAW file not at all.

    It also lists identical files that the user had put there. So no entry gets a source, which
    marks a file that may change its folder, but must stay a real file.
    """

    def digest(name: str, entry: dict[str, Any]) -> str:
        if entry.get("checksum") is not None:
            return f"crc32:{entry['checksum']}"
        return "" if name.rpartition(".")[2].lower() in _RAW.split() else entry["photo"]

    files = {
        name: {"kind": "copy", "digest": digest(name, entry), "source": ""}
        for name, entry in document["files"].items()
    }
    parts = [name.split("/") for name in files]
    folders = {"/".join(names[:end]) for names in parts for end in range(1, len(names))}
    rest = {"pending": {}, "started": False, "digests": {}}
    return {"format": 2, "files": files, "folders": sorted(folders), **rest}
