"""Which photos the user's corrections mean. A label belongs to a photo's content, not its path."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from anyway_jax.datasets.names import composed, some
from anyway_jax.datasets.tables.table import Row
from anyway_jax.datasets.tree import Tree
from anyway_jax.errors import InputError, unknown_name
from anyway_jax.photos.embedding.batches import cache_key, embed_images, keys_of
from anyway_jax.photos.embedding.boxes import Box, Boxes, crop_in
from anyway_jax.photos.embedding.cache import EmbeddingCache
from anyway_jax.photos.embedding.encoder import Encoder
from anyway_jax.photos.folders import find_images
from anyway_jax.photos.label_table import LabelTable
from anyway_jax.photos.model.examples import Examples
from anyway_jax.photos.model.log import Log
from anyway_jax.photos.model.training import PhotoModel
from anyway_jax.photos.outputs.table import key_in
from anyway_jax.photos.spelling import meant_class

_SEARCH_DEPTH = 4
_ROUNDING = 0.002  # of a confidence, between platforms
_MOST_ROWS = 0.9


class CorrectionReader:
    """Finds the photos that prediction tables mean, wherever those are now.

    Args:
        encoder: What embeds them.
        earlier: The model that may have written the tables, if it has that encoder.
        images: The folder to look in, if the user has named one.
        log: The answers so far.
        held: Their photos.
    """

    def __init__(
        self,
        encoder: Encoder,
        earlier: PhotoModel | None,
        images: Path | None,
        log: Log,
        held: Examples,
    ) -> None:
        self._encoder, self._earlier, self._images, self._log = encoder, earlier, images, log
        self._features = dict(zip(held.keys, held.features, strict=True))
        self._by_photo = {log.photo(key): row for key, row in self._features.items()}
        self._keys_by_name: dict[str, bytes] = {}
        self._boxes: dict[bytes, Box] = {}
        for name, key in zip(held.names, held.keys, strict=True):
            self._keys_by_name[name] = self._keys_by_name[os.path.abspath(name)] = key  # noqa: PTH100

    def read(self, table: LabelTable) -> tuple[Examples, list[str], list[str]]:
        """The corrections as typed, a message for each whose photo is lost, and other notes."""
        self._failures: list[str] = []
        self._notes: list[str] = []
        rows = [(path, row, key_in(row)) for path, row in table.rows]
        if all(
            "confidence" in row.cells and "originallabel" not in row.cells for _, row, _ in rows
        ):
            rows = self._as_format_2(table)
        rows = [(path, row, key) for path, row, key in rows if row.label]
        photos = {key: self._log.photo(key) for _, _, key in rows if key not in self._features}
        self._features |= {k: self._by_photo[p] for k, p in photos.items() if p in self._by_photo}
        self._boxes |= {
            key: box for _, row, key in rows if key and (box := crop_in(row, table.file))
        }
        self._recall([(path, key) for path, _, key in rows if key], table.file.parent)
        unnamed = [path for path, _, key in rows if not key]
        keys, failures = self._embed(unnamed)
        self._failures += failures
        self._failures += [
            f"{path}: the photo that {table.file} means is no longer there. "
            "Name the folder that it is in now with --images."
            for path, _, key in rows
            if key and key not in self._features
        ]
        rows = [(path, row, key or keys.get(path, b"")) for path, row, key in rows]
        rows = [(path, row, key) for path, row, key in rows if key in self._features]
        found = Examples(
            features=np.array([self._features[key] for _, _, key in rows]),
            labels=[row.label for _, row, _ in rows],
            keys=[key for _, _, key in rows],
            names=[str(path) for path, _, _ in rows],
        )
        return found, self._failures, self._notes

    def _embed(
        self, paths: Sequence[Path], boxes: Boxes | None = None
    ) -> tuple[dict[Path, bytes], list[str]]:
        embedded = embed_images(self._encoder, paths, boxes)
        self._features |= zip(embedded.keys, embedded.features, strict=True)
        keys = {paths[row]: key for row, key in zip(embedded.rows, embedded.keys, strict=True)}
        return keys, list(embedded.failures.values())

    def _recall(self, photos: Sequence[tuple[Path, bytes]], home: Path) -> None:
        """Gets the embeddings from the cache, from the paths, or else from files nearby."""

        def lost() -> dict[bytes, Path]:
            return {key: path for path, key in photos if key not in self._features}

        def embed_lost(paths: Iterable[Path]) -> None:
            wanted = lost()
            keys = {path: key for path, key in keys_of(paths).items() if key in wanted}
            crops = {path.resolve(): self._boxes[k] for path, k in keys.items() if k in self._boxes}
            self._embed(list(keys), crops)

        with contextlib.closing(EmbeddingCache(self._encoder)) as cache:
            stored = {cache_key(key, self._boxes.get(key)): key for key in lost()}
            self._features |= {stored[key]: found for key, found in cache.read(stored).items()}
        embed_lost(path for path, key in photos if key not in self._features)
        if lost() and self._images:
            embed_lost(find_images([self._images]).images)
        elif names := {composed(path.name) for path in lost().values()}:
            nearby = Tree(home).unpacked(lambda *_: None, depth=_SEARCH_DEPTH).members
            embed_lost(Path(file.host) for file in nearby if file.name in names)

    def _as_format_2(self, table: LabelTable) -> list[tuple[Path, Row, bytes]]:
        """Format 1 records neither the photo nor the label as written, so the model must tell.

        A path means the file there now, or the photo that the model learned under that name. If
        the model repeats nearly every row's figures, it wrote the table. A photo that does not
        give its row's figures is then another photo, and any other label was typed over.
        """
        model = self._earlier
        if model is None:
            self._notes.append(
                f"{table.file} has no original_label, so its label column is not read."
            )
            return [(path, row, key_in(row)) for path, row in table.rows]
        now = keys_of(path for path, _ in table.rows)
        self._recall(list(now.items()), table.file.parent)
        options = []
        for path, row in table.rows:
            then = self._keys_by_name.get(os.path.abspath(path), self._keys_by_name.get(row.path))  # noqa: PTH100
            keys = [key_in(row)] if key_in(row) else [then or b"", now.get(path, b"")]
            options.append([key for key in dict.fromkeys(keys) if key in self._features])
        figures = self._figures(model, [key for keys in options for key in keys])
        fitting = [
            [key for key in keys if _repeats(row, *figures[key][1:3])]
            for keys, (_, row) in zip(options, table.rows, strict=True)
        ]
        wrote_it = sum(map(bool, fitting)) >= _MOST_ROWS * sum(map(bool, options))
        rows, doubtful = [], []
        for (path, row), keys, fit in zip(table.rows, options, fitting, strict=True):
            known = row.cells.get("known", "").lower()
            meant = ([k for k in fit if figures[k][3] == known] or fit) if wrote_it else keys
            label = composed(row.cells.get("label", ""))
            if not row.label and label and keys and label not in [figures[k][0] for k in meant]:
                if wrote_it and len(meant) == 1:
                    row = row._replace(label=label)
                else:
                    doubtful.append(str(row.line))
            if not keys or len(meant) == 1:
                rows.append((path, row, meant[0] if meant else key_in(row)))
            elif row.label:
                self._failures.append(
                    f"{path}: this may be another photo than the one in {table.file}. "
                    "Run predict again, and correct it in the new table."
                )
        if doubtful:
            self._notes.append(
                f"{table.file} does not record its original labels, and some differ from the "
                f"model's (line {some(doubtful)}). If you typed those, put them under corrected."
            )
        return rows

    def _figures(
        self, model: PhotoModel, keys: list[bytes]
    ) -> dict[bytes, tuple[str, float, str, str]]:
        """The cells label, confidence, second and known, as the model fills them for each photo."""
        if not keys:
            return {}
        verdicts = model.sorter.judge(np.stack([self._features[key] for key in keys]))
        names = [composed(str(label)) for label in model.classes.tolist()]
        rows = zip(keys, verdicts.best, verdicts.confidence, verdicts.second, strict=True)
        known = dict(zip(keys, np.where(verdicts.known, "true", "false"), strict=True))
        return {key: (names[best], p, names[second], known[key]) for key, best, p, second in rows}


def _repeats(row: Row, confidence: float, second: str) -> bool:
    try:
        written = float(row.cells["confidence"].replace(",", "."))
    except ValueError:
        return False
    return abs(written - confidence) < _ROUNDING and composed(row.cells.get("second", "")) in (
        second,
        "",
    )


def forget(log: Log, examples: Examples, photos: Sequence[Path], classes: Sequence[str]) -> None:
    """Logs the labels that the user takes back.

    Args:
        log: The answers so far.
        examples: Their photos.
        photos: Images, or folders of them. One that is gone is known by the path that it had.
        classes: Class names, as typed.
    """
    keys = set()
    for path in photos:
        if not (labelled := set(filter(log.class_of, _keys_at(path, examples)))):
            raise InputError(
                f"No photo at {path} has a label, so there is none to take back. "
                "Check the path. For a whole class, use --forget-class=NAME."
            )
        keys |= labelled
    log.add_labels("fit", dict.fromkeys(sorted(keys)))
    for name in classes:
        if class_id := log.class_named(meant_class(composed(name), log.names.values())):
            log.add("fit", "remove", of=class_id)
        else:
            raise unknown_name("class", name, map(str, log.names.values()))


def _keys_at(path: Path, examples: Examples) -> set[bytes]:
    if path.exists():
        return set(keys_of(find_images([path]).images).values())
    gone, named = path.resolve(), zip(examples.keys, examples.names, strict=True)
    return {key for key, name in named if Path(name).resolve().is_relative_to(gone)}
