"""From images to embeddings, a batch at a time and each distinct image once, and to thumbnails."""

import contextlib
import dataclasses
import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from anyway_jax.datasets.decoding import has_further_pages
from anyway_jax.datasets.pictures import ImageLike, name_of, open_given
from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.boxes import Box, Boxes
from anyway_jax.photos.embedding.cache import EmbeddingCache
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.progress import notice, progress
from anyway_jax.storage import file_sha256

BATCH = 32
"""Images between two writes to the cache, and so the most that an interruption loses."""

Outcomes = dict[int, tuple[bytes, np.ndarray] | str]
"""By an image's position, its key and embedding, or the message that says why it has none."""

_MAX_THREADS = 8  # Each may hold one full-sized photo.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Photos:
    """One row for each embedded image.

    Attributes:
        features: Its embedding.
        keys: The digest of its content.
        names: What messages call it, which for a file is its path.
    """

    features: Float[np.ndarray, "n d"]
    keys: list[bytes]
    names: list[str]

    def take(self, rows: Sequence[int]) -> "Photos":
        """These rows alone."""
        return Photos(
            features=self.features.take(np.array(rows, int), 0),
            keys=[self.keys[row] for row in rows],
            names=[self.names[row] for row in rows],
        )


NO_PHOTOS = Photos(features=np.empty((0, 0), np.float32), keys=[], names=[])


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Embedded(Photos):
    """The images that could be read.

    Attributes:
        rows: Their positions among the images that were given.
        failures: A message for each other image, by its position.
    """

    rows: list[int]
    failures: dict[int, str]


def embed_images(
    encoder: Encoder, images: Sequence[ImageLike], boxes: Boxes | None = None
) -> Embedded:
    """Embeds what the cache lacks. A broken image is reported, and the rest go on."""
    outcomes: Outcomes = {}
    with progress("Embedding images", len(images)) as advance:
        for batch in embed_batches(encoder, images, range(len(images)), boxes or {}):
            outcomes |= batch
            advance(len(batch))
    return gathered(images, outcomes)


def embed_batches(
    encoder: Encoder, images: Sequence[ImageLike], order: Sequence[int], boxes: Boxes
) -> Iterator[Outcomes]:
    """Embeds the images at these positions. Any thread may ask for the next batch."""
    cache = EmbeddingCache(encoder)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as threads:
        for start in range(0, len(order), BATCH):
            batch = {row: images[row] for row in order[start : start + BATCH]}
            with contextlib.closing(cache):  # A connection belongs to the thread that opened it.
                outcomes = _embed_batch(encoder, batch, boxes, cache, threads)
            yield outcomes


def gathered(images: Sequence[ImageLike], outcomes: Outcomes) -> Embedded:
    """The photos in the order of the outcomes."""
    read = {row: one for row, one in outcomes.items() if not isinstance(one, str)}
    return Embedded(
        features=np.stack([one[1] for one in read.values()]) if read else NO_PHOTOS.features,
        keys=[one[0] for one in read.values()],
        names=[name_of(images[row], row) for row in read],
        rows=list(read),
        failures={row: one for row, one in sorted(outcomes.items()) if isinstance(one, str)},
    )


def keys_of(paths: Iterable[Path]) -> dict[Path, bytes]:
    """The digest of each file's content, for those that can be read. Nothing is decoded."""
    keys = {}
    for path in paths:
        with contextlib.suppress(InputError):
            keys[path] = file_key(path, str(path))
    return keys


