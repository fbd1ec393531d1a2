"""Where the subject of each photo is: boxes from a table or from a detector's file."""

import contextlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from anyway_jax.datasets.tables.columns import NoLabelsError
from anyway_jax.datasets.tables.matching import locate
from anyway_jax.datasets.tables.table import Row, parse_table, table_bytes
from anyway_jax.errors import InputError

LEAST_CONFIDENCE = 0.2
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}|[1-9]\.\d\d0")
_MARGIN = 1.15
_CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"))
_SIZES = (("x", "y", "width", "height"), ("x", "y", "w", "h"), ("left", "top", "width", "height"))
BOX_COLUMNS = "xmin, ymin, xmax and ymax, or x, y, width and height"


class Box(NamedTuple):
    """In pixels of the upright photo, or if no number is above 1, in shares of its sides."""

    x: float
    y: float
    width: float
    height: float

    def __str__(self) -> str:
        return " ".join(f"{number:.6g}" for number in self)

    def square(self, size: tuple[int, int], name: str) -> tuple[int, int, int, int]:
        """The corners of a square around the box, as far as a photo of this size holds one."""
        scales = size * 2 if max(self) <= 1 else (1, 1, 1, 1)
        x, y, width, height = (number * scale for number, scale in zip(self, scales, strict=True))
        if x >= size[0] or y >= size[1] or x + width <= 0 or y + height <= 0:
            raise InputError(f"The box {self} lies outside {name}, of {size[0]}×{size[1]} pixels.")
        sides = [min(math.ceil(_MARGIN * max(width, height)), whole) for whole in size]
        left = round(min(max(x + (width - sides[0]) / 2, 0), size[0] - sides[0]))
        top = round(min(max(y + (height - sides[1]) / 2, 0), size[1] - sides[1]))
        return left, top, left + sides[0], top + sides[1]


Boxes = Mapping[Path, Box]
"""By the photo's resolved path."""


def read_boxes(files: Iterable[Path]) -> dict[Path, Box]:
    """Each photo's surest box, or else its largest, from a detector's JSON or a table."""
    boxes: dict[Path, Box] = {}
    for file in files:
        content = table_bytes(file)
        found = _of_detector(content, file)
        if found is None:
            found = [
                (row.path, box, 1.0) for row in _rows(content, file) if (box := box_in(row, file))
            ]
        if not found:
            raise InputError(f"{file} holds no box. A table needs the columns {BOX_COLUMNS}.")
        paths = locate([name for name, _, _ in found], file, None, search=True)
        if not any(path.is_file() for path in paths):
            raise InputError(
                f"No photo that {file} names is there, such as {paths[0]}. "
                "Put the file in the folder that holds the photos, or above it."
            )
        ranked = sorted(zip(paths, found, strict=True), key=lambda x: (x[1][2], _area(x[1][1])))
        boxes |= {path.resolve(): box for path, (_, box, _) in ranked}
    return boxes


def _rows(content: bytes, file: Path) -> list[Row]:
    """A table of boxes needs no labels, so a column of the boxes stands in for them."""
    for names in (*_CORNERS, *_SIZES):
        with contextlib.suppress(NoLabelsError):
            return parse_table(content, str(file), preferred=names[0]).rows
    return []


def crop_in(row: Row, file: Path) -> Box | None:
    """The box that a prediction table records."""
    text = row.cells.get("cropbox")
    return _box(text.split(), f"Line {row.line} of {file}") if text else None


def box_in(row: Row, file: Path) -> Box | None:
    """The row's box, if the table has such columns and they are filled."""
    where = f"Line {row.line} of {file}"
    for names in (*_CORNERS, *_SIZES):
        if all(name in row.cells for name in names) and any(row.cells[name] for name in names):
            if unclear := [row.cells[n] for n in names if _THOUSANDS.fullmatch(row.cells[n])]:
                raise InputError(
                    f"{where} has {unclear[0]}, which may be a decimal or have a thousands "
                    "separator. Save the boxes as whole pixels, without separators."
                )
            numbers = [row.cells[name].replace(",", ".") for name in names]
            box = _box(numbers, where, corners=names in _CORNERS)
            if max(box) > 1 > min(box.width, box.height):
                raise InputError(f"{where} has the box {numbers}, with no width of even a pixel.")
            return box
    return crop_in(row, file)


def _area(box: Box) -> float:
    return box.width * box.height


def _box(values: Any, where: str, *, corners: bool = False) -> Box:
    try:
        x, y, width, height = (float(f"{float(value):.6g}") for value in values)
        box = Box(x, y, width - x * corners, height - y * corners)
    except (TypeError, ValueError):
        raise InputError(f"{where} has the box {values}, which is not four numbers.") from None
    if not all(map(math.isfinite, box)) or min(box.width, box.height) <= 0:
        raise InputError(f"{where} has the box {values}, which has no width or no height.")
    return box


def _of_detector(content: bytes, file: Path) -> list[tuple[str, Box, float]] | None:
    """Each detection's photo, box and confidence; None if this is no detector's file."""
    try:
        document = json.loads(content)
    except ValueError as error:
        if b'"images"' in content[:100_000] and file.suffix.lower() == ".json":
            raise InputError(f"{file} is not valid JSON: {error}.") from None
        return None
    if not isinstance(document, dict) or "images" not in document:
        return None
    try:
        return [
            (name, _box(one["bbox"], f"{file}, for {name},"), confidence)
            for name, one in _detections(document)
            if (confidence := float(one.get("conf", one.get("score", 1)))) >= LEAST_CONFIDENCE
            and one.get("bbox")
            and all(one["bbox"][2:])
        ]
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{file} is neither in MegaDetector's form nor in COCO's: {error!r}."
        ) from None


def _detections(document: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    if "annotations" in document:
        names = {image["id"]: image["file_name"] for image in document["images"]}
        return ((names[one["image_id"]], one) for one in document["annotations"])
    images = document["images"]
    return ((image["file"], one) for image in images for one in image.get("detections") or ())
