"""What `fit`, `predict` and `score` print."""

import collections
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len

from anyway_jax.datasets.names import reading_order
from anyway_jax.photos.fitting import Fitted
from anyway_jax.photos.folders import Skipped
from anyway_jax.photos.model.training import PhotoModel, wilson_interval
from anyway_jax.photos.predicting import Predicted
from anyway_jax.photos.scoring import Scored


def fit_report(fitted: Fitted) -> Iterator[str]:
    """The counts, whatever was wrong with the files and labels, and how well the model does."""
    model, summary, names = fitted.model, fitted.model.summary, fitted.model.examples.names
    labels = model.examples.labels
    counts = collections.Counter(labels)
    looks = collections.Counter(model.sorter.head.owners.tolist())
    yield from fitted.notes
    yield from _table(
        ("Class", "Photos", "Prototypes"),
        [(str(label), counts[label], looks[n]) for n, label in enumerate(model.classes.tolist())],
    )
    yield f"{len(labels) - counts[None]:,} labelled and {counts[None]:,} unlabelled photos."
    yield from _skipped(fitted.skipped)
    yield from _section("Duplicates, counted once", map(" = ".join, fitted.copies.duplicates))
    yield from _section(
        "Conflicting labels on one photo, of which none counts",
        (" = ".join(f"{name} ({y})" for name, y in same) for same in fitted.copies.conflicts),
    )
    yield from _section(
        "Near-duplicates, kept in one fold",
        (" ~ ".join(f"{names[row]} ({labels[row]})" for row in rows) for rows in summary.bursts),
    )
    yield from _section(
        "Likely mislabels",
        (
            f"{names[row]} is labelled {labels[row]} but looks like {model.label(number)} ({p:.0%})"
            for row, number, p in summary.suspects
        ),
    )
    yield from ("", *textwrap.wrap(summary.reason, 100), _accuracy(model))
    rate = f"{100 * model.settings.reject_rate:g}%"
    yield (
        f"Warning: {summary.warning}"
        if summary.warning
        else f"About {rate} of known photos will be called unknown; --reject-rate changes that."
    )


def _accuracy(model: PhotoModel) -> str:
    summary = model.summary
    if summary.accuracy is None or summary.interval is None:
        return "No cross-validated accuracy: it needs two classes, and two unlike photos of one."
    low, high = summary.interval
    return (
        f"Cross-validated accuracy: {summary.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}),"
        f" on {summary.held_out:,} held-out photos."
    )


def prediction_report(predicted: Predicted) -> Iterator[str]:
    """The counts per class, the unknown groups, and the files that were not used."""
    known = collections.Counter(row.label for row in predicted.rows if row.known)
    groups = collections.Counter(row.group for row in predicted.rows if not row.known)
    yield from _table(("Class", "Photos"), [(name, known[name]) for name in predicted.classes])
    yield f"{known.total():,} known and {groups.total():,} unknown photos."
    if answered := sum(row.answered for row in predicted.rows):
        yield f"Of the known ones, {answered:,} have the label that you gave them."
    if sizes := [size for _, size in groups.most_common() if size > 1]:
        listed = ", ".join(map(str, sizes[:20])) + (", ..." if len(sizes) > 20 else "")
        yield f"Unknown groups, by size: {listed}. Photos in no group: {len(groups) - len(sizes)}."
    hiding = collections.Counter(row.label for row in predicted.rows if row.in_second_group)
    for name, count in hiding.items():
        yield f"{count:,} photos of {name} form a second group, and may be another class."
    yield from predicted.notes
    yield from _skipped(predicted.skipped)


def score_report(scored: Scored) -> Iterator[str]:
    """The accuracy by class and in all, and how the unknown threshold did."""
    total, right, rejected = (collections.Counter[str]() for _ in range(3))
    mistakes = collections.Counter[tuple[str, str]]()
    for (truth, best, known), count in scored.counts.items():
        total[truth] += count
        right[truth] += count * (best == truth)
        rejected[truth] += count * (not known)
        mistakes[truth, best] += count * (best != truth and (known or truth in scored.classes))
    yield from scored.notes
    rows = [(n, total[n], right[n] if n in scored.classes else "-", rejected[n]) for n in total]
    yield from _table(("Class", "Photos", "Best class right", "Called unknown"), rows)
    yield ""
    ours, others = total.keys() & scored.classes, total.keys() - scored.classes
    for title, counts, names in (
        ("Accuracy on the model's classes", right, ours),
        ("Of those photos, called unknown", rejected, ours),
        ("Of the photos of other classes, called unknown", rejected, others),
    ):
        if photos := sum(total[name] for name in names):
            share = sum(counts[name] for name in names) / photos
            low, high = wilson_interval(share, photos)
            yield f"{title}: {share:.1%} of {photos:,} (95% interval {low:.1%} to {high:.1%})."
    commonest = [f"{a} taken for {b}: {n:,}" for (a, b), n in mistakes.most_common(5) if n]
    yield from _section("Commonest mistakes", commonest)
    yield from _skipped(scored.skipped)


def show(lines: Iterable[str]) -> None:
    """Prints the lines. What a terminal cannot show, or would obey, is spelt as an escape."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        plain = "".join(ascii(c)[1:-1] if c < " " or "\x7f" <= c < "\xa0" else c for c in line)
        print(plain.encode(encoding, "backslashreplace").decode(encoding))


def _table(header: tuple[str, ...], rows: Sequence[tuple]) -> Iterator[str]:
    lines = [header, *sorted(rows, key=lambda row: reading_order(row[0]))]
    width = max(cell_len(line[0]) for line in lines)
    for name, *numbers in lines:
        cells = (f"  {cell:>{len(title)}}" for cell, title in zip(numbers, header[1:], strict=True))
        yield name + " " * (width - cell_len(name)) + "".join(cells)


def _skipped(skipped: Skipped) -> Iterator[str]:
    return _section("Skipped files", skipped.lines, skipped.count)


def _section(title: str, items: Iterable[str], count: int | None = None) -> Iterator[str]:
    if listed := list(items):
        yield from ("", f"{title} ({count or len(listed):,}):", *(f"  {item}" for item in listed))