def _embed_batch(
    encoder: Encoder,
    batch: dict[int, ImageLike],
    boxes: Boxes,
    cache: EmbeddingCache,
    threads: Executor,
) -> Outcomes:
    failures: dict[int, str] = {}

    def each(function: Callable[[ImageLike, str], Any], rows: list[int]) -> dict[int, Any]:
        def attempt(row: int) -> object:
            try:
                return function(batch[row], name_of(batch[row], row))
            except InputError as error:
                failures[row] = str(error)
                return None

        # An object that comes twice is read once: two threads would spoil a PIL image's loading.
        firsts = {id(batch[row]): row for row in reversed(rows)}
        results = dict(zip(firsts, threads.map(attempt, firsts.values()), strict=True))
        for row in rows:
            if (first := firsts[id(batch[row])]) in failures:
                failures[row] = failures[first]
        return {row: results[id(batch[row])] for row in rows if row not in failures}

    def box_of(image: ImageLike) -> Box | None:
        return boxes.get(image.resolve()) if boxes and isinstance(image, Path) else None

    keys = each(content_key, list(batch))
    stored = {row: cache_key(key, box_of(batch[row])) for row, key in keys.items()}
    found = cache.read(stored.values())
    missing = [row for row, key in stored.items() if key not in found]
    decoded = each(lambda image, name: pixels_of(image, name, encoder, box_of(image)), missing)
    pixels = {stored[row]: tiles for row, tiles in decoded.items()}
    by_tile = _encode(encoder, [tile for tiles in pixels.values() for tile in tiles], threads)
    count = encoder.tiles**2  # Their mean validates better than their maximum or their oddest.
    fresh = {key: np.mean(by_tile[count * n :][:count], 0) for n, key in enumerate(pixels)}
    cache.write(fresh)
    found |= fresh
    return {row: failures.get(row) or (keys[row], found[stored[row]]) for row in batch}


def cache_key(key: bytes, box: Box | None) -> bytes:
    """A label belongs to the photo, but an embedding to its crop."""
    return key if box is None else hashlib.sha256(key + str(box).encode()).digest()


def _encode(encoder: Encoder, pixels: list[np.ndarray], threads: Executor) -> list[np.ndarray]:
    """One shape serves every call, so that an embedding does not depend on its company."""
    if not pixels:
        return []
    apply = encoder.function()
    if jax.default_backend() == "cpu":  # One image's activations stay in the core's cache.
        features = list(threads.map(lambda image: np.asarray(apply(image[None]))[0], pixels))
    else:
        padded = np.stack(pixels + pixels[:1] * (-len(pixels) % BATCH))
        batches = np.split(padded, len(padded) // BATCH)
        features = list(np.concatenate([apply(batch) for batch in batches])[: len(pixels)])
    if not np.isfinite(features).all():
        raise InputError(f"The encoder {encoder.name} gives NaN or infinity. Choose another.")
    return features


def content_key(image: ImageLike, name: str) -> bytes:
    """A digest of the content. A file is not decoded for it, and its name plays no part."""
    if isinstance(image, str | os.PathLike):
        if has_further_pages(image):  # Said here, since a cached image is not decoded again.
            notice(f"{name} has several pages, of which only the first is used.")
        return file_key(Path(image), name)
    shown = open_given(image, name, None)
    return hashlib.sha256(repr(shown.size).encode() + shown.tobytes()).digest()


def file_key(path: Path, name: str) -> bytes:
    """The SHA-256 of a file."""
    try:
        return file_sha256(path)
    except (OSError, ValueError) as error:  # The latter for a name that no file can have.
        reason = str(getattr(error, "strerror", None) or error).lower()
        raise InputError(f"Cannot read the image {name}: {reason}.") from error


def pixels_of(
    image: ImageLike, name: str, encoder: Encoder, box: Box | None = None
) -> UInt8[np.ndarray, "tiles height width channels"]:
    """The whole frame, squeezed to the encoder's shape: a crop would lose a subject at the edge.

    With several tiles, each overlaps its neighbours by half.
    """
    (height, width, channels), count = encoder.input_shape, encoder.tiles
    shown = open_subject(image, name, (count + 1) * max(height, width), box)
    shown = shown.convert("L" if channels == 1 else "RGB")
    xs, ys = (np.linspace(0, side, count + 2).tolist() for side in shown.size)
    corners = [(xs[i], ys[j], xs[i + 2], ys[j + 2]) for j in range(count) for i in range(count)]
    tiles = [shown.resize((width, height), Image.Resampling.BICUBIC, part) for part in corners]
    pixels = np.stack([np.asarray(tile) for tile in tiles]).reshape(-1, *encoder.input_shape)
    return 255 - pixels if encoder.invert else pixels


def open_subject(image: ImageLike, name: str, min_side: int, box: Box | None) -> Image.Image:
    """The photo, at no less than that size if it has it, or else the square around its box."""
    if box is None:
        return open_given(image, name, min_side)
    whole = open_given(image, name, None)
    return whole.crop(box.square(whole.size, name))


def as_jpeg(path: Path, side: int, box: Box | None = None, quality: int = 75) -> bytes:
    """The photo, or its box, within a square of that side."""
    image = open_subject(path, str(path), side, box)
    image.thumbnail((side, side))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
