"""Brings what earlier releases stored into today's form, so that other code knows only one.

Each function takes plain data, as its file holds it. docs/formats.md lists the formats.
"""

import re
from collections.abc import Mapping
from typing import Any

Flat = dict[str, Any]

CHANGED_DEFAULTS = (
    *(f"learner.{key}" for key in ("transductive", "head_start", "centre", "threshold", "alpha")),
    *(f"learner.{key}" for key in ("variance", "unlabelled_variance", "epsilon", "components")),
    *(
        "learner.distractor_variance",
        "encoder.preprocessor",
        "encoder.image_size",
        "data.image_size",
        "features.frozen_statistics",
    ),
    *("optimizer.decay_steps", "optimizer.pretrained_rate"),
)
"""The keys whose default, in the library or in a preset, was another under configs of format 1."""

_UNSTATED: dict[tuple[str, str], Flat] = {
    ("learner.name", "laplacian_shot"): {"learner.centre": False},
    ("encoder.name", "pretrained"): {"encoder.preprocessor": False},
    ("eval.head.name", "laplacian_shot"): {"eval.head.centre": False},
    ("eval.head.name", "soft_kmeans"): {"eval.head.variance": 1.0},
    ("eval.head.name", "bande"): {
        "eval.head.alpha": 0.1,
        "eval.head.variance": 5.0,
        "eval.head.unlabelled_variance": 5.0,
        "eval.head.epsilon": 1e-3,
        "eval.head.components": "fixed",
    },
}

EARLIER, EARLIER_PAGE = "earlier", "earlier page"
"""The source of what a model file held before it had a log; the latter if the page had saved it."""

_HEADS = {"bande": "looks", "linear": "lda"}
_HEADS_IN_WORDS = _HEADS | {"BANDE": "the looks head", "the linear head": "LDA"}

_RAW = re.compile(
    r".*\.(3fr|arw|cr[23w]|dcr|dng|erf|iiq|kdc|mos|mrw|nef|nrw|orf|pef|ra[fw]|rw[2l]|sr[2fw]|x3f)",
    re.IGNORECASE | re.DOTALL,
)


def head(name: str) -> str:
    """Today's name of one of the photo sorter's heads."""
    return _HEADS.get(name, name)


def shipped_model(name: str) -> str:
    """Today's name of a shipped model."""
    return "variadic-omniglot" if name == "variadic-omniglot-2" else name


def _shipped_then(name: str) -> str:
    """Today's name of the weights that a file of an earlier release means by this name."""
    return "variadic-omniglot-small" if name == "variadic-omniglot" else name


def unstated(stored: Mapping[str, Any]) -> Flat:
    """What a config of format 1 meant by leaving out a key, where that is not today's default."""
    meant: Flat = {"features.frozen_statistics": False}
    for (key, name), values in _UNSTATED.items():
        meant |= values if stored.get(key) == name else {}
    if stored.get("encoder.name") == "pretrained" and stored.get("encoder.frozen") is False:
        stages = ["", *["pretrain."] * ("pretrain.optimizer.name" in stored)]
        meant |= {f"{stage}optimizer.pretrained_rate": None for stage in stages}
    return meant


def config(stored: Mapping[str, Any], version: int) -> Flat:
    """A run's flat config, with the values that it ran with.

    A model file holds part of its encoder's config, so a new format needs a step in `model` too.
    """
    if version > 1:
        return dict(stored)
    upgraded = unstated(stored) | dict(stored)
    if start := stored.get("train.init_from"):
        upgraded["train.init_from"] = _shipped_then(start)
    if stored.get("encoder.name") == "pretrained" and stored.get("data.image_size") is None:
        first = str(stored.get("data.name")).partition("+")[0].partition(":")[0]
        if first in ("folder", "cars", "cars_by_make", "cub", "tfds"):
            upgraded["data.image_size"] = 84
    return upgraded


def weights(metadata: Mapping[str, str]) -> dict[str, str]:
    """The metadata of a weights file. Where it does not know its images, the run's config does."""
    return {"inverted": "null", "pixels": "null", "published": "null", **metadata}


