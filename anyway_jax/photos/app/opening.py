"""From the command's arguments to a session: the encoder, the embedded pile, the first labels."""

from collections.abc import Sequence
from pathlib import Path

from anyway_jax.errors import InputError
from anyway_jax.photos.app.session import Session
from anyway_jax.photos.embedding.boxes import read_boxes
from anyway_jax.photos.embedding.encoder import (
    DEFAULT_ENCODER,
    open_encoder,
    reopen,
    tiled,
)
from anyway_jax.photos.folders import describe_skipped, find_images, require_images
from anyway_jax.photos.model.choosing import SorterOptions
from anyway_jax.photos.model.file import read_labels
from anyway_jax.photos.outputs.replacing import MODEL, explaining_paths, require_outputs
from anyway_jax.photos.pile import box_notes, embed_pile
from anyway_jax.photos.sources import Sources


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
    sources, stored = Sources(labelled, paths), read_labels(model_path)
    if stored is None:
        network = tiled(open_encoder(encoder or DEFAULT_ENCODER), 1 if tiles is None else tiles)
    elif stored.encoder is None:
        raise InputError(f"{model_path} was fitted on embeddings, so it cannot take photos.")
    else:
        network = reopen(stored.encoder, encoder, tiles)
    pile = embed_pile(network, found, crops)
    session = Session(model_path, network, pile, sources, crops, reject_rate)
    notes = sources.notes + box_notes(stored.model if stored else None, pile, bool(boxes))
    for same in sources.copies.conflicts:
        listed = " = ".join(f"{name} ({label})" for name, label in same)
        notes.append(f"One photo has conflicting labels, of which none counts: {listed}")
    skipped = describe_skipped(sources.skipped, sources.failures).lines + pile.skipped.lines
    return session, notes + [f"Skipped: {line}" for line in skipped]
