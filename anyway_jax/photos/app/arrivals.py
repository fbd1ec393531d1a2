"""A pile that is embedded in stages, so that the page can open on a sample of it."""

import dataclasses
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from anyway_jax.photos.answers.folders import Found
from anyway_jax.photos.embedding.boxes import Boxes
from anyway_jax.photos.embedding.cache import EmbeddingCache
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.embedding.images import BATCH, Embedded, embed_images
from anyway_jax.photos.pile import Pile, pile_of
from anyway_jax.progress import progress

SAMPLE, GROWTH, SECONDS = 256, 4, 4.0
"""A stage ends with so many photos, so many times those before, and after so long at least."""


class Arrivals:
    """Embeds a random sample at once, and the rest on a thread. A photo never changes its row.

    Attributes:
        found: The files.
        done: How many have been tried.
    """

    def __init__(self, encoder: Encoder, found: Found, boxes: Boxes) -> None:
        self.found, self.done, self._encoder, self._boxes = found, 0, encoder, boxes
        self._order = np.random.default_rng(0).permutation(len(found.images)).tolist()
        self._stopped, self._rest = threading.Event(), Future[None]()
        self._cache = EmbeddingCache(encoder)
        self._shown: list[Embedded] = []
        with progress("Embedding images", len(self._order)) as advance:
            self._pile = self._next_stage(advance)

    def pile(self) -> Pile:
        """The stages so far. It raises what has ended the embedding."""
        if self._rest.done():
            self._rest.result()
        return self._pile

    def start(self) -> None:
        """Goes on with the other stages."""

        def embed_rest() -> None:
            while self._pile.waiting and not self._stopped.is_set():
                self._pile = self._next_stage(lambda count: None)

        self._rest = ThreadPoolExecutor(1, "embedding").submit(embed_rest)

    def stop(self) -> None:
        """Ends after the batch in hand. The cache keeps what has been embedded."""
        self._stopped.set()

    def _next_stage(self, advance: Callable[[int], None]) -> Pile:
        parts, ends = [], time.monotonic() + SECONDS
        wanted = max(SAMPLE, GROWTH * self.done)
        while self.done < len(self._order) and not self._stopped.is_set():
            rows = self._order[self.done : self.done + BATCH]
            images = [self.found.images[row] for row in rows]
            part = embed_images(self._encoder, images, self._boxes, advance, self._cache)
            failures = {rows[row]: why for row, why in part.failures.items()}
            parts.append(
                dataclasses.replace(part, rows=[rows[row] for row in part.rows], failures=failures)
            )
            self.done += len(rows)
            wanted += len(failures)
            if self.done >= wanted and time.monotonic() >= ends:
                break
        self._shown.append(_joined(parts, sort=True))
        waiting = len(self._order) - self.done
        return pile_of(self.found, _joined(self._shown, sort=False), self._boxes, waiting)


def _joined(parts: list[Embedded], *, sort: bool) -> Embedded:
    """The parts' photos, in that order or in the order of the files."""
    photos: list[tuple[Any, ...]] = [
        photo
        for part in parts
        for photo in zip(part.rows, part.keys, part.names, part.features, strict=True)
    ]
    photos = sorted(photos, key=lambda photo: photo[0]) if sort else photos
    rows, keys, names, features = ([photo[field] for photo in photos] for field in range(4))
    failures = dict(sorted(failure for part in parts for failure in part.failures.items()))
    return Embedded(
        rows=rows, keys=keys, names=names, features=np.array(features), failures=failures
    )
