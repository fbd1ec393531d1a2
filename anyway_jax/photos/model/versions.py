"""Knowing a photo again when its file has changed: a rating or a keyword leaves the pixels."""

import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from anyway_jax.datasets.given_images import open_given
from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.batches import embed_images
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.model.examples import Examples
from anyway_jax.photos.model.log import Log

_ROUNDING = 1e-4  # As a share of an embedding's length. Saving a JPEG again moves it far more.
_TURNS = (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270)
_MOST_TURNED = 100  # A card that was filled again has another photo under every name.


def recognise(log: Log, held: Examples, found: Examples, encoder: Encoder | None) -> None:
    """Logs each file in `found` that is new to the log, but shows a photo that it knows.

    The same pixels give the same embedding. Only the orientation is metadata that changes them, so
    with an encoder, a file that has taken a known photo's place is also tried turned.
    """
    held = held.take([row for row, key in enumerate(held.keys) if log.photo(key) in log.answers])
    found = found.take([r for r, key in enumerate(found.keys) if log.photo(key) not in log.answers])
    if not held.keys or not found.keys:
        return
    # A search in a few directions is quick, and as good as one in all for an exact twin.
    directions = np.random.default_rng(0).normal(size=(held.features.shape[1], 8))
    nearest = KDTree(held.features @ directions).query(found.features @ directions)[1]
    is_twin = _distances(held.features[nearest], found.features) < _ROUNDING
    twins = {int(row): int(nearest[row]) for row in np.flatnonzero(is_twin)}

    if encoder:
        twins = _turned(held, found, encoder, but=twins) | twins
    if same := {found.keys[row]: held.keys[old] for row, old in twins.items()}:
        log.add("files", "same", [*same, *same.values()])


def _turned(
    held: Examples, found: Examples, encoder: Encoder, but: Collection[int]
) -> dict[int, int]:
    places = {Path(name).absolute(): row for row, name in enumerate(held.names)}
    paths = {row: Path(name).absolute() for row, name in enumerate(found.names) if row not in but}
    pairs = [(row, places[path]) for row, path in paths.items() if path in places]
    pairs.sort(key=lambda pair: _distances(held.features[pair[1]], found.features[pair[0]]))
    twins, side = {}, (encoder.tiles + 1) * max(encoder.input_shape[:2])
    for row, old in pairs[:_MOST_TURNED]:
        with contextlib.suppress(InputError):  # A correction may outlive its file.
            image = open_given(paths[row], found.names[row], side)
            turned = embed_images(encoder, [image.transpose(turn) for turn in _TURNS]).features
            if _distances(held.features[old], turned).min() < _ROUNDING:
                twins[row] = old
    return twins


def _distances(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.linalg.norm(old - new, axis=-1) / (np.linalg.norm(old, axis=-1) + 1e-30)


def joined(log: Log, held: Examples, found: Examples, encoder: Encoder | None) -> Examples:
    """Recognises the files in `found`, and gives one row for each photo of both."""
    recognise(log, held, found, encoder)
    return by_photo(log, [held, found])


def by_photo(log: Log, parts: Sequence[Examples]) -> Examples:
    """One row for each photo, from its last file among these, with the label that the log gives."""
    rows = {log.photo(key): (part, row) for part in parts for row, key in enumerate(part.keys)}
    chosen = list(rows.values())
    return Examples(
        features=np.array([part.features[row] for part, row in chosen], np.float32),
        labels=[log.label_of(photo) for photo in rows],
        keys=[part.keys[row] for part, row in chosen],
        names=[part.names[row] for part, row in chosen],
    )
