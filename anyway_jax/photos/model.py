"""A fitted photo model: what the estimator and the commands both work with."""

import dataclasses
from typing import Any

import numpy as np

from anyway_jax.photos.encoder import Encoder
from anyway_jax.photos.evidence import Evidence
from anyway_jax.photos.examples import Copies, Examples, without_copies
from anyway_jax.photos.labels import number_classes
from anyway_jax.photos.settings import Settings
from anyway_jax.photos.sorter import Sorter
from anyway_jax.photos.training import train


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PhotoModel:
    """All that predicting needs, and all that learning more classes later needs.

    Attributes:
        encoder: What embeds images; None for a model of embeddings.
        settings: What the user asked for.
        examples: The embeddings that it learned from.
        classes: The labels, in the order of the sorter's class numbers.
        sorter: What scores an embedding.
        evidence: What was chosen, and how it did on held-out labels. Its rows are the examples'.
    """

    encoder: Encoder | None
    settings: Settings
    examples: Examples
    classes: np.ndarray
    sorter: Sorter
    evidence: Evidence

    def label(self, number: int) -> Any:
        """The label behind a class number, as a plain Python value."""
        return self.classes.item(number)


def fit_model(
    examples: Examples, encoder: Encoder | None, settings: Settings
) -> tuple[PhotoModel, Copies]:
    """Learns from the examples, each image once."""
    examples, copies = without_copies(examples)
    classes, numbers = number_classes(examples.labels)
    published = encoder is not None and encoder.revision is not None
    sorter, evidence = train(examples.features, numbers, settings, tells_photos_apart=published)
    model = PhotoModel(
        encoder=encoder,
        settings=settings,
        examples=examples,
        classes=classes,
        sorter=sorter,
        evidence=evidence,
    )
    return model, copies
