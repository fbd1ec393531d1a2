"""Any labelled image data set that TensorFlow Datasets has prepared on disk.

The prepared folder is opened directly, so TFDS has no reason to ask its cloud bucket for anything,
and TensorFlow is not needed.
"""

import collections
import importlib
import logging
import os
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import logging as absl_logging

from anyway_jax.datasets.names import natural_order
from anyway_jax.datasets.pictures import Picture, Recipe
from anyway_jax.datasets.selection import Group, Reader, Request, Selection, divide, pooled
from anyway_jax.datasets.splitting import split_named
from anyway_jax.errors import InputError
from anyway_jax.storage import data_dir

PREFIX = "tfds:"
_NAME = re.compile(r"(?P<path>\w+(?:/\w[\w.=-]*)?)(?::(?P<version>[\d*]+(?:\.[\d*]+){2}))?")
_INFO = "dataset_info.json"
_RECORDS_PER_READ = 256

Place = tuple[str, int]


def _locate(name: str, directory: Path | None) -> Path:
    """The folder of the newest prepared version that fits `tfds:name[/config][:version]`."""
    wanted = _NAME.fullmatch(name.removeprefix(PREFIX))
    if wanted is None:
        raise InputError(f"data.name should read tfds:name[/config][:version], not {name!r}.")
    usual = Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
    homes = [directory] if directory else [data_dir() / "tfds", usual]
    info = f"{wanted['version'] or '*.*.[0-9]*'}/{_INFO}"
    for home in homes:
        folder = home / wanted["path"]
        found = [path.parent for path in [*folder.glob(info), *folder.glob(f"*/{info}")]]
        configs = sorted({version.parent.name for version in found})
        if len(configs) > 1:
            raise InputError(
                f"{folder} holds the configs {', '.join(configs)}. "
                f"Name one, as in data.name={PREFIX}{wanted['path']}/{configs[0]}."
            )
        if found:
            return max(found, key=lambda version: natural_order(version.name))
    raise InputError(
        f"{name} is not prepared in {' or '.join(map(str, homes))}. With TensorFlow installed, "
        f"run `tfds build {wanted[0]} --data_dir={homes[0]}`, or set data.dir to your TFDS folder."
    )


def _import_tfds() -> Any:
    """TFDS logs a failure of its own import and goes on half made. Its inner module raises it."""

    def is_not_the_failure(record: logging.LogRecord) -> bool:
        return record.exc_info is None

    log = absl_logging.get_absl_logger()
    log.addFilter(is_not_the_failure)
    try:
        importlib.import_module("tensorflow_datasets.public_api")
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        remedy = (
            "pip install 'tensorflow-metadata<1.18', or pip install --upgrade protobuf"
            if "protobuf" in str(error).lower()
            else "pip install --upgrade tensorflow-datasets"
        )
        raise InputError(
            f"TensorFlow Datasets cannot be imported, whatever the state of the data: {reason}. "
            f"Run: {remedy}"
        ) from error
    finally:
        log.removeFilter(is_not_the_failure)
    return importlib.import_module("tensorflow_datasets")


class _Prepared:
    """A prepared data set's records, with the images left encoded for our own decoder."""

    def __init__(self, request: Request) -> None:
        tfds = _import_tfds()
        self._name, self._folder = request.name, request.tree.root
        try:
            self._builder = tfds.builder_from_directory(self._folder)
        except Exception as error:
            raise self._damaged(error) from error
        info = self._builder.info
        self._image = self._feature(tfds.features.Image, "image")
        self._label = self._feature(tfds.features.ClassLabel, "label")
        self.class_names: list[str] = info.features[self._label].names
        # Further splits, such as Omniglot's "small1", tend to repeat images of the usual ones.
        self.splits: list[str] = sorted(filter(split_named, info.splits)) or sorted(info.splits)

    def _feature(self, kind: type, usual: str) -> str:
        info = self._builder.info
        features = dict(info.features.items()) if hasattr(info.features, "items") else {}
        keys = [key for key, feature in features.items() if isinstance(feature, kind)]
        for key in (*(info.supervised_keys or ()), usual, *(keys if len(keys) == 1 else ())):
            if key in keys:
                return key
        raise InputError(
            f"{self._name} needs one {usual} for each example, but its features are: "
            f"{', '.join(features)}. Choose a data set for image classification."
        )

    def _damaged(self, error: Exception) -> InputError:
        reason = str(error).strip().partition("\n")[0]
        return InputError(
            f"Cannot read {self._name} in {self._folder}: {reason}. Prepare it again."
        )

    def examples(self, split: str) -> Iterator[tuple[int, bytes]]:
        """Each example's label and image file."""
        from tensorflow_datasets.proto import tf_example_pb2

        count = 0
        try:
            for record in self._records(split):
                feature = tf_example_pb2.Example.FromString(record).features.feature
                count += 1
                yield (
                    feature[self._label].int64_list.value[0],
                    feature[self._image].bytes_list.value[0],
                )
            if count != self._builder.info.splits[split].num_examples:
                raise EOFError(f"its {split} split is cut short")
        except Exception as error:  # Each file format has errors of its own.
            raise self._damaged(error) from error

    def _records(self, split: str) -> Iterator[bytes]:
        tfds = _import_tfds()
        info = self._builder.info
        if info.file_format in (None, tfds.core.FileFormat.TFRECORD):
            for path in info.splits[split].filepaths:
                yield from _tfrecords(Path(path))
            return
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        source: Any = self._builder.as_data_source(split, deserialize_method=raw)
        for start in range(0, len(source), _RECORDS_PER_READ):
            yield from source.__getitems__(
                range(start, min(start + _RECORDS_PER_READ, len(source)))
            )

    def fetch(self, places: Sequence[Place]) -> Iterator[tuple[int, Picture]]:
        index_of = {place: index for index, place in enumerate(places)}
        for split in sorted({split for split, _ in places}):
            for row, (_, image) in enumerate(self.examples(split)):
                if (split, row) in index_of:
                    yield index_of[split, row], Picture(f"{row} of {self._name} {split}", image)


def _tfrecords(path: Path) -> Iterator[bytes]:
    """TFDS reads its default format only through TensorFlow. A record is length, sum, data, sum."""
    with path.open("rb") as file:
        while header := file.read(12):
            length, _ = struct.unpack("<QI", header)
            yield file.read(length + 4)[:length]


def _select(request: Request) -> Selection:
    prepared = _Prepared(request)
    parts: dict[str, list[Group[Place]]] = {}
    for split in prepared.splits:
        classes = collections.defaultdict(list)
        for row, (label, _) in enumerate(prepared.examples(split)):
            if label >= 0:  # A test split whose labels are secret has -1.
                classes[prepared.class_names[label]].append((split, row))
        if classes:
            groups = [Group(name, places) for name, places in classes.items()]
            part = split_named(split) or "train"
            parts[part] = pooled({"earlier": parts.get(part, []), split: groups})["train"]
    if not parts:
        raise InputError(f"{request.name} has no labelled images.")
    by_class = request.split_by == "class"
    return Selection(divide(request, pooled(parts) if by_class else parts, str), prepared.fetch)


TFDS = Reader(
    select=_select,
    recipe=Recipe(size=84, channels=3),
    splits_by=("class", "image"),
    locate=_locate,
)
