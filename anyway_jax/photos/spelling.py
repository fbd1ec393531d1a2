"""Which class a typed name means, and which names look like slips."""

import collections
import decimal
import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_NEAR, _VERY_NEAR = 0.66, 0.8
"""Shares of letters in common. The first lets two letters of three change places."""


def loosely(name: str) -> str | decimal.Decimal:
    """What stays of a name when a spreadsheet capitalises "cat" or shortens "007"."""
    words = " ".join(name.casefold().split())
    is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", words)
    return decimal.Decimal(words) if is_number else words


def meant_class(typed: str, classes: Iterable[Any]) -> Any:
    """The class of that name, or the only one that is loosely so named. Else the name itself."""
    by_name = {str(label): label for label in classes}
    alike = [label for name, label in by_name.items() if loosely(name) == loosely(typed)]
    return by_name.get(typed, alike[0] if len(alike) == 1 else typed)


def slips(labels: Sequence[Any], new: Sequence[str]) -> Iterator[str]:
    """A question for each class that may be a misspelling of another.

    Args:
        labels: Every labelled photo's label.
        new: The classes that corrections have just started.
    """
    counts = collections.Counter(map(str, labels))
    spellings = collections.defaultdict(list)
    for name in sorted(counts):
        spellings[loosely(name)].append(name)
    for names in spellings.values():
        if len(names) > 1:
            listed = " and ".join(names)
            yield f"{listed} count as separate classes. If they are one, spell it alike."

    settled = [name for name in counts if name not in new]
    several = [name for name in counts if counts[name] > 1]
    for name in counts:
        if name in new:
            earlier = [other for other in new[: new.index(name)] if other in counts]
            meant = _nearest(name, settled + earlier, _NEAR)
        else:
            meant = _nearest(name, several, _VERY_NEAR) if counts[name] == 1 else None
        if meant and loosely(meant) != loosely(name):
            yield (
                f"{name} is a class of its own. Did you mean {meant}? "
                "If so, mend the spelling and fit again."
            )


def _nearest(name: str, others: Iterable[str], cutoff: float) -> str | None:
    """Names that differ only in their digits, as "site 1" and "site 2" do, are no slips."""
    letters = re.sub(r"\d", "", name)
    folded = {other.casefold(): other for other in others if re.sub(r"\d", "", other) != letters}
    close = difflib.get_close_matches(name.casefold(), folded, 1, cutoff)
    return folded[close[0]] if close else None
