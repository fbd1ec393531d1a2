"""What `anyway-jax fit` does: from folders and tables to a model file."""

import collections
import dataclasses
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from anyway_jax.errors import InputError
from anyway_jax.photos.answers.album import Album
from anyway_jax.photos.answers.corrections import forget, slips
from anyway_jax.photos.answers.file import DamagedModelError, changing, read_album, write_model
from anyway_jax.photos.answers.folders import describe_skipped, find_images, require_images
from anyway_jax.photos.answers.sources import Sources
from anyway_jax.photos.commands.printing import columns, section
from anyway_jax.photos.embedding.boxes import Boxes, read_boxes
from anyway_jax.photos.embedding.encoder import (
    DEFAULT_ENCODER,
    Encoder,
    as_known,
    open_encoder,
    reopen,
    tiled,
)
from anyway_jax.photos.embedding.images import NO_PHOTOS, embed_images
from anyway_jax.photos.model.training import Doubts, FitSummary, PhotoModel
from anyway_jax.photos.outputs.replacing import MODEL, explaining_paths, require_outputs, writing
from anyway_jax.storage import visible

_AFRESH = "To drop the model's answers and start afresh, add --afresh."


@dataclasses.dataclass(frozen=True, kw_only=True)
class FitRequest:
    """The command's arguments.

    Attributes:
        model: The model file.
        labelled: Folders of class folders, tables of labels, and corrected prediction tables.
        unlabelled: Images, or folders of them, without labels.
        encoder: None takes the existing model's, or else the default.
        settings: The fields of `SorterOptions` that the user has chosen.
        images: The folder that holds the tables' images.
        path_column: The tables' column of images.
        label_column: Their column of labels.
        forget: Images, or folders of them, whose labels are taken back.
        forget_classes: Classes whose labels are all taken back.
        boxes: Files with a box to crop each photo to.
        tiles: None takes the existing model's, or else 1.
        afresh: Whether the existing model's answers, photos and settings are dropped.
    """

    model: Path
    labelled: Sequence[Path]
    unlabelled: Sequence[Path] = ()
    encoder: str | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    images: Path | None = None
    path_column: str | None = None
    label_column: str | None = None
    forget: Sequence[Path] = ()
    forget_classes: Sequence[str] = ()
    boxes: Sequence[Path] = ()
    tiles: int | None = None
    afresh: bool = False


@explaining_paths()
def fit_files(request: FitRequest) -> list[str]:
    """Adds what is new in the folders and tables to the model, fits it, and returns the report."""
    require_outputs({MODEL: request.model}, request.labelled)
    pile = find_images(request.unlabelled)
    if request.unlabelled:
        require_images(pile, request.unlabelled, "Check --unlabelled.")
    if request.images and not visible(request.images).is_dir():
        raise InputError(f"--images is {request.images}, which is not a folder. Check the path.")
    if request.images and all(visible(source).is_dir() for source in request.labelled):
        raise InputError("--images says where a table's images are. Name the table too.")
    boxes = read_boxes(request.boxes)
    sources = Sources(
        request.labelled,
        request.unlabelled,
        request.images,
        path_column=request.path_column,
        label_column=request.label_column,
    )
    with changing(request.model):
        album = _album(request, sources, pile.images + sources.unlabelled, boxes)
        model, doubts = album.fit()
        with writing(MODEL, request.model):
            write_model(request.model, album)
    sources.skipped = pile.skipped | sources.skipped
    return [*_report(album, model, doubts, sources), "", f"Wrote {request.model}."]


def _album(request: FitRequest, sources: Sources, pile: list[Path], boxes: Boxes) -> Album:
    """The model file's album with the sources' answers and the pile. Adds to the sources' notes."""
    notes, earlier = sources.notes, _earlier_model(request, sources)
    base = None if request.afresh else earlier
    album = base.copy() if base else Album(encoder=None)
    album.settings = dataclasses.replace(album.settings, **request.settings)
    album.encoder = encoder = _encoder(request, earlier, notes)
    writer = earlier.model if earlier and earlier.encoder == encoder else None
    if is_reembedded := base is not None and base.encoder != encoder:
        album.photos = embed_images(encoder, list(map(Path, album.photos.names)), boxes)
    log, held, had_crops = album.log, album.photos, album.notes.get("boxes")
    before = set(log.labels().values())

    # The labels come first, so that a fault in them does not wait for the pile.
    named = sources.read_into(album, encoder, boxes, writer)
    places = [path.resolve() for path in request.forget]
    learned = map(Path, held.names if places else ())
    files = [path for path in learned if any(map(path.resolve().is_relative_to, places))]
    album.recognise(embed_images(encoder, files, boxes))
    count = len(log.labels())
    forget(album, request.forget, request.forget_classes)
    if forgotten := count - len(log.labels()):
        notes.append(f"Labels taken back: {forgotten:,}. Those photos now count as unlabelled.")
    others = embed_images(encoder, pile, boxes)
    sources.failures += others.failures.values()
    album.add(others)
    crops = held if had_crops and not boxes else NO_PHOTOS  # No whole frame replaces a crop.
    album.photos = album.joined(album.photos, named, crops)
    labels = [label for label in album.labels() if label is not None]
    if is_reembedded and (lost := len(log.labels()) - len(labels)):
        raise InputError(
            f"Another encoder must see the labelled photos again, and {lost:,} of those in "
            f"{request.model} have moved or changed. Name their folder with --unlabelled. {_AFRESH}"
        )
    if base and not log.labels():
        raise InputError(f"That would leave {request.model} without a label. {_AFRESH}")

    paths = [*pile, *(path for path, _ in sources.labelled)]
    cropped = sum(path.resolve() in boxes for path in paths) if boxes else 0
    album.notes |= {"boxes": True} if cropped else {}
    if request.boxes:
        notes.append(f"Cropped {cropped:,} photos to their boxes.")
    elif had_crops and paths:
        notes.append("Warning: the model has crops, and the new photos are whole. See --boxes.")
    if base and request.labelled:
        notes.append(f"{request.model} keeps its earlier answers. --afresh would drop them.")
    readable = set(named.names)
    unread = {label for path, label in sources.labelled} - {
        label for path, label in sources.labelled if str(path) in readable
    }
    for name in sorted((before | unread) - set(labels), key=str):
        notes.append(f"The class {name} has no usable image left, and is left out.")
    notes += slips(labels, sources.new_classes)
    return album


