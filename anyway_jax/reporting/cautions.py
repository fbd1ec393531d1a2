"""What makes the figures of a report less comparable than they look."""

import collections
from collections.abc import Callable, Hashable, Iterator, Sequence

from anyway_jax.reporting.comparison import Cell, Row
from anyway_jax.reporting.runs import Arm

_MOST_NAMED = 4

_WITHIN_A_TRIAL: dict[str, Callable[[Cell, Row], object]] = {
    "use of other queries": lambda _, row: "transductive" if row["transductive"] else "inductive",
    "eval.seed, so their episodes cannot be paired": lambda _, row: row["seed"],
    "training data": lambda cell, _: cell.arm.config["data.name"],
    "share of training labels": lambda cell, _: cell.arm.config["train.labelled_fraction"],
    "number of updates": lambda cell, _: cell.arm.updates,
}
_MAKE_UP = ("queries", "unlabelled", "distractors", "subclasses", "balanced", "split")


def cautions(arms: Sequence[Arm], cells: Sequence[Cell]) -> list[str]:
    """One sentence per difference in data or protocol, each given once."""
    found = [*_unfinished(arms), *_other_images(arms, cells), *_other_protocols(cells)]
    for what, value_of in _WITHIN_A_TRIAL.items():
        for group in _grouped(cells, lambda cell: cell.trial):
            values = [(value_of(cell, row), cell.label) for cell in group for row in cell.rows]
            found += _differing(f"Runs in one test differ in {what}", values)
    if any(row["quick_start"] for cell in cells for row in cell.rows):
        found.append("Figures on the built-in glyphs are from a quick start, not a benchmark.")
    return list(dict.fromkeys(found))


def _unfinished(arms: Sequence[Arm]) -> Iterator[str]:
    for run in (run for arm in arms for run in arm.runs):
        if run.updates < (steps := run.config["train.steps"]):
            yield f"{run.folder.name} has logged only {run.updates} of its {steps} updates."
        if not run.rows:
            yield f"{run.folder.name} has no test results yet."


def _other_images(arms: Sequence[Arm], cells: Sequence[Cell]) -> Iterator[str]:
    seen = collections.defaultdict(list)
    for arm in arms:
        fingerprint = arm.runs[0].fingerprints["train"]
        seen[arm.config["data.name"], "train"].append((fingerprint[:8], arm.label))
    for cell in cells:
        seen[cell.trial.dataset, cell.trial.split].append((cell.trial.fingerprint[:8], cell.label))
    for (dataset, split), values in seen.items():
        yield from _differing(
            f"The {split} split of {dataset} differs in images, classes or preprocessing", values
        )


def _other_protocols(cells: Sequence[Cell]) -> Iterator[str]:
    """Arms that were tested at one way and shot, but never on the same kind of episode."""

    def headline(cell: Cell) -> Hashable:
        return cell.trial.dataset, cell.trial.protocol, cell.trial.way, cell.trial.shot

    for group in _grouped(cells, headline):
        by_arm = _grouped(group, lambda cell: cell.arm)
        if set.intersection(*({cell.trial for cell in own} for own in by_arm)):
            continue
        for field in (*_MAKE_UP, "without_superclasses"):
            values = [(getattr(cell.trial, field), cell.label) for cell in group]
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
