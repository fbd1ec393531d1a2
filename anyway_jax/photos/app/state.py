"""A sorting, as the page receives it."""

import dataclasses
from typing import Any

import numpy as np

from anyway_jax.photos.app.checking import check_result
from anyway_jax.photos.app.sorting import Sorting
from anyway_jax.photos.model.training import with_reject_rate

_RATES = np.arange(51) / 100
_LIKELY, _UNDO_STEPS = 4, 30


def as_json(sorting: Sorting) -> dict[str, Any]:
    """All that changes with an answer. Shares and cosines are in millionths."""
    log, model, verdicts = sorting.log, sorting.model, sorting.verdicts
    check, undoable = check_result(sorting), log.undoable()[:_UNDO_STEPS]
    steps = [
        {
            "id": entry.id,
            "do": entry.kind,
            "words": entry.words,
            "in": entry.source,
            "rows": [row for key in entry.photos[:1] for row in sorting.rows.get(key, ())[:1]]
            * (entry.kind in ("label", "skip")),
        }
        for entry in undoable
    ]
    folders = zip(sorting.groups.tolist(), sorting.unknown_groups().tolist(), strict=False)
    found = {
        "classes": [{"id": of, "name": str(log.names[of])} for of in sorting.ids],
        "label": sorting.labels.tolist(),
        "group": sorting.groups.tolist(),
        "group_numbers": {group: number for group, number in folders if number >= 0},
        "rate": sorting.rate,
        "questions": [dataclasses.asdict(question) for question in sorting.advice.questions],
        "skipped": np.flatnonzero(sorting.skipped).tolist(),
        "gone": sorted(sorting.gone),
        "check": check,
        "undo": steps,
        "model": None,
    }
    if model is None or verdicts is None:
        return found
    asked = [one.row for one in sorting.advice.questions] + (check["rows"] if check else [])
    chances = model.sorter.probabilities(sorting.shown.photos.features[asked or [0]])
    likely = sorting.numbers[np.argsort(-chances, 1)[:, :_LIKELY]].tolist()
    thresholds = [with_reject_rate(model, rate).sorter.threshold for rate in _RATES.tolist()]
    found["model"] = {
        "best": sorting.best.tolist(),
        "second": sorting.numbers[verdicts.second].tolist(),
        "confidence": _millionths(verdicts.confidence),
        "familiarity": _millionths(verdicts.familiarity),
        "threshold": 1e6 * model.sorter.threshold,
        "thresholds": [1e6 * threshold for threshold in thresholds],
        "guessed": bool(model.summary.warning),
        "second_groups": sorting.second_groups,
        "likely": dict(zip(asked, likely, strict=False)),
    }
    return found


def _millionths(values: np.ndarray) -> list[int]:
    return np.rint(1e6 * values.astype(float)).astype(int).tolist()
