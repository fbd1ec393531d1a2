"""The one run that all of a report's differences are taken from."""

import collections
from collections.abc import Sequence
from pathlib import Path

from anyway_jax.errors import InputError, unknown_name
from anyway_jax.reporting.comparison import Cell
from anyway_jax.reporting.names import one_line
from anyway_jax.reporting.runs import Arm


def choose_reference(arms: Sequence[Arm], cells: Sequence[Cell], name: str | None) -> str | None:
    """The reference's label. `name` is a label or a run's folder; by default, the first tested run.

    None if no run has been tested.
    """
    if name is None:
        return next(filter(None, (_label(arm, cells) for arm in arms)), None)
    labels = {cell.label for cell in cells}
    if one_line(name) in labels:
        return one_line(name)
    place = Path(name).expanduser().resolve()
    named = [
        arm
        for arm in arms
        if name == arm.label or any(run.folder.is_relative_to(place) for run in arm.runs)
    ]
    if not named:
        raise unknown_name("reference", name, labels or [arm.label for arm in arms])
    if len(named) > 1:
        listed = ", ".join(arm.label for arm in named)
        raise InputError(f"The reference {name} holds several runs. Name one of: {listed}.")
    if not (label := _label(named[0], cells)):
        raise InputError(f"The reference {name} has no test results yet. Name another run.")
    return label


def _label(arm: Arm, cells: Sequence[Cell]) -> str | None:
    """The arm under its own test settings, if it was tested so."""
    labels = [cell.label for cell in cells if cell.arm is arm]
    return arm.label if arm.label in labels else next(iter(labels), None)


def uncompared(cells: Sequence[Cell], reference: str | None) -> list[str]:
    """A warning, if runs share a test that the reference has not had."""
    labels = collections.defaultdict(list)
    for cell in cells:
        labels[cell.trial].append(cell.label)
    missed = [trial for trial, had in labels.items() if len(had) > 1 and reference not in had]
    if not missed:
        return []
    more = f" and {len(missed) - 1} more" if len(missed) > 1 else ""
    return [
        f"No differences are shown for {missed[0]}{more}, because the reference, {reference}, was "
        f"not tested there. Name another with --reference, such as {labels[missed[0]][0]}."
    ]
