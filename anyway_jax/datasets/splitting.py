"""Splits: their names, and seeded ones that depend on nothing but names and the seed."""

import hashlib
import re
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from anyway_jax.errors import InputError

Item = TypeVar("Item")

SPLITS = ("train", "val", "test")
_SPELLINGS = {
    **{split: split for split in SPLITS},
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}
# These are also ordinary words, so a folder of such a name needs a partner to count as a split.
_OTHER_WORDS = {
    **dict.fromkeys(("base", "background"), "train"),
    **dict.fromkeys(("dev", "validate"), "val"),
    **dict.fromkeys(("novel", "eval", "evaluation", "holdout"), "test"),
}
_FILLER = r"(?:data|set|images?|imgs?|photos|split|meta|folder|dir|files|list|labels?|classes)"
_SPLIT_WORD = re.compile(rf"{_FILLER}*({'|'.join(_SPELLINGS | _OTHER_WORDS)}){_FILLER}*")
_USUAL_WAY = 5


def split_named(name: str) -> str | None:
    """The split that a folder or file of this name stands for, if any."""
    return _SPELLINGS.get(name.lower())


def split_in(name: str) -> tuple[str, str] | None:
    """The split that a name mentions, and what else it says, apart from words like "set".

    "training_set" gives ("train", ""), and "seg_test" gives ("test", "seg").
    """
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[^\W_]+", name)]
    found = [match for word in words if (match := _SPLIT_WORD.fullmatch(word))]
    if len(found) != 1:
        return None
    rest = [word for word in words if word != found[0][0] and not re.fullmatch(f"{_FILLER}+", word)]
    return (_SPELLINGS | _OTHER_WORDS)[found[0][1]], " ".join(rest)


def splits_among(names: Collection[str]) -> dict[str, str]:
    """Those of a benchmark's folder names that are splits. A loose name needs a partner."""
    loose = {name: found[0] for name in names if (found := split_in(name))}
    return {n: s for n, s in loose.items() if split_named(n) or len(set(loose.values())) > 1}


def share_of_classes(
    names: Collection[str], split: str, *, held_out: Sequence[str], seed: int
) -> list[str]:
    """The classes of `split`, when each of the `held_out` splits takes a fifth from train.

    Where there are enough, each takes at least five, so that 5-way episodes can be drawn.
    """
    parts = len(held_out) + 1
    if len(names) < parts:
        raise InputError(
            f"A split by class needs at least {parts} classes, but there are only {len(names)}: "
            f"{', '.join(sorted(names))}. Add classes, or set data.split_by=image."
        )
    size = max(round(len(names) / 5), min(_USUAL_WAY, len(names) // parts))
    return _share(list(names), str, split, held_out, size, seed)


def share_of_images(
    items: Sequence[Item],
    key: Callable[[Item], str],
    split: str,
    *,
    held_out: Sequence[str],
    seed: int,
) -> list[Item]:
    """One class's images in `split`, when each of the `held_out` splits takes a tenth."""
    size = max(round(len(items) / 10), 1) if len(items) > len(held_out) else 0
    return _share(items, key, split, held_out, size, seed)


def _share(
    items: Sequence[Item],
    key: Callable[[Item], str],
    split: str,
    held_out: Sequence[str],
    size: int,
    seed: int,
) -> list[Item]:
    """Shuffles by a hash, which unlike NumPy's generators is the same in every release."""

    def rank(index: int) -> bytes:
        return hashlib.sha256(f"{seed}/{key(items[index])}".encode(errors="replace")).digest()

    order = sorted(range(len(items)), key=rank)
    if split == "train":
        chosen = order[size * len(held_out) :]
    else:
        start = size * held_out.index(split)
        chosen = order[start : start + size]
    return [items[index] for index in sorted(chosen)]
