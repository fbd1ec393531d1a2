"""What `anyway-jax predict` does: from photos and a model file to a table and a page."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from anyway_jax.errors import InputError
from anyway_jax.photos.contact_sheet import write_contact_sheet
from anyway_jax.photos.embedding import embed_images
from anyway_jax.photos.folders import Skipped, describe_skipped, find_images, require_images
from anyway_jax.photos.groups import group_unknown
from anyway_jax.photos.model import PhotoModel
from anyway_jax.photos.model_file import read_model
from anyway_jax.photos.outputs import (
    CONTACT_SHEET,
    PREDICTIONS,
    explaining_paths,
    require_outputs,
    writing,
)
from anyway_jax.photos.prediction_table import Row, write_predictions
from anyway_jax.photos.suggestions import worth_labelling


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predicted:
    """The rows written, the model's classes, the files not used, and any doubt about `known`."""

    rows: list[Row]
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
    examples = model.examples
    labelled = {k for k, y in zip(examples.keys, examples.labels, strict=True) if y is not None}
    is_new = np.array([key not in labelled for key in embedded.keys])
    rows = _rows(model, [found.images[row] for row in embedded.rows], embedded.features, is_new)

    classes = [str(label) for label in model.classes.tolist()]
    with writing(PREDICTIONS, table):
        write_predictions(table, rows)
    if page is not None:
        with writing(CONTACT_SHEET, page):
            write_contact_sheet(page, rows, classes=classes, table=table, problems=skipped.lines)
    return Predicted(rows=rows, classes=classes, skipped=skipped, warning=model.evidence.warning)


def _rows(
    model: PhotoModel, paths: list[Path], features: np.ndarray, is_new: np.ndarray
) -> list[Row]:
    verdicts = model.sorter.judge(features)
    groups = group_unknown(model.sorter, features, verdicts.known)
    suggested = worth_labelling(model.sorter.space.place(features), verdicts, groups, is_new)
    ranks = {row: rank for rank, row in enumerate(suggested, 1)}
    return [
        Row(
            path=path,
            label=str(model.label(verdicts.best[row])),
            confidence=float(verdicts.confidence[row]),
            known=bool(verdicts.known[row]),
            group=None if verdicts.known[row] else int(groups[row]),
            second=str(model.label(verdicts.second[row])) if len(model.classes) > 1 else None,
            label_next=ranks.get(row),
        )
        for row, path in enumerate(paths)
    ]
