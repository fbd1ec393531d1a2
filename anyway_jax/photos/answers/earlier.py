"""Models without a log and prediction tables of format 1, which `migrations` cannot upgrade alone.

What they leave out can be told only from the photos. `sources` asks here when it first meets a
folder or table, and knows one form from then on.
"""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from anyway_jax.datasets.folders.table import Row
from anyway_jax.datasets.names import composed, some
from anyway_jax.migrations import EARLIER, EARLIER_PAGE
from anyway_jax.photos.answers.album import Album
from anyway_jax.photos.answers.corrections import CorrectionReader
from anyway_jax.photos.answers.log import Log
from anyway_jax.photos.embedding.images import Photos, keys_of
from anyway_jax.photos.model.training import PhotoModel
from anyway_jax.photos.table import (
    LabelTable,
    SortedPhoto,
    format_of,
    key_in,
    photo_id,
    read_label_table,
)

_ROUNDING = 0.002  # of a confidence, between platforms
_MOST_ROWS = 0.9


class _Figures(NamedTuple):
    """The cells of a photo's row, as a model fills them."""

    label: str
    confidence: float
    second: str
    known: str


def upgraded_table(
    table: LabelTable, model: PhotoModel | None, held: Photos, reader: CorrectionReader
) -> tuple[LabelTable, list[str], list[str]]:
    """The table with each row's photo and correction, the rows that are lost, and other notes.

    Format 1 records neither the photo nor the label as written, so the model must tell. A path
    means the file there now, or the photo that the model learned under that name. If the model
    repeats nearly every row's figures, it wrote the table. A photo that does not give its row's
    figures is then another photo, and any other label was typed over. Once the model has been
    fitted again, only the column `corrected` counts.

    Args:
        table: A prediction table of any format.
        model: The one that may have written it.
        held: The photos that it has learned.
        reader: What finds their embeddings.
    """
    if any("confidence" not in row.cells or "originallabel" in row.cells for _, row in table.rows):
        return table, [], []
    if model is None:
        return table, [], [f"{table.file} has no original_label, so its label column is not read."]
    options = _possible_photos(table, held, reader)
    figures = _figures(model, {key: reader.features[key] for keys in options for key in keys})
    fitting = [
        [key for key in keys if _repeats(row, figures[key])]
        for keys, (_, row) in zip(options, table.rows, strict=True)
    ]
    wrote_it = sum(map(bool, fitting)) >= _MOST_ROWS * sum(map(bool, options))
    rows, failures, doubtful = [], [], []
    for (path, row), keys, fit in zip(table.rows, options, fitting, strict=True):
        known = row.cells.get("known", "").lower()
        meant = ([k for k in fit if figures[k].known == known] or fit) if wrote_it else keys
        label = composed(row.cells.get("label", ""))
        if not row.label and label and keys and label not in [figures[k].label for k in meant]:
            if wrote_it and len(meant) == 1:
                row = row._replace(label=label)
            else:
                doubtful.append(str(row.line))
        if len(meant) == 1:
            rows.append((path, row._replace(cells={**row.cells, "photoid": photo_id(meant[0])})))
        elif not keys:
            rows.append((path, row))
        elif row.label:
            failures.append(
                f"{path}: this may be another photo than the one in {table.file}. "
                "Run predict again, and correct it in the new table."
            )
    note = (
        f"{table.file} does not record its original labels, and some differ from the "
        f"model's (line {some(doubtful)}). If you typed those, put them under corrected."
    )
    return dataclasses.replace(table, rows=rows), failures, [note] * bool(doubtful)


def _possible_photos(
    table: LabelTable, held: Photos, reader: CorrectionReader
) -> list[list[bytes]]:
    learned = {}
    for name, key in zip(held.names, held.keys, strict=True):
        learned[name] = learned[os.path.abspath(name)] = key  # noqa: PTH100
    now, options = keys_of(path for path, _ in table.rows), []
    reader.recall(list(now.items()), table.file.parent)
    for path, row in table.rows:
        then = learned.get(os.path.abspath(path), learned.get(row.path, b""))  # noqa: PTH100
        keys = [key_in(row)] if key_in(row) else [then, now.get(path, b"")]
        options.append([key for key in dict.fromkeys(keys) if key in reader.features])
    return options


def _figures(model: PhotoModel, features: dict[bytes, np.ndarray]) -> dict[bytes, _Figures]:
    if not features:
        return {}
    verdicts = model.sorter.judge(np.stack(list(features.values())))
    names = [composed(str(label)) for label in model.classes.tolist()]
    return {
        key: _Figures(
            label=names[verdicts.best[row]],
            confidence=verdicts.confidence[row],
            second=names[verdicts.second[row]],
            known=str(verdicts.known[row]).lower(),
        )
        for row, key in enumerate(features)
    }


def _repeats(row: Row, figures: _Figures) -> bool:
    try:
        written = float(row.cells["confidence"].replace(",", "."))
    except ValueError:
        return False
    second = composed(row.cells.get("second", ""))
    return abs(written - figures.confidence) < _ROUNDING and second in (figures.second, "")


def hidden_edit(table: Path, photos: Sequence[SortedPhoto]) -> Row | None:
    """A row of a table of format 1, in which no edit shows, whose label the model does not give."""
    if format_of(table) != 1:
        return None
    ours = {photo.path.resolve(): photo.guess.strip() for photo in photos}
    rows = read_label_table(table).rows
    return next(
        (r for path, r in rows if ours.get(path.resolve()) != r.cells["label"].strip()), None
    )


def overruled_corrections(log: Log, table: LabelTable) -> set[bytes]:
    """The photos that had no label when the table was written, and got one on the page since."""
    rows = (row for _, row in table.rows if row.cells.get("answered", "").lower() == "false")
    photos = filter(log.class_of, map(log.photo, map(key_in, rows)))
    return {photo for photo in photos if log.answers[photo].source == EARLIER_PAGE}


def labels_read(
    album: Album, source: Path, texts: dict[bytes, str], files: dict[bytes, str], *, is_new: bool
) -> tuple[set[bytes], list[str]]:
    """The photos whose label in this source must not count again, and warnings.

    A model from before the log has its labels and the name of each photo's file, but not what a
    source once said. So a photo that has not moved in its folder keeps the model's label, and if
    the page has saved the model, so does one in a table. Where the model cannot tell a new label
    from one that the user had overruled, it keeps its own, and the photos are named.

    Args:
        album: The model.
        source: A folder, or a table of labels.
        texts: The label that it has for each photo.
        files: The file of each.
        is_new: Whether the log has read no copy of it either, which would leave no doubt.
    """
    read, doubtful = _read_before(album.log, source, texts, files, album.photos)
    if not is_new:
        return read, []
    warnings = []
    for text in sorted({texts[photo] for photo in doubtful}):
        names = [files[photo] for photo in doubtful if texts[photo] == text]
        warnings.append(
            f"Warning: the label {text} was not given to {some(names, 10)}. The model is "
            "from an older version, and cannot tell whether you had overruled it. "
            "To give it, fit once without those photos, and then with them."
        )
    return read | doubtful, warnings


def _read_before(
    log: Log, source: Path, texts: dict[bytes, str], files: dict[bytes, str], held: Photos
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
