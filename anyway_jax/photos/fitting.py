"""What `anyway-jax fit` does: from folders and tables to a model file."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from anyway_jax.errors import InputError
from anyway_jax.locations import visible
from anyway_jax.photos.corrections import forget
from anyway_jax.photos.embedding.batches import embed_images
from anyway_jax.photos.embedding.boxes import Boxes, read_boxes
from anyway_jax.photos.embedding.encoder import (
    DEFAULT_ENCODER,
    Encoder,
    open_encoder,
    reopen,
    tiled,
)
from anyway_jax.photos.folders import Skipped, describe_skipped, find_images, require_images
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.examples import NO_EXAMPLES, Copies, Examples, of_images
from anyway_jax.photos.model.file import (
    DamagedModelError,
    Stored,
    changing,
    read_labels,
    write_model,
)
from anyway_jax.photos.model.log import Log
from anyway_jax.photos.model.training import PhotoModel, fit_model
from anyway_jax.photos.model.versions import by_photo, recognise
from anyway_jax.photos.outputs.replacing import MODEL, explaining_paths, require_outputs, writing
from anyway_jax.photos.sources import Sources
from anyway_jax.photos.spelling import slips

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fitted:
    """A new model, and what the user should hear of its making.

    Attributes:
        model: The model, as it was written.
        copies: Duplicates and conflicting labels.
        skipped: The files that were not used.
        notes: How the labels were understood.
    """

    model: PhotoModel
    copies: Copies
    skipped: Skipped
    notes: list[str]


@explaining_paths()
def fit_files(request: FitRequest) -> Fitted:
    """Adds what is new in the folders and tables to the model's answers, and fits it again."""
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
        model, log = _fit(request, sources, pile.images + sources.unlabelled, boxes)
        with writing(MODEL, request.model):
            write_model(request.model, Stored.of(model, log))
    skipped = describe_skipped(pile.skipped | sources.skipped, sources.failures)
    return Fitted(model=model, copies=sources.copies, skipped=skipped, notes=sources.notes)


def _fit(
    request: FitRequest, sources: Sources, pile: list[Path], boxes: Boxes
) -> tuple[PhotoModel, Log]:
    notes, earlier = sources.notes, _earlier_model(request, sources)
    base = None if request.afresh else earlier
    settings = dataclasses.replace(base.settings if base else SorterOptions(), **request.settings)
    encoder, log = _encoder(request, earlier, notes), base.log if base else Log()
    writer = earlier.model if earlier and earlier.encoder == encoder else None
    held = base.examples if base else NO_EXAMPLES
    if base and base.encoder != encoder:
        held = _embedded(encoder, list(map(Path, held.names)), boxes, [])
    before = set(log.labels().values())

    # The labels come first, so that a fault in them does not wait for the pile.
    named = sources.read_into(log, held, encoder, boxes, writer)
    examples = by_photo(log, [held, named])
    places = [path.resolve() for path in request.forget]
    learned = map(Path, held.names if places else ())
    files = [path for path in learned if any(map(path.resolve().is_relative_to, places))]
    recognise(log, examples, _embedded(encoder, files, boxes, []), encoder)
    count = len(log.labels())
    forget(log, examples, request.forget, request.forget_classes)
    if forgotten := count - len(log.labels()):
        notes.append(f"Labels taken back: {forgotten:,}. Those photos now count as unlabelled.")
    others = _embedded(encoder, pile, boxes, sources.failures)
    recognise(log, examples, others, encoder)
    kept = dict(base.notes) if base else {}
    stays = held if kept.get("boxes") and not boxes else NO_EXAMPLES  # No frame replaces a crop.
    examples = by_photo(log, [held, named, others, named, stays])
    lost = len(log.labels()) - len(examples.answers())
    if lost and base and base.encoder != encoder:
        raise InputError(
            f"Another encoder must see the labelled photos again, and {lost:,} of those in "
            f"{request.model} have moved or changed. Name their folder with --unlabelled. {_AFRESH}"
        )
    if base and not log.labels():
        raise InputError(f"That would leave {request.model} without a label. {_AFRESH}")
    model, _ = fit_model(examples, encoder, settings)

    paths = [*pile, *(path for path, _ in sources.labelled)]
    cropped = sum(path.resolve() in boxes for path in paths) if boxes else 0
    model = dataclasses.replace(model, notes=kept | ({"boxes": True} if cropped else {}))
    if request.boxes:
        notes.append(f"Cropped {cropped:,} photos to their boxes.")
    elif kept.get("boxes") and paths:
        notes.append("Warning: the model has crops, and the new photos are whole. See --boxes.")
    if base and request.labelled:
        notes.append(f"{request.model} keeps its earlier answers. --afresh would drop them.")
    readable = set(named.names)
    unread = {label for path, label in sources.labelled} - {
        label for path, label in sources.labelled if str(path) in readable
    }
    for name in sorted((before | unread) - set(model.classes.tolist()), key=str):
        notes.append(f"The class {name} has no usable image left, and is left out.")
    notes += slips([label for label in examples.labels if label is not None], sources.new_classes)
    return model, log


def _earlier_model(request: FitRequest, sources: Sources) -> Stored | None:
    """The model in the file, if there is one. Only starting afresh replaces a damaged one."""
    path = request.model
    if not path.exists() and not request.labelled:
        raise InputError(f"There is no model file {path}. Make one with anyway-jax fit.")
    if not path.exists() and not sources.labelled:
        sources.notes.append(f"{path} did not exist, so the corrections are its only labels.")
    try:
        return read_labels(path)
    except DamagedModelError:
        if not request.afresh:
            raise
        sources.notes.append(f"{path} was damaged, so none of its answers could be kept.")
        return None


def _encoder(request: FitRequest, earlier: Stored | None, notes: list[str]) -> Encoder:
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
    if stored and stored != encoder:
        notes.append(
            f"The encoder of {request.model} changes from {stored.name} to {encoder.name}."
        )
    return encoder


def _embedded(encoder: Encoder, paths: list[Path], boxes: Boxes, failures: list[str]) -> Examples:
    """The photos that can be read, without labels. The others add to the failures."""
    embedded = embed_images(encoder, paths, boxes)
    failures += embedded.failures.values()
    return of_images(embedded, paths, [None] * len(paths))
