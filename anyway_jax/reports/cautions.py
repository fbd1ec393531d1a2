"""What makes the figures of a report less comparable than they look."""

import collections
from collections.abc import Callable, Hashable, Iterator, Sequence

from anyway_jax.reports.comparison import Cell, Result, Variant, one_line
from anyway_jax.runs.factories import short
from anyway_jax.runs.run_folder import START

_MOST_NAMED = 4

_WITHIN_A_CONDITION: dict[str, Callable[[Cell, Result], object]] = {
    "use of other queries": lambda _, row: "transductive" if row["transductive"] else "inductive",
    "eval.seed, so their episodes cannot be paired": lambda _, row: row["seed"],
    "training data": lambda cell, _: short(cell.variant.config["data.name"]),
    "share of training labels": lambda cell, _: cell.variant.config["train.labelled_fraction"],
    "number of updates": lambda cell, _: cell.variant.updates,
    "the weights that they start from": lambda cell, _: _start(cell.variant),
}
_MAKE_UP = ("queries", "unlabelled", "distractors", "subclasses", "balanced", "split")


def cautions(
    variants: Sequence[Variant], cells: Sequence[Cell], reference: str | None
) -> list[str]:
    """One sentence per difference in data or protocol, each given once."""
    found = [*_unfinished(variants), *_other_images(variants, cells), *_other_protocols(cells)]
    for what, value_of in _WITHIN_A_CONDITION.items():
        for group in _grouped(cells, lambda cell: cell.condition):
            values = [(value_of(cell, row), cell.label) for cell in group for row in cell.rows]
            found += _differing(f"Runs in one test differ in {what}", values)
    for cell in cells:
        if seen := max(row.get("seen_classes", 0) for row in cell.rows):
            where = f"the {cell.condition.split} split of {cell.condition.dataset}"
            found.append(f"{cell.label} was trained on {seen} of the classes in {where}.")
    if any(row["quick_start"] for cell in cells for row in cell.rows):
        found.append("Figures on the built-in glyphs are from a quick start, not a benchmark.")
    return [one_line(text) for text in dict.fromkeys(found + _uncompared(cells, reference))]


def _uncompared(cells: Sequence[Cell], reference: str | None) -> list[str]:
    """A warning, if runs share a test that the reference has not had."""
    labels = collections.defaultdict(list)
    for cell in cells:
        labels[cell.condition].append(cell.label)
    missed = [
        condition for condition, had in labels.items() if len(had) > 1 and reference not in had
    ]
    if not missed:
        return []
    more = f" and {len(missed) - 1} more" if len(missed) > 1 else ""
    return [
        f"No differences are shown for {missed[0]}{more}, because the reference, {reference}, was "
        f"not tested there. Name another with --reference, such as {labels[missed[0]][0]}."
    ]


def _start(variant: Variant) -> str:
    if variant.config["train.init_from"]:
        digest = variant.runs[0].fingerprints.get(START)
        return f"another run's ({digest[:8]})" if digest else "another run's"
    steps = variant.config.get("pretrain.train.steps")
    return f"{steps} updates of pre-training" if steps else "the encoder's own"


def _unfinished(variants: Sequence[Variant]) -> Iterator[str]:
    for run in (run for variant in variants for run in variant.runs):
        if run.updates < (steps := run.config["train.steps"]):
            yield f"{run.folder.name} has logged only {run.updates} of its {steps} updates."
        if not run.rows:
            yield f"{run.folder.name} has no test results yet."


def _other_images(variants: Sequence[Variant], cells: Sequence[Cell]) -> Iterator[str]:
    seen = collections.defaultdict(list)
    for variant in variants:
        if fingerprint := variant.runs[0].fingerprints["train"]:  # `save` cannot know it.
            seen[variant.config["data.name"], "train"].append((fingerprint[:8], variant.label))
    for cell in cells:
        seen[cell.condition.dataset, cell.condition.split].append(
            (cell.condition.fingerprint[:8], cell.label)
        )
    for (dataset, split), values in seen.items():
        yield from _differing(
            f"The {split} split of {dataset} differs in images, classes or preprocessing", values
        )


def _other_protocols(cells: Sequence[Cell]) -> Iterator[str]:
    """Variants that were tested at one way and shot, but never on the same kind of episode."""

    def headline(cell: Cell) -> Hashable:
        return (
            cell.condition.dataset,
            cell.condition.protocol,
            cell.condition.way,
            cell.condition.shot,
        )

    for group in _grouped(cells, headline):
        by_variant = _grouped(group, lambda cell: cell.variant)
        if set.intersection(*({cell.condition for cell in own} for own in by_variant)):
            continue
        for field in (*_MAKE_UP, "without_superclasses"):
            values = [(getattr(cell.condition, field), cell.label) for cell in group]
            yield from _differing(f"Tests at one way and shot differ in eval.{field}", values)


def _grouped(cells: Sequence[Cell], key: Callable[[Cell], Hashable]) -> list[list[Cell]]:
    groups = collections.defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return list(groups.values())


def _differing(what: str, values: Sequence[tuple[object, str]]) -> list[str]:
    labels: dict[object, list[str]] = {}
    for value, label in dict.fromkeys(values):
        labels.setdefault(value, []).append(label)
    if len(labels) < 2:
        return []
    return [f"{what}: " + "; ".join(f"{k} in {_named(v)}" for k, v in labels.items()) + "."]


def _named(labels: Sequence[str]) -> str:
    more = len(labels) - _MOST_NAMED
    return ", ".join(labels[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
