"""What `anyway-jax fit` does: from folders and tables to a model file."""

import collections
import contextlib
import dataclasses
import decimal
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from anyway_jax.errors import InputError
from anyway_jax.photos.embedding import embed_images
from anyway_jax.photos.encoder import DEFAULT_ENCODER, Encoder, open_encoder
from anyway_jax.photos.examples import Copies, Examples, extended, of_images
from anyway_jax.photos.folders import (
    Skipped,
    describe_skipped,
    find_images,
    find_labelled,
    require_images,
)
from anyway_jax.photos.label_table import read_label_table
from anyway_jax.photos.model import PhotoModel, fit_model
from anyway_jax.photos.model_file import read_model, write_model
from anyway_jax.photos.outputs import MODEL, explaining_paths, require_outputs, writing
from anyway_jax.photos.settings import Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fitted:
    """A new model, and what the user should hear of its making.

    Attributes:
        model: The model, as it was written.
        copies: Duplicates and conflicting labels.
        skipped: The files that were not used.
        notes: How the labels were understood, where that is not obvious.
    """

    model: PhotoModel
    copies: Copies
    skipped: Skipped
    notes: list[str]


@dataclasses.dataclass
class _Sources:
    labelled: list[tuple[Path, Any]] = dataclasses.field(default_factory=list)
    corrections: list[tuple[Path, Any]] = dataclasses.field(default_factory=list)
    pile: list[Path] = dataclasses.field(default_factory=list)
    skipped: dict[Path, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)


@explaining_paths()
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
    require_outputs({MODEL: model_path}, labelled)
    sources = _gather(labelled, unlabelled)
    earlier, notes = None, sources.notes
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
    failures: list[str] = []
    # The labels come first, so that a fault in them does not wait for the pile.
    given = _embed(network, sources.labelled, failures, "labelled")
    corrected = _embed(network, corrections, failures, "corrected")
    pile = _embed(network, [(path, None) for path in sources.pile], failures, None)
    examples = extended(extended(earlier.examples if earlier else given, pile), corrected)

    model, copies = fit_model(examples, network, chosen)
    if earlier is None and (dropped := _labels_dropped(model_path, model.examples)):
        notes.append(
            f"Of the labels in the earlier {model_path}, this model lacks {dropped:,}. "
            "If those were corrections, fit again and name their CSVs too."
        )
    for lost in sorted({label for _, label in sources.labelled} - set(model.classes.tolist())):
        notes.append(f"The class {lost} has no usable image, and is left out.")
    notes += _lookalike_classes(model.classes.tolist())
    with writing(MODEL, model_path):
        write_model(model_path, model)
    skipped = describe_skipped(sources.skipped, failures)
    return Fitted(model=model, copies=copies, skipped=skipped, notes=notes)


def _embed(
    network: Encoder, rows: list[tuple[Path, Any]], failures: list[str], needed_as: str | None
) -> Examples:
    """The rows that can be read. The others add to `failures`."""
    paths, labels = [path for path, _ in rows], [label for _, label in rows]
    embedded = embed_images(network, paths)
    if needed_as and rows and not embedded.rows:
        raise InputError(f"None of the {needed_as} images could be read. {embedded.failures[0]}")
    failures += embedded.failures.values()
    return of_images(embedded, paths, labels)


def _labels_dropped(model_path: Path, examples: Examples) -> int:
    """How many of the labels in the file that is about to be replaced are not in `examples`."""
    with contextlib.suppress(InputError):
        old = read_model(model_path).examples
        kept = set(zip(examples.keys, examples.labels, strict=True))
        pairs = zip(old.keys, old.labels, strict=True)
        return sum(label is not None and (key, label) not in kept for key, label in pairs)
    return 0


def _gather(labelled: Sequence[Path], unlabelled: Sequence[Path]) -> _Sources:
    pile = find_images(unlabelled)
    if unlabelled:
        require_images(pile, unlabelled, "Check --unlabelled.")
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
        if table.guessed_encoding:
            sources.notes.append(
                f"{source} was read as Windows-1252. If names look wrong, save it as CSV UTF-8."
            )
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
    if known and (new := [typed for typed, meaning in meanings.items() if meaning not in known]):
        notes.append(f"New classes among the corrections: {', '.join(new)}.")
    return [(path, meanings[typed]) for path, typed in corrections]


def _lookalike_classes(classes: list[Any]) -> list[str]:
    spellings = collections.defaultdict(list)
    for label in classes:
        spellings[_loosely(str(label))].append(str(label))
    alike = (" and ".join(names) for names in spellings.values() if len(names) > 1)
    return [
        f"{names} count as separate classes. If they are one, spell it alike." for names in alike
    ]


def _loosely(name: str) -> str | decimal.Decimal:
    words = " ".join(name.casefold().split())
    is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", words)
    return decimal.Decimal(words) if is_number else words