def checkpoint(notes: Mapping[str, Any], sha256: str) -> dict[str, Any]:
    """A checkpoint's notes. Format 1 has no checksum, so that of what was read stands in."""
    return {"sha256": sha256, "left_out": [], **notes}


def model(document: dict[str, Any], version: int) -> dict[str, Any]:
    """A model file's document.

    Formats 1 and 2 have no log, and `photos/answers/earlier.py` deals with what they cannot tell.
    Format 1 also lacks the held-out familiarity, so it is fitted again for another reject rate.
    """
    if version > 2:
        return document
    notes, photos = dict(document.get("notes", {})), dict(document["examples"])
    encoder, summary = document["encoder"], document["evidence"]
    # An embedding that was given as such had no key.
    photos["keys"] = [key or f"{row:016x}" for row, key in enumerate(photos["keys"])]
    log = _first_entries(photos["keys"], photos.pop("labels"), notes.pop("page", None))
    if encoder and encoder["config"] is not None:
        encoder = encoder | {
            "name": _shipped_then(encoder["name"]),
            "config": config(encoder["config"], 1),
        }
    if summary:
        summary = {"familiarity": None, "independent": 0, **summary}
        del summary["bursts"], summary["suspects"]
        summary["head"] = head(summary["head"])
        summary["reason"] = re.sub(
            "|".join(_HEADS_IN_WORDS), lambda old: _HEADS_IN_WORDS[old[0]], summary["reason"]
        )
    return {
        "encoder": encoder,
        "settings": document["settings"],
        "notes": notes,
        "sorter": document["sorter"],
        "summary": summary,
        "photos": photos,
        "log": log,
    }


def _first_entries(
    keys: list[str], labels: list[Any], page: dict[str, Any] | None
) -> list[dict[str, Any]]:
    """A log that says what a model's labels did, and what the page had kept."""
    source, page = EARLIER if page is None else EARLIER_PAGE, page or {}
    entries: list[dict[str, Any]] = []

    def add(kind: str, photos: list[str], of: str | None, value: Any) -> None:
        entry = {"id": str(len(entries)), "source": source, "kind": kind}
        entries.append(entry | {"photos": photos, "of": of, "value": value})

    photos: dict[Any, list[str]] = {}
    for key, label in zip(keys, labels, strict=True):
        photos.setdefault(label, []).append(key)
    ids: dict[str, str] = {}
    for label, own in photos.items():
        of = None if label is None else str(len(entries))
        ids |= {str(label): of} if of else {}
        add("label", own, of, label)
    for name in page.get("classes", ()):
        if name not in ids:
            ids[name] = str(len(entries))
            add("name", [], ids[name], name)
    for kind, *own in page.get("regroupings", ()):
        add("join" if kind == "merge" else kind, own, None, None)
    # The sample is kept and asked again, since nothing tells which of its photos were looked at.
    if check := page.get("check"):
        drawn = {
            "verdicts": [name and ids.get(name, "removed") for name in check["verdicts"]],
            "classes": [ids[name] for name in check["classes"] if name in ids],
            "among": check["among"],
            "sorting": None,
        }
        add("check", check["photos"], None, drawn)
    return entries


def sorted_record(document: dict[str, Any]) -> dict[str, Any]:
    """The record of sorted folders, of format 1.

    That knows a photo by its SHA-256, a sidecar by its CRC-32, and a RAW file not at all.

    It also lists identical files that the user had put there. So no entry gets a source, which
    marks a file that may change its folder, but must stay a real file. `photos/filing/earlier.py`
    tells more once the pile is at hand.
    """

    def digest(name: str, entry: dict[str, Any]) -> str:
        if entry.get("checksum") is not None:
            return f"crc32:{entry['checksum']}"
        return "" if _RAW.fullmatch(name) else entry["photo"]

    files = {
        name: {"kind": "copy", "digest": digest(name, entry), "source": ""}
        for name, entry in document["files"].items()
    }
    parts = [name.split("/") for name in files]
    folders = {"/".join(names[:end]) for names in parts for end in range(1, len(names))}
    rest = {"pending": {}, "started": False, "digests": {}}
    return {"format": 2, "files": files, "folders": sorted(folders), **rest}
