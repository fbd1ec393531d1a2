"""What `anyway-jax predict` does: from photos and a model file to a table and a page."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.batches import Embedded, embed_images
from anyway_jax.photos.folders import Skipped, describe_skipped, find_images, require_images
from anyway_jax.photos.label_table import read_label_table
from anyway_jax.photos.model.file import read_model
from anyway_jax.photos.model.groups import group_unknown
from anyway_jax.photos.model.scorer import Verdicts
from anyway_jax.photos.model.suggestions import worth_labelling
from anyway_jax.photos.model.training import PhotoModel
from anyway_jax.photos.outputs.contact_sheet import write_contact_sheet
from anyway_jax.photos.outputs.replacing import (
    CONTACT_SHEET,
    PREDICTIONS,
    explaining_paths,
    require_outputs,
    require_replaceable,
    writing,
)
from anyway_jax.photos.outputs.table import SortedPhoto, write_predictions


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predicted:
    """The rows written, the model's classes, the files not used, and any doubt about `known`."""

    rows: list[SortedPhoto]
    classes: list[str]
    skipped: Skipped
    warning: str | None


@explaining_paths()
def predict_files(
    paths: Sequence[Path],
    model_path: Path,
    table: Path,
    *,
    page: Path | None = None,
    encoder: str | None = None,
) -> Predicted:
    """Sorts the images among `paths`, and writes the table and, if asked for, the page."""
    model = read_model(model_path, encoder)
    if model.encoder is None:
        raise InputError(f"{model_path} was fitted on embeddings, so it cannot take photos.")
    found = find_images(paths)
    require_images(found, paths, "Check the path.")
    require_outputs({PREDICTIONS: table, CONTACT_SHEET: page}, [model_path])

    embedded = embed_images(model.encoder, found.images)
    skipped = describe_skipped(found.skipped, embedded.failures.values())
    if not embedded.rows:
        raise InputError(f"None of the images could be read. {embedded.failures[0]}")
    images = [found.images[row] for row in embedded.rows]
    verdicts = model.sorter.judge(embedded.features)
    _require_no_hidden_edits(table, model, images, verdicts)
    rows = _sorted_photos(model, images, embedded, verdicts)

    classes = [str(label) for label in model.classes.tolist()]
    with writing(PREDICTIONS, table):
        write_predictions(table, rows)
    if page is not None:
        with writing(CONTACT_SHEET, page):
            write_contact_sheet(page, rows, classes=classes, table=table, problems=skipped.lines)
    return Predicted(rows=rows, classes=classes, skipped=skipped, warning=model.summary.warning)


def _sorted_photos(
    model: PhotoModel, paths: list[Path], embedded: Embedded, verdicts: Verdicts
) -> list[SortedPhoto]:
    """The model's verdicts, except that a photo which the user has labelled keeps that label."""
    features, answers = embedded.features, model.examples.answers()
    answered = np.array([key in answers for key in embedded.keys])
    groups = group_unknown(model.sorter, features, verdicts.known | answered)
    suggested = worth_labelling(model.sorter.space.place(features), verdicts, groups, ~answered)
    ranks = {row: rank for rank, row in enumerate(suggested, 1)}
    photos = []
    for row, (path, key) in enumerate(zip(paths, embedded.keys, strict=True)):
        best, second = model.label(verdicts.best[row]), model.label(verdicts.second[row])
        label = answers.get(key, best)
        photo = SortedPhoto(
            path=path,
            key=key,
            label=str(label),
            confidence=1.0 if key in answers else float(verdicts.confidence[row]),
            known=bool(groups[row] < 0),
            group=None if groups[row] < 0 else int(groups[row]),
            second=str(second if label == best else best) if len(model.classes) > 1 else None,
            label_next=ranks.get(row),
            answered=key in answers,
        )
        photos.append(photo)
    return photos


def _require_no_hidden_edits(
    table: Path, model: PhotoModel, paths: list[Path], verdicts: Verdicts
) -> None:
    """A table of format 1 does not show edits, so it is replaced only if no label would be lost."""
    if not table.exists() or not table.stat().st_size:
        return
    require_replaceable(PREDICTIONS, table)
    pairs = zip(paths, verdicts.best, strict=True)
    ours = {path.resolve(): str(model.label(best)).strip() for path, best in pairs}
    for path, row in read_label_table(table).rows:
        label = row.cells["label"]
        if "originallabel" not in row.cells and ours.get(path.resolve()) != label.strip():
            raise InputError(
                f"Cannot write {PREDICTIONS} to {table}: the label {label} in its line {row.line} "
                "may have been typed in, and would be lost. Choose another file name."
            )
