"""What a sorting will do, as the user is shown it."""

import collections
import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from anyway_jax.photos.outputs import digests
from anyway_jax.photos.outputs.steps import Step

_ACTIONS = {
    "copy": ("To copy", "copied"),
    "link": ("To link", "linked"),
    "move": ("To move", "moved"),
    "update": ("To update", "updated"),
    "remove": ("To remove", "removed"),
    "set aside": ("To set aside", "set aside"),
    "write": ("Keywords to write", "written"),
}


@dataclasses.dataclass(kw_only=True)
class Part:
    """The steps in one place.

    Attributes:
        title: The place, such as "Files in sorted".
        action: The usual one there, which is counted even if no step has it.
        steps: In order.
        right: The files that need no step.
    """

    title: str
    action: str
    steps: list[Step] = dataclasses.field(default_factory=list)
    right: int = 0

    def summary(self, done: Sequence[Step] | None = None) -> str:
        """Of the steps ahead, or of those that were done."""
        counts = collections.Counter(step.action for step in (self.steps if done is None else done))
        words = {
            action: f"{counts[action]:,} {f'to {action}' if done is None else past}"
            for action, (_, past) in _ACTIONS.items()
            if counts[action] or action == self.action
        }
        first = [words.pop(self.action), f"{self.right:,} already right"]
        return f"{self.title}: {', '.join([*first, *words.values()])}."


@dataclasses.dataclass(kw_only=True)
class Plan:
    """Every file of the pile is in a step, is already right, or has a line that says why not.

    Attributes:
        documents: The table and the contact sheet.
        sidecars: What is written beside the photos.
        files: What happens in the sorted folders.
        folders: How many of the pile's photos each of those gets.
        staying: Files there that are not as the sorting would have them, and why.
        skipped: Files of the pile that are no photos, or could not be read as such.
        left_out: Its other files that go nowhere, and why.
        problems: Files that cannot be read or written.
    """

    documents: list[Path] = dataclasses.field(default_factory=list)
    sidecars: Part | None = None
    files: Part | None = None
    folders: dict[str, int] = dataclasses.field(default_factory=dict)
    staying: list[str] = dataclasses.field(default_factory=list)
    skipped: list[str] = dataclasses.field(default_factory=list)
    left_out: list[str] = dataclasses.field(default_factory=list)
    problems: list[str] = dataclasses.field(default_factory=list)

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.sidecars, self.files) if part]

    def as_json(self) -> dict[str, Any]:
        """For the page. Two plans have the same `id` if they show the same."""
        titles = {action: title for action, (title, _) in _ACTIONS.items()}
        shown = {
            "summary": [f"To write: {path}." for path in self.documents]
            + [part.summary() for part in self.parts],
            "folders": self.folders,
            "sections": self._sections(titles, self.skipped, "Cannot be written"),
        }
        return {"id": digests.of_bytes(json.dumps(shown).encode()), **shown}

    def lines(self) -> list[str]:
        """For a terminal."""
        shown = self.as_json()
        return [*_listing(shown["sections"]), *shown["summary"], "Nothing was written."]

    def notes(self) -> list[str]:
        """What is still worth reading once the plan is carried out."""
        return list(_listing(self._sections({"set aside": "Set aside"}, [], "Not written")))

    def _sections(
        self, titles: dict[str, str], skipped: list[str], failed: str
    ) -> list[dict[str, Any]]:
        steps = [step for part in self.parts for step in part.steps]
        sections = {t: [s.line for s in steps if s.action == one] for one, t in titles.items()}
        sections |= {"Staying": self.staying, "Left out": skipped + self.left_out}
        sections |= {failed: self.problems}
        return [{"title": title, "lines": lines} for title, lines in sections.items() if lines]


def _listing(sections: list[dict[str, Any]]) -> Iterator[str]:
    for section in sections:
        yield f"{section['title']} ({len(section['lines']):,}):"
        yield from (*(f"  {line}" for line in section["lines"]), "")
