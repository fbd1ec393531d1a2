"""A pile that is embedded in stages, so that the page can open on a sample of it."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from anyway_jax.photos.answers.folders import Found
from anyway_jax.photos.embedding.boxes import Boxes
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.embedding.images import Outcomes, embed_batches, gathered
from anyway_jax.photos.pile import Pile, pile_of
from anyway_jax.progress import notice, progress

SAMPLE, GROWTH, SECONDS = 256, 4, 4.0
"""A stage ends with so many photos, so many times those before, and after so long at least."""


class Arrivals:
    """Embeds a random sample at once, and the rest on a thread. A photo never changes its row.

    Attributes:
        found: The files.
        done: How many have been tried.
    """

    def __init__(self, encoder: Encoder, found: Found, boxes: Boxes) -> None:
        self.found, self.done, self._boxes = found, 0, boxes
        order = np.random.default_rng(0).permutation(len(found.images)).tolist()
        self._batches = embed_batches(encoder, found.images, order, boxes)
        self._outcomes: Outcomes = {}
        self._stopped, self._rest = threading.Event(), Future[None]()
        with progress("Embedding images", len(order)) as advance:
            self._pile = self._next_stage(advance)

    def pile(self) -> Pile:
        """The stages so far. It raises what has ended the embedding."""
        if self._rest.done():
            self._rest.result()
        return self._pile

    def start(self) -> None:
        """Goes on with the other stages, and names the files that they skip."""

        def embed_rest() -> None:
            while self._pile.waiting and not self._stopped.is_set():
                told, pile = set(self._pile.skipped), self._next_stage(lambda count: None)
                for line in (line for line in pile.skipped if line not in told):
                    notice(f"Skipped: {line}")
                self._pile = pile

        self._rest = ThreadPoolExecutor(1, "embedding").submit(embed_rest)

    def stop(self) -> None:
        """Ends after the batch in hand. The cache keeps what has been embedded."""
        self._stopped.set()

    def _next_stage(self, advance: Callable[[int], None]) -> Pile:
        stage: Outcomes = {}
        wanted, ends = max(SAMPLE, GROWTH * self.done), time.monotonic() + SECONDS
        for batch in self._batches:
            stage |= batch
            self.done += len(batch)
            advance(len(batch))
            wanted += sum(isinstance(one, str) for one in batch.values())
            if self._stopped.is_set() or (self.done >= wanted and time.monotonic() >= ends):
                break
        self._outcomes |= sorted(stage.items())
        images = self.found.images
        embedded = gathered(images, self._outcomes)
        return pile_of(self.found, embedded, self._boxes, len(images) - self.done)
