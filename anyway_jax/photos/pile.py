"""A pile of photos, embedded, and what a model makes of it."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anyway_jax.errors import InputError
from anyway_jax.photos.answers.album import Album
from anyway_jax.photos.answers.folders import Found
from anyway_jax.photos.answers.log import Log
from anyway_jax.photos.embedding.boxes import Box, Boxes
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.embedding.images import Embedded, Photos, embed_images, keys_of
from anyway_jax.photos.filing.companions import Companions
from anyway_jax.photos.model.questions import SUGGESTIONS, Advice
from anyway_jax.photos.model.scorer import Numbers, Verdicts
from anyway_jax.photos.model.training import PhotoModel
from anyway_jax.photos.table import SortedPhoto

_EXAMPLES, _TRIED = 6, 24


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Pile(Photos):
    """The photos that could be read. Their names are absolute.

    Attributes:
        paths: As the user gave them.
        places: Their positions among the images that were found.
        boxes: What each was cropped to.
        skipped: A line for every other file that was found, except the photos' companions.
        waiting: How many more images are still to be embedded.
    """

    paths: list[Path]
    places: Sequence[int]
    boxes: list[Box | None]
    skipped: list[str]
    waiting: int = 0


def rows_by(keys: list[bytes]) -> dict[bytes, list[int]]:
    """The rows in which each key stands."""
    found = collections.defaultdict(list)
    for row, key in enumerate(keys):
        found[key].append(row)
    return dict(found)


def embed_pile(encoder: Encoder, found: Found, boxes: Boxes) -> Pile:
    """Embeds the images, or their boxes."""
    return pile_of(found, embed_images(encoder, found.images, boxes), boxes)


def pile_of(found: Found, embedded: Embedded, boxes: Boxes, waiting: int = 0) -> Pile:
    """The pile of these among the images that were found."""
    if not embedded.rows:
        raise InputError(f"None of the images could be read. {embedded.failures[0]}")
    paths = [found.images[row] for row in embedded.rows]
    return Pile(
        paths=paths,
        places=embedded.rows,
        names=[str(path.absolute()) for path in paths],
        keys=embedded.keys,
        features=embedded.features,
        boxes=[boxes.get(path.resolve()) if boxes else None for path in paths],
        skipped=[*embedded.failures.values(), *([] if waiting else _others(found, paths))],
        waiting=waiting,
    )


def _others(found: Found, paths: list[Path]) -> list[str]:
    """A line for each skipped file that is no companion of these photos."""
    companions = Companions()
    travelling = {file for path in paths for file in companions.of(path).values()}
    return [f"{path}: {why}" for path, why in found.skipped.items() if path not in travelling]


def labelled_photos(album: Album) -> dict[Any, dict[Path, int]]:
    """For each label, a few of its photos that are still where they were, and their rows."""
    photos, rows = album.photos, collections.defaultdict(list)
    for row, label in enumerate(album.labels()):
        rows[label].append(row)
    rows.pop(None, None)

    def unchanged(row: int) -> bool:
        path = Path(photos.names[row])
        return path.is_file() and keys_of([path]).get(path) == photos.keys[row]

    present = {
        y: itertools.islice(filter(unchanged, own[:_TRIED]), _EXAMPLES) for y, own in rows.items()
    }
    return {y: {Path(photos.names[row]): row for row in own} for y, own in present.items()}


def sorted_photos(
    model: PhotoModel,
    log: Log,
    pile: Pile,
    verdicts: Verdicts,
    groups: Sequence[int] | Numbers,
    advice: Advice,
    step: int,
) -> list[SortedPhoto]:
    """The model's verdicts, except that a photo which the user has labelled keeps that label.

    Args:
        model: What gave the verdicts.
        log: The user's labels.
        pile: The photos. The other arguments may have more rows.
        verdicts: For each row.
        groups: Each unknown row's group, and -1 for the others.
        advice: What is worth asking about the rows.
        step: The length of the model's log.
    """
    photos = []
    asked = {one.row: (rank, one) for rank, one in enumerate(advice.questions[:SUGGESTIONS], 1)}
    for row, (path, key) in enumerate(zip(pile.paths, pile.keys, strict=True)):
        best, second = model.label(verdicts.best[row]), model.label(verdicts.second[row])
        answer, (rank, question) = log.label_of(key), asked.get(row, (None, None))
        label = best if answer is None else answer
        photo = SortedPhoto(
            path=path,
            key=key,
            label=str(label),
            guess=str(best),
            confidence=float(verdicts.confidence[row]) if answer is None else 1.0,
            known=bool(groups[row] < 0),
            group=None if groups[row] < 0 else int(groups[row]),
            second=str(second if label == best else best) if len(model.classes) > 1 else None,
            label_next=rank,
            stands_for=question.stands_for if question else 0,
            answered=answer is not None,
            familiarity=float(verdicts.familiarity[row]),
            in_second_group=bool(advice.second_groups[row]),
            box=pile.boxes[row],
            step=step,
        )
        photos.append(photo)
    return photos


def box_notes(album: Album | None, paths: Sequence[Path], boxes: Boxes | None) -> list[str]:
    """What the user should hear if crops are compared with whole frames."""
    has_crops = bool(album.notes.get("boxes")) if album and album.model else None
    if boxes is not None:
        cropped = sum(path.resolve() in boxes for path in paths)
        notes = [f"Cropped {cropped:,} of the {len(paths):,} photos to their boxes."]
        whole = has_crops is False
        return notes + ["Warning: the model was fitted on whole frames, without --boxes."] * whole
    if has_crops:
        return ["Warning: the model was fitted on crops, and these are whole frames. See --boxes."]
    return []
