"""The photos that a model knows, what the user has said of them, and what was fitted to that."""

import collections
import contextlib
import dataclasses
from collections.abc import Collection, Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from anyway_jax.datasets.pictures import open_given
from anyway_jax.errors import InputError
from anyway_jax.photos.answers.log import Log
from anyway_jax.photos.embedding.encoder import Encoder, repeats
from anyway_jax.photos.embedding.images import NO_PHOTOS, Photos, embed_images
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.heads import SNUG, Room
from anyway_jax.photos.model.training import Doubts, PhotoModel, fit_model

_ROUNDING = 1e-4  # As a share of an embedding's length. Saving a JPEG again moves it far more.
_ROUGH = 0.03  # The same between bfloat16 products and others, where a name must agree too.
_TURNS = (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270)
_MOST_TURNED = 100  # A card that was filled again has another photo under every name.


@dataclasses.dataclass(kw_only=True, eq=False)
class Album:
    """What a model file holds. Labels are kept nowhere but in the log.

    A command changes a `copy`, which takes the original's place only once it is fitted and saved.

    Attributes:
        encoder: What embeds images; None for a model of embeddings.
        settings: What the user asked for.
        log: Every answer.
        photos: What the model learns from, with or without a label.
        notes: Whether those were cropped to "boxes", and what the page keeps between visits.
        model: The last fit. There is none while no photo has a label.
    """

    encoder: Encoder | None
    settings: SorterOptions = dataclasses.field(default_factory=SorterOptions)
    log: Log = dataclasses.field(default_factory=Log)
    photos: Photos = NO_PHOTOS
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    model: PhotoModel | None = None

    def copy(self, log: Log | None = None, **changes: Any) -> "Album":
        """One that can be changed without changing this one. The arguments replace its fields."""
        return dataclasses.replace(
            self, log=log or Log(self.log.entries), notes=dict(self.notes), **changes
        )

    def labels(self) -> list[Any]:
        """Each photo's label, or None."""
        return [self.log.label_of(key) for key in self.photos.keys]

    def add(self, found: Photos) -> None:
        """Takes in these files. One that shows a photo of the album takes that photo's row."""
        self.recognise(found)
        self.photos = self.joined(self.photos, found)

    def joined(self, *parts: Photos) -> Photos:
        """One row for each photo in these, from the last of its files."""
        every = Photos(
            features=np.concatenate([p.features for p in parts if p.keys] or [NO_PHOTOS.features]),
            keys=[key for part in parts for key in part.keys],
            names=[name for part in parts for name in part.names],
        )
        rows = {self.log.photo(key): row for row, key in enumerate(every.keys)}
        return every.take(list(rows.values()))

    def recognise(self, found: Photos, *, turned: bool = True) -> None:
        """Logs each file that is new to the log, but shows a photo that it has an answer for.

        A rating or a keyword leaves the pixels, and the same pixels give the same embedding, which
        is all that the album keeps of a photo. Only the orientation is metadata that changes them.
        So with `turned`, a file that has taken a known photo's place is also tried turned.
        """
        log, held = self.log, self.photos
        held = held.take([row for row, key in enumerate(held.keys) if log.has_answer(key)])
        found = found.take([row for row, key in enumerate(found.keys) if not log.has_answer(key)])
        if self.encoder is None or not held.keys or not found.keys:
            return
        twins = _twins(held.features, found.features)
        if not repeats(self.encoder):
            twins = _namesakes(held, found) | twins
        if turned:
            twins = _turned(held, found, self.encoder, but=twins) | twins
        if same := {found.keys[row]: held.keys[old] for row, old in twins.items()}:
            log.add("files", "same", [*same, *same.values()])

    def fit(self, room: Room = SNUG) -> tuple[PhotoModel, Doubts]:
        """Fits the model to the photos and their labels. The doubts name rows of `photos`."""
        published = self.encoder is not None and self.encoder.revision is not None
        self.model, doubts = fit_model(
            self.photos.features,
            self.labels(),
            self.settings,
            tells_photos_apart=published,
            room=room,
        )
        return self.model, doubts

    def set_rate(self, rate: float) -> None:
        """Moves the threshold for unknown photos, which takes a fit only if its basis is lost."""
        self.settings = dataclasses.replace(self.settings, reject_rate=rate)
        if self.model and self.model.summary.familiarity is None:
            self.fit()
        elif self.model:
            self.model = self.model.at_rate(rate)


