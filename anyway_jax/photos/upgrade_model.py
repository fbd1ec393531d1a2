"""A model file's document, from format 1 or 2 to format 3, which adds the log of answers."""

from typing import Any


def model_with_log(document: dict[str, Any]) -> dict[str, Any]:
    """The labels and what the page kept become the log's first entries."""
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
