"""What a tree of labelled images turns out to hold."""

import dataclasses

from anyway_jax.datasets.selection import Group
from anyway_jax.datasets.tree import Member
from anyway_jax.datasets.walking import Folder


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """The classes in a tree, and what is in none.

    Attributes:
        parts: The classes of each split. A tree without splits has "train" alone.
        places: Where each split was found, if the tree has splits.
        reading: How the tree was read, as a phrase that follows "Read <tree>".
        start: How many folders lie above the classes of train.
        strays: The images that belong to no class.
        superclasses: Each class's, where a table's column gives them.
        empty: The class folders that hold no images.
        missing: The images that a list names, but the tree lacks.
        notes: What else the user should hear.
    """

    parts: dict[str, list[Group[Member]]]
    places: dict[str, list[Folder]]
    reading: str
    start: int
    strays: list[Member]
    superclasses: dict[str, str] = dataclasses.field(default_factory=dict)
    empty: list[Folder] = dataclasses.field(default_factory=list)
    missing: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
