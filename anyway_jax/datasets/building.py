"""Decoding a selection into one file of pixels, in a way that can be taken up after a crash.

Beside the pixels lies a journal with a digest of each finished row. A restart trusts a row only
if it matches its digest, so neither file has to reach the disk in any order.
"""

import collections
import concurrent.futures
import contextlib
import functools
import hashlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from jaxtyping import Bool, Int

from anyway_jax.datasets.pictures import Picture, Recipe, prepare
from anyway_jax.datasets.selection import Selection
from anyway_jax.errors import InputError
from anyway_jax.progress import progress

_DIGEST_BYTES = 16
_BATCH_PICTURES = 128
_BATCH_BYTES = 8 << 20
_PICTURES_WORTH_PROCESSES = 20_000
_BROKEN_SHOWN = 5

Batch = list[tuple[int, Picture]]
Decoded = tuple[bytes, bytes]


def build(selection: Selection, recipe: Recipe, pixels: Path, journal: Path, title: str) -> str:
    """Fills `pixels` with the selection's images, class after class, and returns their digest."""
    items = [item for group in selection.groups for item in group.items]
    rows = _rows([len(group.items) for group in selection.groups], recipe.turns)
    row_bytes = math.prod(recipe.shape)
    with _open(pixels) as pixel_file, _open(journal) as journal_file:
        done = _finished(pixel_file, journal_file, rows.size, row_bytes)
        todo = np.flatnonzero(~done[rows].all(axis=1))
        pictures = selection.fetch([items[index] for index in todo])
        results = parallel_map(
            functools.partial(_prepare_batch, recipe),
            _batches(pictures, len(todo), row_bytes * recipe.turns),
            processes=len(todo) >= _PICTURES_WORTH_PROCESSES,
        )
        broken = []
        bar = progress(title, len(items), done=len(items) - len(todo))
        with contextlib.closing(results), bar as advance:
            for prepared, failures in results:
                for index, turns in prepared:
                    for row, content in zip(rows[todo[index]].tolist(), turns, strict=True):
                        _write(row, content, pixel_file, journal_file)
                broken += failures
                advance(len(prepared) + len(failures))
        if broken:
            raise _broken_error(broken)
        pixel_file.flush()
        os.fsync(pixel_file.fileno())
        journal_file.seek(0)
        return hashlib.sha256(journal_file.read()).hexdigest()


def _rows(class_sizes: list[int], turns: int) -> Int[np.ndarray, "pictures turns"]:
    """Where each picture goes. Each turn of a class is a class, next to the other turns."""
    sizes = np.repeat(class_sizes, class_sizes)
    starts = np.repeat(np.cumsum(class_sizes) - class_sizes, class_sizes)
    first = starts * (turns - 1) + np.arange(len(sizes))
    return first[:, None] + sizes[:, None] * np.arange(turns)[None, :]


@contextlib.contextmanager
def _open(path: Path) -> Iterator[BinaryIO]:
    # Not a memory map: that would count towards our memory, and crash on a full disk.
    path.touch()
    with path.open("r+b") as file:
        yield file


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_DIGEST_BYTES]


def _finished(
    pixels: BinaryIO, journal: BinaryIO, rows: int, row_bytes: int
) -> Bool[np.ndarray, " rows"]:
    """The rows that an interrupted build left whole."""
    journal.truncate(rows * _DIGEST_BYTES)
    pixels.truncate(rows * row_bytes)
    digests = np.frombuffer(journal.read(), np.uint8).reshape(rows, _DIGEST_BYTES)
    done = np.zeros(rows, bool)
    for row in np.flatnonzero(digests.any(axis=1)).tolist():
        pixels.seek(row * row_bytes)
        done[row] = _digest(pixels.read(row_bytes)) == digests[row].tobytes()
    return done


def _write(row: int, content: Decoded, *files: BinaryIO) -> None:
    for file, part in zip(files, content, strict=True):
        file.seek(row * len(part))
        file.write(part)


def _batches(
    pictures: Iterable[tuple[int, Picture]], count: int, result_bytes: int
) -> Iterator[Batch]:
    # A few hundred large photos must still make enough batches for every core.
    length = min(count // 64 + 1, _BATCH_PICTURES)
    batch: Batch = []
    weight = 0
    for index, picture in pictures:
        batch.append((index, picture))
        weight += result_bytes + (len(picture.source) if isinstance(picture.source, bytes) else 0)
        if len(batch) == length or weight >= _BATCH_BYTES:
            yield batch
            batch, weight = [], 0
    if batch:
        yield batch


def _prepare_batch(
    recipe: Recipe, batch: Batch
) -> tuple[list[tuple[int, list[Decoded]]], list[str]]:
    """A broken image does not stop the rest, so that the user hears of all of them at once."""
    prepared, failures = [], []
    for index, picture in batch:
        try:
            turns = [turn.tobytes() for turn in prepare(picture, recipe)]
        except InputError as error:
            failures.append(str(error))
        else:
            prepared.append((index, [(turn, _digest(turn)) for turn in turns]))
    return prepared, failures


def _broken_error(failures: list[str]) -> InputError:
    lines = failures[:_BROKEN_SHOWN]
    if len(failures) > _BROKEN_SHOWN:
        lines.append(f"{len(failures) - _BROKEN_SHOWN} more images cannot be read.")
    lines.append(f"Replace or remove {'it' if len(failures) == 1 else 'them'}, and run again.")
    return InputError("\n".join(lines))


Input = TypeVar("Input")
Output = TypeVar("Output")


def parallel_map(
    function: Callable[[Input], Output], tasks: Iterable[Input], *, processes: bool
) -> Generator[Output, None, None]:
    """Yields `function(task)` in order, and takes tasks only as fast as results are taken.

    Args:
        function: The work. For processes, it and the tasks must be picklable.
        tasks: Read from the calling thread.
        processes: Threads start at once, but small images keep them waiting for Python's lock.
            Processes take a moment to start, and then use every core.
    """
    # loky neither forks, which JAX's threads forbid, nor runs the user's script again.
    from joblib.externals import loky

    cores = loky.cpu_count()
    if cores == 1:
        yield from map(function, tasks)
        return
    pool: concurrent.futures.Executor = (
        loky.ProcessPoolExecutor(cores, initializer=_follow, initargs=(os.getpid(),), timeout=60)
        if processes
        else concurrent.futures.ThreadPoolExecutor(cores)
    )
    pending: collections.deque[concurrent.futures.Future[Output]] = collections.deque()
    with pool:
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _follow(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and ends this worker when the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
