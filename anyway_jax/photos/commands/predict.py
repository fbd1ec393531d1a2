"""What `anyway-jax predict` does: from photos and a model file to the sorted results."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from anyway_jax.errors import InputError
from anyway_jax.photos.answers.album import Album
from anyway_jax.photos.answers.file import read_model
from anyway_jax.photos.answers.folders import find_images, require_images
from anyway_jax.photos.commands.printing import columns, section
from anyway_jax.photos.embedding.boxes import read_boxes
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.model.clusters import group_unknown
from anyway_jax.photos.model.questions import SUGGESTIONS, advise_with
from anyway_jax.photos.model.training import PhotoModel
from anyway_jax.photos.outputs.delivery import Outputs
from anyway_jax.photos.outputs.replacing import explaining_paths
from anyway_jax.photos.pile import box_notes, embed_pile, labelled_photos, sorted_photos
from anyway_jax.photos.table import SortedPhoto


def open_model(
    path: Path, encoder: str | None, rate: float | None
) -> tuple[Album, PhotoModel, Encoder]:
    """A model file that takes photos, at another reject rate if one is given."""
    album = read_model(path, encoder)
    if album.encoder is None:
        raise InputError(f"{path} was fitted on embeddings, so it cannot take photos.")
    if rate is not None:
        album.set_rate(rate)
    assert album.model is not None
    return album, album.model, album.encoder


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
) -> tuple[list[str], bool]:
    """Sorts the images among `paths`, and writes the outputs, or only plans them.

    Returns:
        The report, and whether every file could be written.
    """
    album, model, network = open_model(model_path, encoder, reject_rate)
    found, log = find_images(paths), album.log
    require_images(found, paths, "Check the path.")
    outputs, step = outputs.checked(found.images, model_path, log), len(log.entries)

    pile = embed_pile(network, found, crops := read_boxes(boxes))
    album.add(pile)
    verdicts = model.sorter.judge(pile.features)
    answered = np.array([log.class_of(key) is not None for key in pile.keys])
    groups = group_unknown(model.sorter, pile.features, verdicts.known | answered)
    advice = advise_with(model, pile.features, ~answered, SUGGESTIONS)
    rows = sorted_photos(model, log, pile, verdicts, groups, advice, step)

    photos = labelled_photos(album) if outputs.page else {}
    examples = {str(label): list(photos.get(label, ())) for label in model.classes.tolist()}
    if dry_run:
        written, complete = outputs.plan(rows, []).lines(), True
    else:
        written, complete = outputs.write(rows, examples, pile.skipped)
    report = [
        *_counts(rows, examples),
        *[f"Warning: {model.summary.warning}"] * bool(model.summary.warning),
        *box_notes(album, pile.paths, crops if boxes else None),
        *section("Skipped files", pile.skipped),
    ]
    return [*report, "", *written], complete


def _counts(rows: list[SortedPhoto], classes: Iterable[str]) -> Iterator[str]:
    """The photos in each class, and in each unknown group."""
    known = collections.Counter(row.label for row in rows if row.known)
    groups = collections.Counter(row.group for row in rows if not row.known)
    yield from columns(("Class", "Photos"), [(name, known[name]) for name in classes])
    yield f"{known.total():,} known and {groups.total():,} unknown photos."
    if answered := sum(row.answered for row in rows):
        yield f"Of the known ones, {answered:,} have the label that you gave them."
    if sizes := [size for _, size in groups.most_common() if size > 1]:
        listed = ", ".join(map(str, sizes[:20])) + (", ..." if len(sizes) > 20 else "")
        yield f"Unknown groups, by size: {listed}. Photos in no group: {len(groups) - len(sizes)}."
    hiding = collections.Counter(row.label for row in rows if row.in_second_group)
    for name, count in hiding.items():
        yield f"{count:,} photos of {name} form a second group, and may be another class."
