"""What `anyway-jax fit` does: from folders and tables to a model file."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anyway_jax.errors import InputError
from anyway_jax.locations import visible
from anyway_jax.photos.corrections import CorrectionReader, forget
from anyway_jax.photos.embedding.batches import embed_images
from anyway_jax.photos.embedding.boxes import Box, read_boxes
from anyway_jax.photos.embedding.encoder import (
    DEFAULT_ENCODER,
    Encoder,
    open_encoder,
    reopen,
    tiled,
)
from anyway_jax.photos.folders import (
    Skipped,
    describe_skipped,
    find_images,
    find_labelled,
    require_images,
)
from anyway_jax.photos.label_table import LabelTable, read_label_table
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.examples import Copies, Examples, extended, of_images
from anyway_jax.photos.model.file import (
    DamagedModelError,
    Stored,
    changing,
    read_labels,
    write_model,
)
from anyway_jax.photos.model.training import PhotoModel, fit_model
from anyway_jax.photos.outputs.replacing import MODEL, explaining_paths, require_outputs, writing
from anyway_jax.photos.spelling import meant_class, slips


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
    """

    model: Path
    labelled: Sequence[Path]
    unlabelled: Sequence[Path]
    encoder: str | None
    settings: Mapping[str, Any]
    images: Path | None
    path_column: str | None
    label_column: str | None
    forget: Sequence[Path]
    forget_classes: Sequence[str]
    boxes: Sequence[Path] = ()
    tiles: int | None = None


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


@dataclasses.dataclass
class _Sources:
    labelled: list[tuple[Path, Any]] = dataclasses.field(default_factory=list)
    corrections: list[LabelTable] = dataclasses.field(default_factory=list)
    pile: list[Path] = dataclasses.field(default_factory=list)
    skipped: dict[Path, str] = dataclasses.field(default_factory=dict)
    failures: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    boxes: dict[Path, Box] = dataclasses.field(default_factory=dict)
    cropped: int = 0


@explaining_paths()
def fit_files(request: FitRequest) -> Fitted:
    """Fits a model and writes it. Corrections alone are added to the model that is there."""
    require_outputs({MODEL: request.model}, request.labelled)
    sources = _gather(request)
    with changing(request.model):
        model, copies = _fit(request, sources)
        with writing(MODEL, request.model):
            write_model(request.model, model)
    skipped = describe_skipped(sources.skipped, sources.failures)
    return Fitted(model=model, copies=copies, skipped=skipped, notes=sources.notes)


def _gather(request: FitRequest) -> _Sources:
    pile = find_images(request.unlabelled)
    if request.unlabelled:
        require_images(pile, request.unlabelled, "Check --unlabelled.")
    if request.images and not visible(request.images).is_dir():
        raise InputError(f"--images is {request.images}, which is not a folder. Check the path.")
    if request.images and all(visible(source).is_dir() for source in request.labelled):
        raise InputError("--images says where a table's images are. Name the table too.")
    columns: dict[str, Any] = {
        "path_column": request.path_column,
        "label_column": request.label_column,
    }
    sources = _Sources(pile=pile.images, skipped=pile.skipped, boxes=read_boxes(request.boxes))
    for source in request.labelled:
        if not visible(source).exists():
            raise InputError(f"There is no folder or file {source}. Check the path.")
        if source.is_dir():
            found, labels = find_labelled(source, but=request.unlabelled, **columns)
            sources.labelled += zip(found.images, labels, strict=True)
            sources.skipped |= found.skipped
            sources.notes += found.notes
            continue
        table = read_label_table(source, images=request.images, **columns)
        sources.notes += table.notes
        sources.pile += table.unlabelled
        if table.is_corrections:
            sources.corrections.append(table)
        elif table.labelled:
            sources.labelled += table.labelled
        else:
            raise InputError(f"{source} has no filled label cell. Fill in some, and save it.")
    return sources


