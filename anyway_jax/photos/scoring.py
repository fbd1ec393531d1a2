"""What `anyway-jax score` does: a model's accuracy on a labelled folder or table."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from anyway_jax.errors import InputError
from anyway_jax.locations import visible
from anyway_jax.photos.embedding.boxes import read_boxes
from anyway_jax.photos.folders import Found, Skipped, find_labelled
from anyway_jax.photos.label_table import read_label_table
from anyway_jax.photos.model.versions import recognise
from anyway_jax.photos.outputs.replacing import explaining_paths
from anyway_jax.photos.pile import box_notes, embed_pile
from anyway_jax.photos.predicting import as_examples, photo_model
from anyway_jax.photos.spelling import meant_class


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scored:
    """How a model did on photos that it has no label for.

    Attributes:
        counts: The photos of each true class, best class, and verdict on whether they are known.
        classes: The model's classes.
        notes: How the labels were read, and what was left out.
        skipped: The files that were not used.
    """

    counts: collections.Counter[tuple[str, str, bool]]
    classes: set[str]
    notes: list[str]
    skipped: Skipped


@explaining_paths()
def score_files(
    source: Path,
    model_path: Path,
    *,
    encoder: str | None,
    reject_rate: float | None,
    boxes: Sequence[Path],
) -> Scored:
    """Scores each distinct photo once, unless the model has learned its label."""
    model, image_encoder, log = photo_model(model_path, encoder, reject_rate)
    if not visible(source).exists():
        raise InputError(f"There is no folder or file {source}. Check the path.")
    if source.is_dir():
        found, labels = find_labelled(source, split="test")
    else:
        table = read_label_table(source)
        found = Found(images=[path for path, _ in table.labelled], notes=table.notes)
        labels = [label for _, label in table.labelled]
    if not labels:
        raise InputError(f"{source} has no labelled photo.")
    pile = embed_pile(image_encoder, found, read_boxes(boxes))
    recognise(log, model.examples, as_examples(pile), image_encoder)
    verdicts = model.sorter.judge(pile.features)
    meant = {label: str(meant_class(label, model.classes.tolist())) for label in set(labels)}
    truth = dict(zip(found.images, labels, strict=True))
    fresh = [rows[0] for key, rows in pile.rows.items() if not log.class_of(key)]
    if not fresh:
        raise InputError(
            f"The model has learned the label of every photo in {source}, so they say nothing of "
            "its accuracy. Score it on other photos."
        )
    counts = collections.Counter(
        (meant[truth[pile.paths[r]]], str(model.label(verdicts.best[r])), bool(verdicts.known[r]))
        for r in fresh
    )
    notes = [*found.notes, *box_notes(model, pile, bool(boxes))]
    if left := len(pile.paths) - len(fresh):
        notes.append(f"Left out, as copies or as labels that the model has learned: {left:,}.")
    classes = set(map(str, model.classes.tolist()))
    return Scored(counts=counts, classes=classes, notes=notes, skipped=pile.skipped)
