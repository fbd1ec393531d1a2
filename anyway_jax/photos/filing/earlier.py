"""What a record of format 1 leaves out, and `migrations` cannot tell without the pile."""

import dataclasses
from collections.abc import Callable

from anyway_jax.photos.filing import digests
from anyway_jax.photos.filing.bundles import Bundle
from anyway_jax.photos.filing.companions import Companions
from anyway_jax.photos.filing.record import Record


def upgrade_record(
    record: Record,
    pile: dict[str, list[Bundle]],
    companions: Companions,
    wrote: Callable[[str], bool],
) -> None:
    """Tells the user's files from ours among the entries without a source, and fills in digests.

    Args:
        record: It is changed in memory.
        pile: For each recorded photo, the sets in the pile that it stands for.
        companions: Of the files in the sorted folders.
        wrote: Whether a file looks like an unchanged copy of ours.
    """
    files = record.files
    for photo in _found(record, {n: pile[n] for n in pile if not files[n].source and wrote(n)}):
        for name in map(record.name, companions.of(record.root / photo).values()):
            if name in files and not files[name].source:
                files[name] = dataclasses.replace(files[name], kind="found")
    # A RAW file has no digest. Unless it was edited, it has that of the pile's.
    for photo, bundles in pile.items():
        for tail, path in companions.of(record.root / photo).items():
            name = record.name(path)
            theirs = [one.items[tail].digest for one in bundles if tail in one.items]
            if name in files and not files[name].digest and theirs:
                own = next((one for one in theirs if one == digests.at(path)), theirs[0])
                files[name] = dataclasses.replace(files[name], digest=own)


def _found(record: Record, doubts: dict[str, list[Bundle]]) -> list[str]:
    """Our copies keep their source's time, so a photo with another may be the user's.

    A folder or a pile that was copied has lost its times. Those count if another copy shows that
    they were kept, or if both files are well older than the record.
    """

    def times(name: str) -> list[float]:
        sources = (bundle.photo.path for bundle in doubts[name])
        return [path.stat().st_mtime for path in (record.root / name, *sources)]

    def looks_written(name: str) -> bool:
        own, *sources = times(name)
        slack = 2 if own.is_integer() else 1e-5  # FAT rounds to two seconds.
        return any(abs(own - time) <= slack for time in sources)

    others = [n for n in doubts if not (record.root / n).is_symlink() and not looks_written(n)]
    return [
        name
        for name in others
        if len(others) < len(doubts) or max(times(name)) <= record.upgraded_from - 1
    ]