def _fit(request: FitRequest, sources: _Sources) -> tuple[PhotoModel, Copies]:
    notes, earlier = sources.notes, _earlier_model(request, sources)
    base = None if sources.labelled else earlier
    settings = dataclasses.replace(base.settings if base else SorterOptions(), **request.settings)
    encoder = _encoder(request, earlier, base is not None, notes)

    # The labels come first, so that a fault in them does not wait for the pile.
    given = base.examples if base else _embed(encoder, sources.labelled, sources)
    if sources.labelled and not given.labels:
        raise InputError(f"None of the labelled images could be read. {sources.failures[0]}")
    known = list(dict.fromkeys(label for label in given.labels if label is not None))
    writer = earlier.model if earlier and earlier.encoder == encoder else None
    corrected = _corrected(CorrectionReader(encoder, writer, request.images), sources, known)
    labelled = extended(given, corrected)
    examples = forget(labelled, request.forget, request.forget_classes, known)
    pile = _embed(encoder, [(path, None) for path in sources.pile], sources)
    model, copies = fit_model(extended(examples, pile), encoder, settings)

    kept = dict(base.notes) if base else {}
    model = dataclasses.replace(model, notes=kept | ({"boxes": True} if sources.cropped else {}))
    if request.boxes:
        notes.append(f"Cropped {sources.cropped:,} photos to their boxes.")
    elif kept.get("boxes") and sources.pile:
        notes.append("Warning: the model has crops, and the new photos are whole. See --boxes.")
    classes = model.classes.tolist()
    new = [label for label in dict.fromkeys(corrected.labels) if known and label not in known]
    if base and corrected.labels:
        notes.append(f"The corrections were added to the labels in {request.model}.")
    if forgotten := len(labelled.answers()) - len(examples.answers()):
        notes.append(f"Labels taken back: {forgotten:,}. Those photos now count as unlabelled.")
    if new:
        notes.append(f"New classes among the corrections: {', '.join(new)}.")
    for lost in sorted({*known, *(label for _, label in sources.labelled)} - set(classes), key=str):
        notes.append(f"The class {lost} has no usable image left, and is left out.")
    if earlier and not base:
        notes += _losses(request, earlier, model)
    notes += slips([label for label in model.examples.labels if label is not None], new)
    return model, copies


def _earlier_model(request: FitRequest, sources: _Sources) -> Stored | None:
    """The model in the file, if there is one. Labelled photos may replace a damaged one."""
    path = request.model
    if not path.exists() and sources.corrections and not sources.labelled:
        sources.notes.append(f"{path} did not exist, so the corrections are its only labels.")
    if not path.exists() and request.labelled:
        return None
    if not path.exists():
        raise InputError(f"There is no model file {path}. Make one with anyway-jax fit.")
    try:
        return read_labels(path)
    except DamagedModelError:
        if not sources.labelled:
            raise
        return None


def _encoder(
    request: FitRequest, earlier: Stored | None, extends: bool, notes: list[str]
) -> Encoder:
    stored = earlier.encoder if earlier else None
    if extends and stored is None:
        raise InputError(f"{request.model} was fitted on embeddings, so it cannot take photos.")
    if stored and extends:
        return reopen(stored, request.encoder, request.tiles)
    if stored and not request.encoder:
        notes.append(f"Kept the encoder of {request.model}, {stored.name}. --encoder changes it.")
        return reopen(stored, None, request.tiles)
    tiles = 1 if request.tiles is None else request.tiles
    encoder = tiled(open_encoder(request.encoder or DEFAULT_ENCODER), tiles)
    if stored and stored != encoder:
        notes.append(
            f"The encoder of {request.model} changes from {stored.name} to {encoder.name}."
        )
    return encoder


def _embed(encoder: Encoder, rows: list[tuple[Path, Any]], sources: _Sources) -> Examples:
    """The rows that can be read. The others add to the failures."""
    paths, labels = [path for path, _ in rows], [label for _, label in rows]
    embedded = embed_images(encoder, paths, sources.boxes)
    if sources.boxes:
        sources.cropped += sum(path.resolve() in sources.boxes for path in paths)
    sources.failures += embedded.failures.values()
    return of_images(embedded, paths, labels)


def _corrected(reader: CorrectionReader, sources: _Sources, known: list[Any]) -> Examples:
    """Spreadsheets capitalise "cat" and shorten "007" as they are typed: no new classes."""
    found = [correction for table in sources.corrections for correction in reader.read(table)]
    if reader.failures and not found:
        raise InputError(f"None of the corrected images could be read. {reader.failures[0]}")
    sources.failures += reader.failures
    sources.notes += reader.notes
    meant = {typed: meant_class(typed, known) for typed in dict.fromkeys(c.label for c in found)}
    sources.notes += [
        f"The correction {typed} was read as the class {label}."
        for typed, label in meant.items()
        if str(label) != typed
    ]
    return Examples(
        features=np.array([correction.features for correction in found]),
        labels=[meant[correction.label] for correction in found],
        keys=[correction.key for correction in found],
        names=[str(correction.path) for correction in found],
    )


def _losses(request: FitRequest, earlier: Stored, model: PhotoModel) -> list[str]:
    """What a fresh model lacks of the one that it replaces."""
    notes = [
        f"The earlier {request.model} had {name}={value}, and this one has {now}."
        for name, value in vars(earlier.settings).items()
        if name not in request.settings and (now := getattr(model.settings, name)) != value
    ]
    if dropped := len(earlier.examples.answers().items() - model.examples.answers().items()):
        notes.append(
            f"Of the labels in the earlier {request.model}, this model lacks {dropped:,}. "
            "If those were corrections, fit again and name their CSVs too."
        )
    return notes
