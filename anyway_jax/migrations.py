"""Brings what earlier releases stored into today's form, so that other code knows only one.

Each function takes plain data, as its file holds it. docs/formats.md lists the formats.
"""

from collections.abc import Mapping
from typing import Any

Flat = dict[str, Any]

CHANGED_DEFAULTS = (
    *(f"learner.{key}" for key in ("transductive", "head_start", "centre", "threshold", "alpha")),
    *(f"learner.{key}" for key in ("variance", "unlabelled_variance", "epsilon", "components")),
    *(
        "learner.distractor_variance",
        "encoder.preprocessor",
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

_RAW = [
    "3fr",
    "arw",
    "cr2",
    "cr3",
    "crw",
    "dcr",
    "dng",
    "erf",
    "iiq",
    "kdc",
    "mos",
    "mrw",
    "nef",
    "nrw",
    "orf",
    "pef",
    "raf",
    "raw",
    "rw2",
    "rwl",
    "sr2",
    "srf",
    "srw",
    "x3f",
]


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
    """A run's flat config, with the values that it ran with."""
    if version > 1:
        return dict(stored)
    upgraded = unstated(stored) | dict(stored)
    if stored.get("encoder.name") == "pretrained" and stored.get("data.image_size") is None:
        first = str(stored.get("data.name")).partition("+")[0].partition(":")[0]
        if first in ("folder", "cars", "cars_by_make", "cub", "tfds"):
            upgraded["data.image_size"] = 84
    return upgraded


def weights(metadata: Mapping[str, str]) -> dict[str, str]:
    """The metadata of a weights file. Where it does not know its images, the run's config does."""
    return {"inverted": "null", "pixels": "null", **metadata}


def checkpoint(notes: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's notes. Format 1 has no checksum, and has its arrays in the run's own types."""
    return {"layout": {}, "sha256": None, **notes}


def model(document: dict[str, Any]) -> dict[str, Any]:
    """A model file's document of format 1 or 2.

    The labels and what the page kept become the log's first entries.
    """
    notes, examples = dict(document.get("notes", {})), document["examples"]
    source = "earlier page" if "page" in notes else "earlier"
    page = notes.pop("page", {})
    entries: list[dict[str, Any]] = []

    def add(kind: str, photos: list[str], of: str | None, value: Any) -> None:
        entry = {"id": str(len(entries)), "source": source, "kind": kind}
        entries.append(entry | {"photos": photos, "of": of, "value": value})

    photos: dict[Any, list[str]] = {}
    for key, label in zip(examples["keys"], examples["labels"], strict=True):
        if key:
            photos.setdefault(label, []).append(key)
    ids: dict[str, str] = {}
    for label, keys in photos.items():
        of = None if label is None else str(len(entries))
        ids |= {str(label): of} if of else {}
        add("label", keys, of, label)
    for name in page.get("classes", ()):
        if name not in ids:
            ids[name] = str(len(entries))
            add("name", [], ids[name], name)
    for kind, *keys in page.get("regroupings", ()):
        add("join" if kind == "merge" else kind, keys, None, None)
    # The sample is kept and asked again, since nothing tells which of its photos were looked at.
    if check := page.get("check"):
        drawn = {
            "verdicts": [name and ids.get(name, "removed") for name in check["verdicts"]],
            "classes": [ids[name] for name in check["classes"] if name in ids],
            "among": check["among"],
            "sorting": None,
        }
        add("check", check["photos"], None, drawn)
    return document | {"notes": notes, "log": entries}


def sorted_record(document: dict[str, Any]) -> dict[str, Any]:
    """The record of sorted folders, of format 1.

    That knows a photo by its SHA-256, a sidecar by its CRC-32, and a RAW file not at all.

    It also lists identical files that the user had put there. So no entry gets a source, which
    marks a file that may change its folder, but must stay a real file.
    """

    def digest(name: str, entry: dict[str, Any]) -> str:
        if entry.get("checksum") is not None:
            return f"crc32:{entry['checksum']}"
        return "" if name.rpartition(".")[2].lower() in _RAW else entry["photo"]

    files = {
        name: {"kind": "copy", "digest": digest(name, entry), "source": ""}
        for name, entry in document["files"].items()
    }
    parts = [name.split("/") for name in files]
    folders = {"/".join(names[:end]) for names in parts for end in range(1, len(names))}
    rest = {"pending": {}, "started": False, "digests": {}}
    return {"format": 2, "files": files, "folders": sorted(folders), **rest}
