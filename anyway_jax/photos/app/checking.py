"""An honest accuracy: a random sample, judged by the verdicts from before it was labelled."""

import hashlib
from typing import Any

import numpy as np

from anyway_jax.errors import InputError
from anyway_jax.photos.app.sorting import Sorting
from anyway_jax.photos.model.log import CHECK
from anyway_jax.photos.model.training import wilson_interval


def draw_check(sorting: Sorting, size: object) -> tuple[list[int], dict[str, Any]]:
    """A sample of the photos without a label, and how each is sorted: its class, or None."""
    if type(size) is not int or size < 1:
        raise InputError("A check needs a number of photos.")
    keys = sorting.shown.photos.keys
    open_rows = list({keys[row]: int(row) for row in np.flatnonzero(sorting.open)}.values())
    if sorting.model is None or not open_rows:
        raise InputError("A check needs some labels, and some photos without one.")
    rows = np.random.default_rng().permutation(open_rows)[:size].tolist()
    return rows, {
        "verdicts": [None if sorting.unknown[r] else sorting.ids[sorting.best[r]] for r in rows],
        "classes": [sorting.ids[number] for number in sorting.numbers],
        "among": len(open_rows),
        "sorting": {"rate": sorting.rate, "pile": _digest_of_pile(sorting)},
    }


def check_result(sorting: Sorting) -> dict[str, Any] | None:
    """The latest check's figures so far, and the rows still to ask.

    A photo counts only if it was answered in the check, and so was looked at. "Unknown" is right
    for a class that was new. The interval allows for every skipped photo to be wrong, or right.
    """
    log = sorting.log
    start = max((n for n, entry in enumerate(log.live) if entry.kind == "check"), default=None)
    if start is None or not (check := log.live[start]).photos:
        return None
    later = log.live[start + 1 :]
    said = {key: e.kind for e in later if e.source == CHECK for key in e.photos}
    classes = set(map(log.now, check.value["classes"]))
    right, skipped, waiting = [], 0, []
    for key, verdict in zip(check.photos, check.value["verdicts"], strict=True):
        rows = [row for row in sorting.rows.get(log.photo(key), ()) if row not in sorting.gone]
        if said.get(key) == "label" and (truth := log.class_of(key)):
            right.append(truth == log.now(verdict) if verdict else truth not in classes)
        elif said.get(key) == "skip":
            skipped += 1
        elif rows:
            waiting.append(rows[0])
    seen, interval = len(right) + skipped, None
    if right:
        low, high = (wilson_interval((sum(right) + n) / seen, seen) for n in (0, skipped))
        interval = low[0], high[1]
    then = check.value["sorting"] or {}
    changes = {
        "the threshold has moved": then.get("rate", sorting.rate) != sorting.rate,
        "the pile has changed": then.get("pile") not in (None, _digest_of_pile(sorting)),
        "the labels have changed": not then
        or any(e.kind in ("label", "merge", "remove") and e.source != CHECK for e in later),
    }
    return {
        "id": check.id,
        "among": check.value["among"],
        "answered": len(right),
        "right": sum(right),
        "skipped": skipped,
        "interval": interval,
        "stale": [change for change, happened in changes.items() if happened],
        "rows": waiting,
    }


def _digest_of_pile(sorting: Sorting) -> str:
    return hashlib.sha256(
        b"".join(sorted(set(sorting.photos[: sorting.shown.in_pile])))
    ).hexdigest()
