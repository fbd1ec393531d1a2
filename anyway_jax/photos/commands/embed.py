"""A data set as features, in the file that `data.name=arrays` reads."""

import collections
import dataclasses
from pathlib import Path

import numpy as np

from anyway_jax import storage
from anyway_jax.datasets.arrays import encoder_in
from anyway_jax.datasets.image_set import ImageSet, with_classes
from anyway_jax.datasets.splitting import SPLITS
from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.encoder import Source, open_encoder
from anyway_jax.photos.embedding.images import embed_images
from anyway_jax.progress import notice
from anyway_jax.runs import seen_classes
from anyway_jax.runs.data import images_of, is_inverted, load_split
from anyway_jax.runs.settings import Data, has_any_size


def embed_data(data: Data, source: Source, out: Path) -> None:
    """Embeds all three splits. The sorter's cache keeps each image's features, so this resumes."""
    _require_replaceable(out)
    encoder = open_encoder(source)
    if has_any_size(data.name) and not data.image_size:
        data = dataclasses.replace(data, image_size=encoder.input_shape[0])
    splits = [images_of(data, split) for split in SPLITS]
    if encoder.config is not None and data.split_by == "class":
        marks = seen_classes.trained_on(encoder.name) or set()
        splits[1:] = [_without_seen(found, data, marks) for found in splits[1:]]
    columns = collections.defaultdict(list)
    for found in splits:
        if found.images.ndim != 4:
            raise InputError(f"{found.name} holds rows of {found.images.shape[1:]}, not images.")
        notice(f"The {found.split} split: {len(found.images):,} images.")
        # An encoder of white ink changes black and white round, and this data has done that too.
        images = 255 - found.images if encoder.invert and is_inverted(data) else found.images
        embedded = embed_images(encoder, list(images))
        for message in embedded.failures.values():
            raise InputError(f"In the {found.split} split of {found.name}: {message}")
        columns["examples"].append(embedded.features)
        columns["labels"].append(np.array(found.class_names)[found.labels])
        columns["splits"].append(np.full(len(images), found.split))
        if all(one.superclass_ids is not None for one in splits):
            groups = np.array(found.superclass_names)[found.superclass_ids]
            columns["superclasses"].append(groups[found.labels])
    arrays: dict = {name: np.concatenate(parts) for name, parts in columns.items()}
    with storage.replacing(out) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays, encoder=encoder.name)


def _without_seen(found: ImageSet, data: Data, marks: set[str]) -> ImageSet:
    """A held-out split, without the classes that trained the run which embeds it."""
    split = load_split(data, found.split)
    if not (seen := seen_classes.among(split, marks)).any():
        return found
    seen_classes.leave_out(split, seen, "Embed other classes, or the split of its training.")
    return with_classes(found, ~seen)


def _require_replaceable(out: Path) -> None:
    if out.suffix.lower() != ".npz" or storage.visible(out).is_dir():
        raise InputError(f"--out must name a .npz file, such as features.npz, but is {out}.")
    storage.require_writable(out.parent, "the features")
    if out.exists() and out.stat().st_size and not encoder_in(out):
        raise InputError(
            f"{out} was not written by embed, and would be lost. Choose another --out."
        )
