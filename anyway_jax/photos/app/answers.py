"""All that a person has told the page, and how each action changes it."""

import dataclasses
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from anyway_jax.datasets.names import composed
from anyway_jax.errors import InputError

Action = Mapping[str, Any]

_LONGEST_NAME = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answers:
    """It is never changed in place, so an earlier one serves to undo.

    Attributes:
        labels: The label of each labelled photo, by the digest of its content.
        reject_rate: The share of known photos that may be called unknown.
        classes: The classes that were added by hand, and so stay even without a photo.
        regroupings: ["split", photo] or ["merge", photo, photo, ...], each photo as a hex digest.
        check: The random sample of the latest check, with the model's verdicts when it was drawn.
    """

    labels: Mapping[bytes, Any]
    reject_rate: float
    classes: Sequence[str] = ()
    regroupings: Sequence[Sequence[str]] = ()
    check: Mapping[str, Any] | None = None

    def by_name(self) -> dict[str, Any]:
        """Each class's label. One from Python may be a number."""
        used = {str(label): label for label in set(self.labels.values())}
        return {name: name for name in self.classes} | used

    def notes(self) -> dict[str, Any]:
        """What the model file keeps beside the labels and the rate."""
        return {name: getattr(self, name) for name in ("classes", "regroupings", "check")}


def changed(answers: Answers, action: Action, keys: Sequence[bytes]) -> tuple[Answers, str]:
    """The answers after an action on the rows of these photos, and the action in words."""
    kind, replace = action.get("do"), dataclasses.replace
    if kind == "label":
        chosen = _keys(action, keys)
        photos = f"{len(chosen):,} photo{'s' * (len(chosen) > 1)}"
        if action.get("name") is None:
            gone = set(chosen)
            kept = {key: label for key, label in answers.labels.items() if key not in gone}
            return replace(answers, labels=kept), f"take back the label of {photos}"
        name = _name(answers, action, "name")
        new = dict.fromkeys(chosen, answers.by_name().get(name, name))
        return replace(answers, labels={**answers.labels, **new}), f"label {photos} as {name}"
    if kind == "add":
        name = _name(answers, action, "name")
        classes = list(dict.fromkeys([*answers.classes, name]))
        return replace(answers, classes=classes), f"add the class {name}"
    if kind in ("rename", "remove"):
        if (name := str(action.get("name"))) not in answers.by_name():
            raise InputError(f"There is no class {name} any more.")
        to = _name(answers, action, "to") if kind == "rename" else None
        verb = "merge" if to in answers.by_name() else kind
        words = f"{verb} {name}" + (f" {'into' if verb == 'merge' else 'to'} {to}" if to else "")
        return _renamed(answers, name, to), words
    if kind == "rate":
        rate = action.get("rate")
        if not isinstance(rate, int | float) or not 0 <= rate < 1:
            raise InputError("The reject rate must be a share from 0 to below 1.")
        return replace(answers, reject_rate=float(rate)), "move the unknown threshold"
    if kind in ("split", "merge"):
        regrouping = [str(kind), *(key.hex() for key in _keys(action, keys))]
        words = "split a group" if kind == "split" else "merge groups"
        return replace(answers, regroupings=[*answers.regroupings, regrouping]), words
    raise InputError(f"There is no action {kind!r}.")


def undone(now: Answers, before: Answers, after: Answers) -> Answers:
    """Takes back the step from `before` to `after`, but not what something else has done since."""
    labels = dict(now.labels)
    for key in {*before.labels, *after.labels}:
        if before.labels.get(key) != after.labels.get(key) == now.labels.get(key):
            labels.pop(key, None)
            labels |= {key: before.labels[key]} if key in before.labels else {}
    rest = {k: v for k, v in vars(before).items() if v != getattr(after, k) and k != "labels"}
    return dataclasses.replace(now, labels=labels, **rest)


def _renamed(answers: Answers, name: str, to: str | None) -> Answers:
    """Without a new name, the class's photos become unlabelled."""
    target = answers.by_name().get(to, to) if to else None
    labels = {key: target if str(y) == name else y for key, y in answers.labels.items()}

    def names(listed: Sequence[str | None]) -> list[Any]:
        return [to if one == name else one for one in listed]

    check = answers.check if to else None
    return dataclasses.replace(
        answers,
        labels={key: label for key, label in labels.items() if label is not None},
        classes=list(dict.fromkeys(filter(None, names(answers.classes)))),
        check=check and {**check, **{k: names(check[k]) for k in ("verdicts", "classes")}},
    )


def _keys(action: Action, keys: Sequence[bytes]) -> list[bytes]:
    rows = action.get("rows")
    sound = isinstance(rows, list) and all(type(r) is int and 0 <= r < len(keys) for r in rows)
    if not sound or not rows:
        raise InputError("That names no photo of this pile. Reload the page.")
    return list(dict.fromkeys(keys[row] for row in rows))


def _name(answers: Answers, action: Action, field: str) -> str:
    typed = action.get(field)
    if isinstance(typed, str) and typed in answers.by_name():
        return typed
    name = composed(" ".join(typed.split())) if isinstance(typed, str) else ""
    unprintable = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    if not name or unprintable or len(name) > _LONGEST_NAME:
        raise InputError(f"A class needs a name of 1 to {_LONGEST_NAME} printable characters.")
    return name
