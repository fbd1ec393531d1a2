"""What `anyway-jax predict` does: from photos and a model file to the sorted results."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.boxes import read_boxes
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.folders import Skipped, find_images, require_images
from anyway_jax.photos.label_table import read_label_table
from anyway_jax.photos.model.examples import Examples, extended
from anyway_jax.photos.model.file import read_model
from anyway_jax.photos.model.groups import group_unknown
from anyway_jax.photos.model.log import Log
from anyway_jax.photos.model.scorer import Verdicts
from anyway_jax.photos.model.suggestions import SUGGESTIONS, advise_with
from anyway_jax.photos.model.training import PhotoModel, with_reject_rate
from anyway_jax.photos.model.versions import recognise
from anyway_jax.photos.outputs.delivery import Outputs
from anyway_jax.photos.outputs.replacing import PREDICTIONS, explaining_paths, require_replaceable
from anyway_jax.photos.outputs.table import SortedPhoto
from anyway_jax.photos.pile import (
    Pile,
    answered_in,
    box_notes,
    embed_pile,
    labelled_photos,
    sorted_photos,
)
from anyway_jax.photos.sources import spent_tables


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predicted:
    """A sorting, and what the user should hear of it.

    Attributes:
        rows: The photos.
        classes: The model's classes.
        skipped: The files that were not used.
        notes: Doubts about `known`, and what was cropped.
        written: What each output holds.
        complete: Whether every file of them could be written.
    """

    rows: list[SortedPhoto]
    classes: list[str]
    skipped: Skipped
    notes: list[str]
    written: list[str]
    complete: bool


def photo_model(
    path: Path, encoder: str | None, rate: float | None
) -> tuple[PhotoModel, Encoder, Log]:
    """A model that takes photos, at another reject rate if one is given; its encoder and log."""
    model, log = read_model(path, encoder)
    if model.encoder is None:
        raise InputError(f"{path} was fitted on embeddings, so it cannot take photos.")
    return model if rate is None else with_reject_rate(model, rate), model.encoder, log


def as_examples(pile: Pile) -> Examples:
    """The pile's photos, without labels."""
    names = [str(path.absolute()) for path in pile.paths]
    return Examples(features=pile.features, labels=[None] * len(names), keys=pile.keys, names=names)


def knowing(model: PhotoModel, log: Log, pile: Pile) -> PhotoModel:
    """The model, with a row for each other file in the pile of a photo that has a label."""
    answers, found = model.examples.answers(), as_examples(pile)
    more = found.take([r for r, k in enumerate(pile.keys) if k not in answers and log.class_of(k)])
    more = dataclasses.replace(more, labels=[log.label_of(key) for key in more.keys])
    return dataclasses.replace(model, examples=extended(model.examples, more))


def usable(outputs: Outputs, log: Log, paths: list[Path], model_path: Path) -> Outputs:
    """The outputs, checked. They may replace a table whose corrections are in the log."""
    outputs = dataclasses.replace(outputs, spent=spent_tables(log, outputs.table))
    outputs.require_usable(paths, model_path)
    return outputs


@explaining_paths()
def predict_files(
    paths: Sequence[Path],
    model_path: Path,
    outputs: Outputs,
    *,
    encoder: str | None = None,
    reject_rate: float | None = None,
    boxes: Sequence[Path] = (),
    dry_run: bool = False,
) -> Predicted:
    """Sorts the images among `paths`, and writes the outputs, or only plans them."""
    model, image_encoder, log = photo_model(model_path, encoder, reject_rate)
    found = find_images(paths)
    require_images(found, paths, "Check the path.")
    outputs, step = usable(outputs, log, found.images, model_path), len(log.entries)

    pile = embed_pile(image_encoder, found, read_boxes(boxes))
    recognise(log, model.examples, as_examples(pile), image_encoder)
    model = knowing(model, log, pile)
    verdicts, answered = model.sorter.judge(pile.features), answered_in(model, pile.keys)
    require_no_hidden_edits(outputs, model, pile.paths, verdicts)
    groups = group_unknown(model.sorter, pile.features, verdicts.known | answered)
    advice = advise_with(model, pile.features, ~answered, SUGGESTIONS)
    rows = sorted_photos(model, pile, verdicts, groups, advice, step)

    photos = labelled_photos(model.examples) if outputs.page else {}
    examples = {str(label): list(photos.get(label, ())) for label in model.classes.tolist()}
    if dry_run:
        written, complete = outputs.plan(rows, []).lines(), True
    else:
        written, complete = outputs.write(rows, examples, pile.skipped.lines)
    warning = model.summary.warning
    return Predicted(
        rows=rows,
        classes=list(examples),
        skipped=pile.skipped,
        notes=[f"Warning: {warning}"] * bool(warning) + box_notes(model, pile, bool(boxes)),
        written=written,
        complete=complete,
    )


def require_no_hidden_edits(
    outputs: Outputs, model: PhotoModel, paths: list[Path], verdicts: Verdicts
) -> None:
    """A table of format 1 does not show edits, so it is replaced only if no label would be lost."""
    table = outputs.table
    if table is None or outputs.spent or not table.exists() or not table.stat().st_size:
        return
    require_replaceable(PREDICTIONS, table)
    pairs = zip(paths, verdicts.best, strict=False)
    ours = {path.resolve(): str(model.label(best)).strip() for path, best in pairs}
    for path, row in read_label_table(table).rows:
        label = row.cells["label"]
        if "originallabel" not in row.cells and ours.get(path.resolve()) != label.strip():
            raise InputError(
                f"Cannot write {PREDICTIONS} to {table}: the label {label} in its line {row.line} "
                "may have been typed in, and would be lost. Choose another file name."
            )
