"""Every answer in the order in which it was given, and the labels that they add up to."""

import dataclasses
from collections.abc import Iterable
from typing import Any

PAGE, QUESTION, CHECK = ON_PAGE = "page", "question", "check"
"""The sources whose entries can be undone. A folder or a table is named by its absolute path."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """One thing that was said.

    | kind | photos | of | value |
    | --- | --- | --- | --- |
    | label | Those that get it | The class, or None to take labels back | Its name, if it is new |
    | name | | The class, which may be new | Its name |
    | merge | | The class that ends | The class that gets its photos |
    | remove | | The class | |
    | drop | | The class, which is removed only if it has no photo | |
    | same | New files, then the photo of each | | |
    | read | Those whose text has changed | | The source's `edition`, and their `texts` |
    | undo | | The id of an entry | |

    Any other kind changes no label, and is for its source to interpret. `words` are what the user
    was told of it.
    """

    id: str
    source: str
    kind: str
    photos: tuple[bytes, ...] = ()
    of: str | None = None
    value: Any = None
    words: str = ""


class Log:
    """A photo is known by the digest of its first file, and a class by an id that outlasts a name.

    Attributes:
        entries: All of them. They are only ever added to.
        live: Those that have not been undone.
        names: Each class's name. One from Python may be a number.
        answers: For each photo, the entry that last gave it a label or took that back.
        texts: For each source and edition, the label that it had for each photo when last read.
    """

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = list(entries)
        self._add_up()

    def add(self, source: str, kind: str, photos: Iterable[bytes] = (), **fields: Any) -> Entry:
        """Appends an entry about the photos in these files. `fields` are the rest of `Entry`."""
        fields = {"id": str(len(self.entries))} | fields
        entry = Entry(source=source, kind=kind, photos=tuple(map(self.photo, photos)), **fields)
        self.entries.append(entry)
        if kind == "undo":
            self._add_up()
        else:
            self._apply(entry)
        return entry

    def add_labels(self, source: str, labels: dict[bytes, Any]) -> None:
        """Gives photos the classes of these names, which are made if need be. None unlabels."""
        photos: dict[Any, list[bytes]] = {}
        for key, name in labels.items():
            photos.setdefault(name, []).append(key)
        for name, keys in photos.items():
            of = None if name is None else self.class_named(name) or str(len(self.entries))
            self.add(source, "label", keys, of=of, value=name)

    def photo(self, key: bytes) -> bytes:
        """The photo in the file with this digest."""
        return self._photos.get(key, key)

    def has_answer(self, key: bytes) -> bool:
        """Whether the photo in this file was given a label, even one that was taken back."""
        return self.photo(key) in self.answers

    def class_of(self, key: bytes) -> str | None:
        """The class of the photo in this file, if it has a label."""
        answer = self.answers.get(self.photo(key))
        return self.now(answer.of) if answer else None

    def label_of(self, key: bytes) -> Any:
        """That class's name, or None."""
        return self.names.get(self.class_of(key) or "")

    def labels(self) -> dict[bytes, Any]:
        """The label of each photo that has one."""
        return {photo: y for photo in self.answers if (y := self.label_of(photo)) is not None}

    def now(self, class_id: str | None) -> str | None:
        """The class, or the one that it was merged into. None if that has been removed."""
        while class_id in self._successors:
            class_id = self._successors[class_id]
        return class_id if class_id in self.names else None

    def has_had(self, class_id: str) -> bool:
        """Whether there is such a class, or was."""
        return class_id in self.names or class_id in self._successors

    def class_named(self, name: Any) -> str | None:
        """The class that has this name."""
        return self._ids.get(name)

    def former_names(self, since: int) -> dict[Any, Any]:
        """Today's name for each that a rename or a merge has ended after so many entries."""
        ended = filter(None, (self._ended.get(entry.id) for entry in self.entries[since:]))
        return {name: self.names[now] for name, of in ended if (now := self.now(of))}

    def undoable(self) -> list[Entry]:
        """What undo would take back, the last first."""
        return [entry for entry in reversed(self.live) if entry.source in ON_PAGE]

    def _add_up(self) -> None:
        self.live: list[Entry] = []
        self.names: dict[str, Any] = {}
        self.answers: dict[bytes, Entry] = {}
        self.texts: dict[tuple[str, str], dict[bytes, str]] = {}
        self._ids: dict[Any, str] = {}
        self._ended: dict[str, tuple[Any, str]] = {}  # By entry, the name and its class.
        self._successors: dict[str | None, str | None] = {}
        self._photos: dict[bytes, bytes] = {}
        undone = {entry.of for entry in self.entries if entry.kind == "undo"}
        for entry in self.entries:
            if entry.kind != "undo" and entry.id not in undone:
                self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        self.live.append(entry)
        kind, of = entry.kind, entry.of
        if kind == "drop" and self.now(of) not in map(self.class_of, self.answers):
            kind = "remove"
        if kind in ("label", "name") and of and not self.has_had(of):
            self._name(of, entry.value)
        elif kind in ("name", "merge", "remove") and (of := self.now(of)):
            name = self.names.pop(of)
            del self._ids[name]
            self._ended[entry.id] = name, of
            if kind == "name":
                self._name(of, entry.value)
            else:
                self._successors[of] = entry.value
        if kind == "label":
            self.answers |= dict.fromkeys(entry.photos, entry)
        elif kind == "same":
            half = len(entry.photos) // 2
            self._photos.update(zip(entry.photos[:half], entry.photos[half:], strict=True))
        elif kind == "read":
            place = entry.source, entry.value["edition"]
            texts = self.texts.get(place, {}) | dict(
                zip(entry.photos, entry.value["texts"], strict=True)
            )
            self.texts[place] = {photo: text for photo, text in texts.items() if text is not None}

    def _name(self, class_id: str, name: Any) -> None:
        """Two tabs may each make a class of one name, or an undo bring one back. Those are one."""
        if name in self._ids:
            self._successors[class_id] = self._ids[name]
        else:
            self.names[class_id], self._ids[name] = name, class_id