def _earlier_model(request: FitRequest, sources: Sources) -> Album | None:
    """The model in the file, if there is one. Only starting afresh replaces a damaged one."""
    path = request.model
    if not path.exists() and not request.labelled:
        raise InputError(f"There is no model file {path}. Make one with anyway-jax fit.")
    if not path.exists() and not sources.labelled:
        sources.notes.append(f"{path} did not exist, so the corrections are its only labels.")
    try:
        return read_album(path)
    except DamagedModelError:
        if not request.afresh:
            raise
        sources.notes.append(f"{path} was damaged, so none of its answers could be kept.")
        return None


def _encoder(request: FitRequest, earlier: Album | None, notes: list[str]) -> Encoder:
    stored = earlier.encoder if earlier else None
    if earlier and not stored and not request.afresh:
        raise InputError(
            f"{request.model} was fitted on embeddings, so it cannot take photos. {_AFRESH}"
        )
    if stored and not request.encoder:
        if request.afresh:
            notes.append(f"Kept the encoder of {request.model}, {stored.name}.")
        return reopen(stored, None, request.tiles)
    tiles = stored.tiles if stored and not request.afresh else 1
    tiles = tiles if request.tiles is None else request.tiles
    encoder = tiled(open_encoder(request.encoder or DEFAULT_ENCODER), tiles)
    encoder = as_known(stored, encoder) if stored else encoder
    if stored and stored != encoder:
        notes.append(
            f"The encoder of {request.model} changes from {stored.name} to {encoder.name}."
        )
    return encoder


def _report(album: Album, model: PhotoModel, doubts: Doubts, sources: Sources) -> Iterator[str]:
    """The counts, whatever was wrong with the files and labels, and how well the model does."""
    summary, names, labels = model.summary, album.photos.names, album.labels()
    counts = collections.Counter(labels)
    looks = collections.Counter(model.sorter.head.owners.tolist())
    yield from sources.notes
    yield from columns(
        ("Class", "Photos", "Prototypes"),
        [(str(label), counts[label], looks[n]) for n, label in enumerate(model.classes.tolist())],
    )
    yield f"{len(labels) - counts[None]:,} labelled and {counts[None]:,} unlabelled photos."
    skipped = describe_skipped(sources.skipped, sources.failures)
    yield from section("Skipped files", skipped, len(sources.skipped) + len(sources.failures))
    yield from section("Duplicates, counted once", map(" = ".join, sources.copies.duplicates))
    yield from section(
        "Conflicting labels on one photo, of which none counts",
        (" = ".join(f"{name} ({y})" for name, y in same) for same in sources.copies.conflicts),
    )
    yield from section(
        "Near-duplicates, kept in one fold",
        (" ~ ".join(f"{names[row]} ({labels[row]})" for row in rows) for rows in doubts.bursts),
    )
    yield from section(
        "Likely mislabels",
        (
            f"{names[row]} is labelled {labels[row]} but looks like {model.label(number)} ({p:.0%})"
            for row, number, p in doubts.suspects
        ),
    )
    yield from ("", *textwrap.wrap(summary.reason, 100), _accuracy(summary))
    rate = f"{100 * album.settings.reject_rate:g}%"
    yield (
        f"Warning: {summary.warning}"
        if summary.warning
        else f"About {rate} of known photos will be called unknown; --reject-rate changes that."
    )


def _accuracy(summary: FitSummary) -> str:
    if summary.accuracy is None or summary.interval is None:
        return "No cross-validated accuracy: it needs two classes, and two unlike photos of one."
    low, high = summary.interval
    return (
        f"Cross-validated accuracy: {summary.accuracy:.1%} (95% interval {low:.1%} to {high:.1%}),"
        f" on {summary.held_out:,} held-out photos."
    )
