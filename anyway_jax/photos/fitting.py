"""What `anyway-jax fit` does: from folders and tables to a model file."""

import collections
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from anyway_jax.errors import InputError
from anyway_jax.photos.embedding import embed_images
from anyway_jax.photos.encoder import DEFAULT_ENCODER, open_encoder
from anyway_jax.photos.examples import Copies, extended, of_images
from anyway_jax.photos.folders import find_images, find_labelled
from anyway_jax.photos.label_table import read_label_table
from anyway_jax.photos.model import PhotoModel, fit_model
from anyway_jax.photos.model_file import read_model, write_model
from anyway_jax.photos.outputs import require_outputs, writing
from anyway_jax.photos.settings import Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fitted:
    """A new model, and what the user should hear of its making.

    Attributes:
        model: The model, as it was written.
        copies: Duplicates and conflicting labels.
        skipped: A message for each file that was not used.
        notes: How the labels were understood, where that is not obvious.
    """

    model: PhotoModel
    copies: Copies
    skipped: list[str]
    notes: list[str]


@dataclasses.dataclass
class _Sources:
    labelled: list[tuple[Path, Any]] = dataclasses.field(default_factory=list)
    corrections: list[tuple[Path, Any]] = dataclasses.field(default_factory=list)
    pile: list[Path] = dataclasses.field(default_factory=list)
    skipped: dict[Path, str] = dataclasses.field(default_factory=dict)


def fit_files(
    labelled: Sequence[Path],
    model_path: Path,
    *,
    unlabelled: Sequence[Path] = (),
    encoder: str | None = None,
    settings: Mapping[str, Any],
) -> Fitted:
    """Fits a model and writes it. Corrections alone are added to the model that is there.

    Args:
        labelled: Folders of class folders, tables of labels, and corrected prediction tables.
        model_path: The model file.
        unlabelled: Images, or folders of them, without labels.
        encoder: None takes the existing model's, or else the default.
        settings: The fields of `Settings` that the user has chosen.
    """
    require_outputs({"the model": model_path}, labelled)
    sources, notes = _gather(labelled, unlabelled), []
    earlier = None
    if not sources.labelled and model_path.exists():
        earlier = read_model(model_path, encoder)
        notes.append(f"The corrections were added to the labels in {model_path}.")
    elif not sources.labelled:
        notes.append(f"{model_path} did not exist, so the corrections are its only labels.")
    chosen = dataclasses.replace(earlier.settings if earlier else Settings(), **settings)
    network = earlier.encoder if earlier else open_encoder(encoder or DEFAULT_ENCODER)
    if network is None:
        raise InputError(f"{model_path} was fitted on embeddings, so it cannot take photos.")

    known = earlier.classes.tolist() if earlier else [label for _, label in sources.labelled]
    corrections = _as_known(sources.corrections, known, notes)
    skipped = [f"{path}: {reason}" for path, reason in sources.skipped.items()]
    examples = earlier.examples if earlier else None
    for rows in ([*sources.labelled, *((path, None) for path in sources.pile)], corrections):
        paths, labels = [path for path, _ in rows], [label for _, label in rows]
        embedded = embed_images(network, paths)
        skipped += embedded.failures.values()
        more = of_images(embedded, paths, labels)
        examples = more if examples is None else extended(examples, more)
    if examples is None or all(label is None for label in examples.labels):
        raise InputError(f"None of the labelled images could be read. {skipped[-1]}")

    model, copies = fit_model(examples, network, chosen)
    for lost in sorted({label for _, label in sources.labelled} - set(model.classes.tolist())):
        notes.append(f"The class {lost} has no usable image, and is left out.")
    notes += _lookalike_classes(model.classes.tolist())
    with writing("the model", model_path):
        write_model(model_path, model)
    return Fitted(model=model, copies=copies, skipped=skipped, notes=notes)


def _gather(labelled: Sequence[Path], unlabelled: Sequence[Path]) -> _Sources:
    pile = find_images(unlabelled)
    if unlabelled and not pile.images:
        raise InputError(f"There are no images in {unlabelled[0]}. Check --unlabelled.")
    sources = _Sources(pile=pile.images, skipped=pile.skipped)
    for source in labelled:
        if not source.exists():
            raise InputError(f"There is no folder or file {source}. Check the path.")
        if source.is_dir():
            found, labels = find_labelled(source, but=unlabelled)
            sources.labelled += zip(found.images, labels, strict=True)
            sources.skipped |= found.skipped
            continue
        table = read_label_table(source)
        if not table.labelled:
            column = "corrected" if table.is_corrections else "label"
            raise InputError(f"{source} has no filled {column} cell. Fill in some, and save it.")
        (sources.corrections if table.is_corrections else sources.labelled).extend(table.labelled)
        sources.pile += table.unlabelled
    return sources


def _as_known(
    corrections: list[tuple[Path, Any]], known: list[Any], notes: list[str]
) -> list[tuple[Path, Any]]:
    """Spreadsheets capitalise "cat" and shorten "007" as they are typed: no new classes."""
    exact, meanings = {str(label): label for label in known}, {}
    for typed in dict.fromkeys(label for _, label in corrections):
        alike = [label for name, label in exact.items() if _loosely(name) == _loosely(typed)]
        meanings[typed] = exact.get(typed, alike[0] if len(alike) == 1 else typed)
        if str(meanings[typed]) != typed:
            notes.append(f"The correction {typed} was read as the class {meanings[typed]}.")
    return [(path, meanings[typed]) for path, typed in corrections]


def _lookalike_classes(classes: list[Any]) -> list[str]:
    spellings = collections.defaultdict(list)
    for label in classes:
        spellings[_loosely(str(label))].append(str(label))
    alike = (" and ".join(names) for names in spellings.values() if len(names) > 1)
    return [
        f"{names} count as separate classes. If they are one, spell it alike." for names in alike
    ]


def _loosely(name: str) -> str | float:
    with contextlib.suppress(ValueError):
        return float(name)
    return name.casefold()
