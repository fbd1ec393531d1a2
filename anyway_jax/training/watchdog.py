"""Telling the user early that a run does not learn."""

import collections
import statistics
from collections.abc import Iterable, Mapping

from anyway_jax.progress import notice

# A sound inner loop may overshoot until the outer loop has scaled the first weights to its rate.
_FIRST_VERDICT, _JUDGED_UPDATES = 100, 25
# A 5-way run that has stalled for good validates at up to 22%, and a slow starter at 23% or more.
_CHANCE_MARGIN = 1.15


class Watchdog:
    """Warns of an inner loop that overshoots, and of validation that stays at chance.

    A warning comes again each time that the run has doubled in length, for as long as it holds.

    Args:
        chance: What guessing scores, for each of validation's accuracies.
    """

    def __init__(self, chance: Mapping[str, float]) -> None:
        self._chance = {name: level for name, level in chance.items() if level < 1}
        self._losses: collections.deque[tuple[float, float]] = collections.deque(
            maxlen=_JUDGED_UPDATES
        )
        self._due = {"inner loop": _FIRST_VERDICT, "chance": _FIRST_VERDICT}
        self._looks_at_chance = 0
        self.undecided = bool(self._chance)
        """Whether validation has neither beaten chance yet, nor been warned of."""

    def see_updates(self, step: int, rows: Iterable[Mapping[str, float]]) -> None:
        """Takes the metrics of each update up to `step`."""
        self._losses += (
            (row["support_loss_before"], row["support_loss_after"])
            for row in rows
            if "support_loss_before" in row and "support_loss_after" in row
        )
        if len(self._losses) < _JUDGED_UPDATES:
            return
        before, after = map(statistics.median, zip(*self._losses, strict=True))
        if after > 1.01 * before and self._is_due("inner loop", step):
            notice(
                f"Warning: at update {step}, the inner loop raises the support loss from "
                f"{before:.3g} to {after:.3g}. Its steps overshoot, which can stall a run for "
                "thousands of updates, or for good. Lower learner.inner_rate, in another --workdir."
            )

    def see_validation(self, step: int, accuracies: Mapping[str, float]) -> None:
        """Takes one validation's accuracies."""
        stalled = all(accuracies[k] < _CHANCE_MARGIN * level for k, level in self._chance.items())
        if not (stalled and self._chance):
            self._looks_at_chance, self.undecided = 0, False
            return
        self._looks_at_chance += 1
        if self._looks_at_chance > 1 and self._is_due("chance", step):
            self.undecided = False
            name, level = next(iter(self._chance.items()))
            keys = "learner.inner_rate or " * bool(self._losses) + "optimizer.learning_rate"
            notice(
                f"Warning: at update {step}, validation is still at chance: {name} is "
                f"{accuracies[name]:.1%}, and guessing gets {level:.1%}. Check the data's labels, "
                f"or lower {keys}, in another --workdir."
            )

    def _is_due(self, warning: str, step: int) -> bool:
        due = step >= self._due[warning]
        if due:
            self._due[warning] = 2 * step
        return due