@dataclasses.dataclass(frozen=True)
class Copies:
    """Labelled files with the same content.

    Attributes:
        duplicates: The names of each set that agrees on its label, and so counts once.
        conflicts: The names and labels of each set that does not, and so gives no label.
    """

    duplicates: list[list[str]] = dataclasses.field(default_factory=list)
    conflicts: list[list[tuple[str, Any]]] = dataclasses.field(default_factory=list)

    def agreed(self, files: Iterable[tuple[bytes, str, Any]]) -> dict[bytes, Any]:
        """The label of each key on which its files agree. Their copies are noted here.

        Args:
            files: The key, name and label of each. One without a label has no say.
        """
        claims = collections.defaultdict(list)
        for key, name, label in files:
            if label is not None:
                claims[key].append((name, label))
        labels = {}
        for key, same in claims.items():
            if len({label for _, label in same}) > 1:
                self.conflicts.append(same)
                continue
            labels[key] = same[0][1]
            if len(same) > 1:
                self.duplicates.append([name for name, _ in same])
        return labels


def _twins(old: np.ndarray, new: np.ndarray) -> dict[int, int]:
    """For each new row that is an old one but for rounding, that row."""
    # A search in a few directions is quick, and as good as one in all for an exact twin.
    directions = np.random.default_rng(0).standard_normal((old.shape[1], 8), np.float32)
    reach = _ROUNDING * (np.linalg.norm(old, axis=1).max() + 1e-12) * np.linalg.norm(directions)
    gaps, nearest = KDTree(old @ directions).query(new @ directions, distance_upper_bound=reach)
    rows = np.flatnonzero(np.isfinite(gaps))
    rows = rows[_distances(old[nearest[rows]], new[rows]) < _ROUNDING]
    return dict(zip(rows.tolist(), nearest[rows].tolist(), strict=True))


def _namesakes(held: Photos, found: Photos) -> dict[int, int]:
    """For each found row, a held one of its file name that is the same but for rough rounding."""
    by_name = collections.defaultdict(list)
    for row, name in enumerate(held.names):
        by_name[PureWindowsPath(name).name].append(row)
    twins = {}
    for row, name in enumerate(found.names):
        rows = by_name[PureWindowsPath(name).name]
        if rows and (gaps := _distances(held.features[rows], found.features[row])).min() < _ROUGH:
            twins[row] = rows[gaps.argmin()]
    return twins


def _turned(held: Photos, found: Photos, encoder: Encoder, but: Collection[int]) -> dict[int, int]:
    places = {Path(name).absolute(): row for row, name in enumerate(held.names)}
    paths = {row: Path(name).absolute() for row, name in enumerate(found.names) if row not in but}
    pairs = [(row, places[path]) for row, path in paths.items() if path in places]
    pairs.sort(key=lambda pair: _distances(held.features[pair[1]], found.features[pair[0]]))
    twins, side = {}, (encoder.tiles + 1) * max(encoder.input_shape[:2])
    limit = _ROUNDING if repeats(encoder) else _ROUGH
    for row, old in pairs[:_MOST_TURNED]:
        with contextlib.suppress(InputError):  # A correction may outlive its file.
            image = open_given(paths[row], found.names[row], side)
            turned = embed_images(encoder, [image.transpose(turn) for turn in _TURNS]).features
            if _distances(held.features[old], turned).min() < limit:
                twins[row] = old
    return twins


def _distances(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.linalg.norm(old - new, axis=-1) / (np.linalg.norm(old, axis=-1) + 1e-30)
