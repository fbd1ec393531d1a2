"""What a model learns from: embeddings, some of them labelled."""

import collections
import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from anyway_jax.photos.embedding import Embedded
from anyway_jax.photos.images import ImageLike, name_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class Examples:
    """One row per example.

    Attributes:
        features: Its embedding.
        labels: Its label, or None.
        keys: The digest of its content; empty for an embedding that was given as such.
        names: What messages call it.
    """

    features: Float[np.ndarray, "n d"]
    labels: list[Any]
    keys: list[bytes]
    names: list[str]

    def take(self, rows: Sequence[int]) -> "Examples":
        """These rows alone."""
        return Examples(
            features=self.features[list(rows)],
            labels=[self.labels[row] for row in rows],
            keys=[self.keys[row] for row in rows],
            names=[self.names[row] for row in rows],
        )

    def answers(self) -> dict[bytes, Any]:
        """The label of each labelled image, by the digest of its content."""
        pairs = zip(self.keys, self.labels, strict=True)
        return {key: label for key, label in pairs if key and label is not None}

    def forgetting(self, keys: Collection[bytes]) -> "Examples":
        """The same rows, with these images unlabelled."""
        pairs = zip(self.keys, self.labels, strict=True)
        return dataclasses.replace(self, labels=[None if k in keys else y for k, y in pairs])


def of_images(embedded: Embedded, images: Sequence[ImageLike], labels: Sequence[Any]) -> Examples:
    """The images that could be read, with their labels."""
    return Examples(
        features=embedded.features,
        labels=[labels[row] for row in embedded.rows],
        keys=embedded.keys,
        names=[name_of(images[row], row) for row in embedded.rows],
    )


def of_embeddings(features: np.ndarray, labels: list[Any]) -> Examples:
    """A copy of embeddings from elsewhere, with their labels."""
    names = [f"in row {row}" for row in range(len(labels))]
    return Examples(features=features.copy(), labels=labels, keys=[b""] * len(labels), names=names)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Copies:
    """Labelled images with the same content.

    Attributes:
        duplicates: The names of each set that agrees on its label, and so counts once.
        conflicts: The names and labels of each set that does not, and so counts as unlabelled.
    """

    duplicates: list[list[str]]
    conflicts: list[list[tuple[str, Any]]]


def without_copies(examples: Examples) -> tuple[Examples, Copies]:
    """Each image once. A labelled copy wins over an unlabelled one."""
    rows_of = collections.defaultdict(list)
    for row, key in enumerate(examples.keys):
        rows_of[key or row].append(row)
    copies, kept, labels = Copies(duplicates=[], conflicts=[]), [], []
    for rows in rows_of.values():
        labelled = [row for row in rows if examples.labels[row] is not None]
        claimed = {examples.labels[row] for row in labelled}
        if len(claimed) > 1:
            copies.conflicts.append([(examples.names[r], examples.labels[r]) for r in labelled])
        elif len(labelled) > 1:
            copies.duplicates.append([examples.names[row] for row in labelled])
        kept.append((labelled or rows)[0])
        labels.append(claimed.pop() if len(claimed) == 1 else None)
    return dataclasses.replace(examples.take(kept), labels=labels), copies


def extended(old: Examples, new: Examples) -> Examples:
    """Both, where a new label for an image replaces its old one."""
    if not old.labels or not new.labels:
        return old if old.labels else new
    relabelled = {key for key, label in zip(new.keys, new.labels, strict=True) if label is not None}
    old = old.take([row for row, key in enumerate(old.keys) if not key or key not in relabelled])
    return Examples(
        features=np.concatenate([old.features, new.features]),
        labels=old.labels + new.labels,
        keys=old.keys + new.keys,
        names=old.names + new.names,
    )
