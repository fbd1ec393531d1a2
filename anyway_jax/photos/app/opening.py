"""From the command's arguments to a session: the encoder, the embedded pile, the first labels."""

from collections.abc import Sequence
from pathlib import Path

from anyway_jax.errors import InputError
from anyway_jax.locations import visible
from anyway_jax.photos.app.session import Session
from anyway_jax.photos.embedding.boxes import Boxes, read_boxes
from anyway_jax.photos.embedding.encoder import (
    DEFAULT_ENCODER,
    Encoder,
    open_encoder,
    reopen,
    tiled,
)
from anyway_jax.photos.folders import Found, find_images, find_labelled, require_images
from anyway_jax.photos.label_table import read_label_table
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.examples import Examples, extended, without_copies
from anyway_jax.photos.model.file import read_labels
from anyway_jax.photos.outputs.replacing import MODEL, explaining_paths, require_outputs
from anyway_jax.photos.pile import box_notes, embed_pile


@explaining_paths()
def open_session(
    paths: Sequence[Path],
    model_path: Path,
    *,
    labelled: Sequence[Path] = (),
    encoder: str | None = None,
    tiles: int | None = None,
    reject_rate: float | None = None,
    boxes: Sequence[Path] = (),
) -> tuple[Session, list[str]]:
    """The session, and what the user should hear of its files."""
    require_outputs({MODEL: model_path}, labelled)
    SorterOptions(reject_rate=reject_rate or 0.0)
    found, crops = find_images(paths), read_boxes(boxes)
    require_images(found, paths, "Check the path.")
    stored = read_labels(model_path)
    if stored is None:
        network = tiled(open_encoder(encoder or DEFAULT_ENCODER), 1 if tiles is None else tiles)
    elif stored.encoder is None:
        raise InputError(f"{model_path} was fitted on embeddings, so it cannot take photos.")
    else:
        network = reopen(stored.encoder, encoder, tiles)
    notes: list[str] = []
    given = _examples(network, labelled, paths, crops, notes)
    pile = embed_pile(network, found, crops)
    notes += box_notes(stored.model if stored else None, pile, bool(boxes))
    notes += [f"Skipped: {line}" for line in pile.skipped.lines]
    return Session(model_path, network, pile, given, reject_rate), notes


def _examples(
    encoder: Encoder, sources: Sequence[Path], pile: Sequence[Path], boxes: Boxes, notes: list[str]
) -> Examples | None:
    together = None
    for source in sources:
        if not visible(source).exists():
            raise InputError(f"There is no folder or file {source}. Check --labelled.")
        if source.is_dir():
            found, labels = find_labelled(source, but=pile)
        else:
            table = read_label_table(source)
            if table.is_corrections or not table.labelled:
                raise InputError(
                    f"{source} is no table of labels. To add corrections to the model, run: "
                    f"anyway-jax fit {source} --model=FILE"
                )
            found = Found(images=[path for path, _ in table.labelled], notes=table.notes)
            labels = [label for _, label in table.labelled]
        own, by_path = (
            embed_pile(encoder, found, boxes),
            dict(zip(found.images, labels, strict=True)),
        )
        examples, copies = without_copies(
            Examples(
                features=own.features,
                labels=[by_path[path] for path in own.paths],
                keys=own.keys,
                names=[str(path.absolute()) for path in own.paths],
            )
        )
        notes += [*found.notes, *(f"Skipped: {line}" for line in own.skipped.lines)]
        for same in copies.conflicts:
            listed = " = ".join(f"{name} ({label})" for name, label in same)
            notes.append(f"One photo has conflicting labels, and counts as unlabelled: {listed}")
        together = extended(together, examples) if together else examples
    return together
