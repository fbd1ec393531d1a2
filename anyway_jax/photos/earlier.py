"""The first reading of a folder or table by a model from before the log.

Such a model has its labels, and the name of each photo's file, but not what a source once said.
"""

from pathlib import Path

from anyway_jax.photos.label_table import LabelTable
from anyway_jax.photos.model.examples import Examples
from anyway_jax.photos.model.log import EARLIER, EARLIER_PAGE, Log
from anyway_jax.photos.outputs.table import key_in


def overruled_corrections(log: Log, table: LabelTable) -> set[bytes]:
    """The photos that had no label when the table was written, and got one on the page since."""
    rows = (row for _, row in table.rows if row.cells.get("answered", "").lower() == "false")
    photos = filter(log.class_of, map(log.photo, map(key_in, rows)))
    return {photo for photo in photos if log.answers[photo].source == EARLIER_PAGE}


def read_before(
    log: Log, source: Path, texts: dict[bytes, str], files: dict[bytes, str], held: Examples
) -> tuple[set[bytes], set[bytes]]:
    """The photos whose label here the model has read, and those for which it cannot tell."""
    known = (EARLIER, EARLIER_PAGE) if source.is_dir() else (EARLIER_PAGE,)
    own = {photo for photo, answer in log.answers.items() if answer.source in known}
    names = zip(map(log.photo, held.keys), map(Path, held.names), strict=True)
    learned = {photo: name for photo, name in names if photo in own and photo in texts}
    read = {p for p, name in learned.items() if _is_same_place(name, Path(files[p]), source)}
    if not read:
        return read, set()
    doubtful = {
        photo
        for photo, name in learned.items()
        if photo not in read and log.label_of(photo) not in (None, texts[photo])
        if name.exists() or log.label_of(photo) not in name.parts  # Else it changed its folder.
    }
    # An unlabelled photo in a file of its own may never have been in the source.
    apart = {p for p in read if learned[p].exists() and not learned[p].samefile(files[p])}
    doubtful |= {photo for photo in apart if not log.class_of(photo)}
    if any(entry.source == EARLIER_PAGE for entry in log.entries):
        # The page kept no trace of a class that it had removed.
        alive = {text for photo, text in texts.items() if log.class_of(photo)}
        doubtful |= {p for p, text in texts.items() if p not in log.answers and text not in alive}
    return read, doubtful


def _is_same_place(learned: Path, file: Path, source: Path) -> bool:
    """The project may have been moved or copied, so only the part within the source counts."""
    end = file.relative_to(source).parts if file.is_relative_to(source) else (file.name,)
    return learned.parts[-len(end) :] == end
