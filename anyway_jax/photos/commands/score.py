"""What `anyway-jax score` does: a model's accuracy on a labelled folder or table."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from anyway_jax.errors import InputError
from anyway_jax.photos.answers.corrections import meant_class
from anyway_jax.photos.answers.folders import Found, find_labelled
from anyway_jax.photos.commands.predict import open_model
from anyway_jax.photos.commands.printing import columns, section
from anyway_jax.photos.embedding.boxes import read_boxes
from anyway_jax.photos.model.training import wilson_interval
from anyway_jax.photos.outputs.replacing import explaining_paths
from anyway_jax.photos.pile import box_notes, embed_pile, rows_by
from anyway_jax.photos.table import read_label_table
from anyway_jax.storage import visible


@explaining_paths()
def score_files(
    source: Path,
    model_path: Path,
    *,
    encoder: str | None,
    reject_rate: float | None,
    boxes: Sequence[Path],
) -> list[str]:
    """The report on each distinct photo, unless the model has learned its label."""
    album, model, network = open_model(model_path, encoder, reject_rate)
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
    pile = embed_pile(network, found, crops := read_boxes(boxes))
    album.recognise(pile)
    verdicts = model.sorter.judge(pile.features)
    meant = {label: str(meant_class(label, model.classes.tolist())) for label in set(labels)}
    truth = dict(zip(found.images, labels, strict=True))
    fresh = [rows[0] for key, rows in rows_by(pile.keys).items() if not album.log.class_of(key)]
    if not fresh:
        raise InputError(
            f"The model has learned the label of every photo in {source}, so they say nothing of "
            "its accuracy. Score it on other photos."
        )
    counts = collections.Counter(
        (meant[truth[pile.paths[r]]], str(model.label(verdicts.best[r])), bool(verdicts.known[r]))
        for r in fresh
    )
    notes = [*found.notes, *box_notes(album, pile.paths, crops if boxes else None)]
    if left := len(pile.paths) - len(fresh):
        notes.append(f"Left out, as copies or as labels that the model has learned: {left:,}.")
    classes = set(map(str, model.classes.tolist()))
    return [*notes, *_report(counts, classes), *section("Skipped files", pile.skipped)]


def _report(counts: Mapping[tuple[str, str, bool], int], classes: set[str]) -> Iterator[str]:
    """The accuracy by class and in all, and how the unknown threshold did.

    Args:
        counts: The photos of each true class, best class, and verdict on whether they are known.
        classes: The model's classes.
    """
    total, right, rejected = (collections.Counter[str]() for _ in range(3))
    mistakes = collections.Counter[tuple[str, str]]()
    for (truth, best, known), count in counts.items():
        total[truth] += count
        right[truth] += count * (best == truth)
        rejected[truth] += count * (not known)
        mistakes[truth, best] += count * (best != truth and (known or truth in classes))
    rows = [(n, total[n], right[n] if n in classes else "-", rejected[n]) for n in total]
    yield from columns(("Class", "Photos", "Best class right", "Called unknown"), rows)
    yield ""
    ours, others = total.keys() & classes, total.keys() - classes
    for title, hits, names in (
        ("Accuracy on the model's classes", right, ours),
        ("Of those photos, called unknown", rejected, ours),
        ("Of the photos of other classes, called unknown", rejected, others),
    ):
        if photos := sum(total[name] for name in names):
            share = sum(hits[name] for name in names) / photos
            low, high = wilson_interval(share, photos)
            yield f"{title}: {share:.1%} of {photos:,} (95% interval {low:.1%} to {high:.1%})."
    commonest = [f"{a} taken for {b}: {n:,}" for (a, b), n in mistakes.most_common(5) if n]
    yield from section("Commonest mistakes", commonest)
