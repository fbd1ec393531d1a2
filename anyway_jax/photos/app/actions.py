"""What the page's user can do, and the entry that each action adds to the log."""

import unicodedata
from collections.abc import Mapping
from typing import Any

from anyway_jax.datasets.names import composed
from anyway_jax.errors import InputError
from anyway_jax.photos.answers.log import CHECK, PAGE, QUESTION, Log
from anyway_jax.photos.app.sorting import Sorting, draw_check

Action = Mapping[str, Any]

_LONGEST_NAME = 200


def apply(log: Log, action: Action, sorting: Sorting) -> None:
    """Adds the action's entry, under the action's `id` and `words`, or refuses it.

    | do | Its other fields |
    | --- | --- |
    | label | `rows`; the `class`, its `name`, both for a new one, or neither; `in` which view |
    | add, rename | `class`, `name` |
    | merge, remove | `class`, and for a merge `into` |
    | split, part | `rows`: those on show of a group, or of a second group |
    | join | `rows`: one of each group |
    | skip | `rows`, or none to ask them all again; `in` which view |
    | rate | `rate` |
    | check | `size`, or none to cancel it |
    | undo | `of` which action, by default the last |
    """
    kind, entry_id = action.get("do"), str(action.get("id") or len(log.entries))
    source = action.get("in") if action.get("in") in (QUESTION, CHECK) else PAGE

    words = str(action.get("words", kind))

    def add(kind: str, rows: list[int] | None = None, **fields: Any) -> None:
        keys = dict.fromkeys(sorting.shown.photos.keys[row] for row in rows or ())
        log.add(str(source), kind, keys, id=entry_id, words=words, **fields)

    if kind == "label" and action.get("class") is None and action.get("name") is None:
        add("label", _rows(action, sorting))
    elif kind in ("label", "add"):
        rows = _rows(action, sorting) if kind == "label" else None
        of = str(action.get("class") or entry_id)
        name = log.names[_class(log, of)] if log.has_had(of) else _name(log, action)
        if kind == "add" and log.class_named(name):
            raise InputError(f"There is a class {name} already.")
        add("label" if rows else "name", rows, of=of, value=name)
    elif kind == "rename":
        of, name = _class(log, action.get("class")), _name(log, action)
        if log.class_named(name):
            raise InputError(f"There is a class {name} already. To make them one, merge them.")
        add("name", of=of, value=name)
    elif kind == "merge":
        of, into = _class(log, action.get("class")), _class(log, action.get("into"))
        if of == into:
            raise InputError("Those classes are one already.")
        add("merge", of=of, value=into)
    elif kind == "remove":
        add("remove", of=_class(log, action.get("class")))
    elif kind in ("split", "join"):
        add(str(kind), _rows(action, sorting))
    elif kind == "part":
        add("part", sorting.half_of(_rows(action, sorting)))
    elif kind == "skip":
        add("skip", _rows(action, sorting) if "rows" in action else None)
    elif kind == "rate":
        if not isinstance(rate := action.get("rate"), int | float) or not 0 <= rate < 1:
            raise InputError("The reject rate must be a share from 0 to below 1.")
        add("rate", value=[sorting.rate, float(rate)])
    elif kind == "check":
        rows, drawn = draw_check(sorting, action["size"]) if "size" in action else (None, None)
        add("check", rows, value=drawn)
    elif kind == "undo":
        if (last := next(iter(log.undoable()), None)) is None:
            raise InputError("There is nothing to undo.")
        if action.get("of", last.id) != last.id:
            raise InputError("That is no longer the last change, so it was not undone.")
        add("undo", of=last.id)
    else:
        raise InputError(f"There is no action {kind!r}.")


def _class(log: Log, class_id: object) -> str:
    if now := log.now(str(class_id)):
        return now
    raise InputError("That class has been removed.")


def _rows(action: Action, sorting: Sorting) -> list[int]:
    rows, count = action.get("rows"), len(sorting.shown.photos.keys)
    if isinstance(rows, list) and rows and all(type(r) is int and 0 <= r < count for r in rows):
        return rows
    raise InputError("That names no photo of this pile. Reload the page.")


def _name(log: Log, action: Action) -> Any:
    typed, known = action.get("name"), {str(name): name for name in log.names.values()}
    if isinstance(typed, str) and typed in known:
        return known[typed]
    name = composed(" ".join(typed.split())) if isinstance(typed, str) else ""
    unprintable = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    if not name or unprintable or len(name) > _LONGEST_NAME:
        raise InputError(f"A class needs a name of 1 to {_LONGEST_NAME} printable characters.")
    return known.get(name, name)
