"""Where the subject of each photo is: boxes from a table, MegaDetector, SpeciesNet or COCO."""

import contextlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from anyway_jax.datasets.folders.columns import NoLabelsError
from anyway_jax.datasets.folders.matching import locate
from anyway_jax.datasets.folders.table import Row, parse_table, table_bytes
from anyway_jax.errors import InputError

_OVERSHOOT = 1.1  # A detector's share may pass the edge, and no subject is this few pixels wide.
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}|[1-9]\.\d\d0")
_MARGIN = 1.15
_CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"))
_SIZES = (("x", "y", "width", "height"), ("x", "y", "w", "h"), ("left", "top", "width", "height"))
_FRAMES = (("imagewidth", "imageheight"), ("imgwidth", "imgheight"), ("width", "height"))
_SIDEWAYS = {5: ("swap",), 6: ("swap", "x"), 7: ("swap", "x", "y"), 8: ("swap", "y")}
_BOX_COLUMNS = "xmin, ymin, xmax and ymax, or x, y, width and height"

_LEAST_CONFIDENCE = 0.2
_OF_VERSION_4 = 0.8
_CATEGORIES = {"1": "animal", "2": "person", "3": "vehicle"}
_BYSTANDERS = ("person", "human", "vehicle")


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


class Listed(NamedTuple):
    """A photo as a file lists it.

    Attributes:
        name: Its path, as the file spells it.
        boxes: Each one's x, y, width and height, unchecked, and its rank. The highest wins.
        frame: The width and height that those numbers refer to, or None if the file does not say.
    """

    name: str
    boxes: list[tuple[Any, tuple[bool, float]]]
    frame: tuple[float, float] | None


def read_boxes(files: Iterable[Path]) -> dict[Path, Box]:
    """Each photo's surest box, or else its largest, from a detector's JSON or a table."""
    boxes: dict[Path, Box] = {}
    for file in files:
        content = table_bytes(file)
        photos = _read_detections(content, file)
        photos = _of_table(content, file) if photos is None else photos
        paths = locate([photo.name for photo in photos], file, None, search=True)
        ranked = [
            (rank, _in_units(values, photo, path, file), path)
            for photo, path in zip(photos, paths, strict=True)
            for values, rank in photo.boxes
        ]
        if paths and not any(path.is_file() for path in paths):
            raise InputError(
                f"No photo that {file} names is there, such as {paths[0]}. "
                "Put the file in the folder that holds the photos, or above it."
            )
        ranked.sort(key=lambda one: (one[0], one[1].width * one[1].height))
        boxes |= {path.resolve(): box for _, box, path in ranked}
    return boxes


def crop_in(row: Row, file: Path) -> Box | None:
    """The box that a prediction table records."""
    text = row.cells.get("cropbox")
    return _box(text.split(), f"Line {row.line} of {file}") if text else None


def _in_units(values: Any, photo: Listed, path: Path, file: Path) -> Box:
    """Shares wherever the frame is known, since they also hold for a resized copy."""
    where = f"{file}, for {photo.name},"
    box = _box(values, where)
    is_shares = photo.frame == (1, 1) or max(box) <= _OVERSHOOT
    frame = (1, 1) if is_shares else photo.frame
    if frame is None:
        return box
    sides = frame * 2
    ends = box.x, box.y, box.x + box.width, box.y + box.height
    left, top, right, bottom = (min(max(n / s, 0), 1) for n, s in zip(ends, sides, strict=True))
    if left == right or top == bottom or (is_shares and max(box) > 2):
        size = "shares of its sides" if is_shares else f"{frame[0]:g}×{frame[1]:g} pixels"
        raise InputError(f"{where} has the box {box}, which does not fit the photo, in {size}.")
    for turn in () if is_shares else _turns(path, frame):
        if turn == "swap":
            left, top, right, bottom = top, left, bottom, right
        elif turn == "x":
            left, right = 1 - right, 1 - left
        else:
            top, bottom = 1 - bottom, 1 - top
    return _box((left, top, right, bottom), where, corners=True)


def _turns(path: Path, frame: tuple[float, float]) -> tuple[str, ...]:
    """What stands a box upright, if its frame is that of a photo which is stored on its side."""
    with contextlib.suppress(Exception), Image.open(path) as image:  # Decoding reports a fault.
        if (image.width - image.height) * (frame[0] - frame[1]) > 0:
            return _SIDEWAYS.get(image.getexif().get(ExifTags.Base.Orientation, 1), ())
    return ()


def _of_table(content: bytes, file: Path) -> list[Listed]:
    """A table of boxes needs no labels, so a column of the boxes stands in for them."""
    rows: list[Row] = []
    for first, *_ in (*_CORNERS, *_SIZES):
        with contextlib.suppress(NoLabelsError):
            rows = parse_table(content, str(file), preferred=first).rows
            break
    found = [(row, *_box_in(row, file)) for row in rows]
    if not any(box for _, box, _ in found):
        raise InputError(f"{file} holds no box. A table needs the columns {_BOX_COLUMNS}.")
    # Among shares 1.000 is the edge, but among pixels it may be a thousand.
    if any(box and max(box) > _OVERSHOOT for _, box, _ in found):
        for row, box, names in found:
            _require_pixels(box, [row.cells[name] for name in names], f"Line {row.line} of {file}")
    # Beside the corners, a width and a height may also be the box's own.
    frames = [(_frame(row, names), box) for row, box, names in found if box and names]
    states_sizes = any(one and math.dist(one, box[2:]) > 2 for one, box in frames)
    return [
        Listed(row.path, [(box, (True, 1.0))], _frame(row, names) if states_sizes else None)
        for row, box, names in found
        if box
    ]


def _box_in(row: Row, file: Path) -> tuple[Box | None, tuple[str, ...]]:
    """The row's box, if the table has such columns and they are filled, and those columns."""
    for names in (*_CORNERS, *_SIZES):
        if all(name in row.cells for name in names) and any(row.cells[name] for name in names):
            cells, where = [row.cells[name] for name in names], f"Line {row.line} of {file}"
            if any(cell.isdigit() and len(cell) > 1 for cell in cells):
                _require_pixels(None, cells, where)
            numbers = [cell.replace(",", ".") for cell in cells]
            return _box(numbers, where, corners=names in _CORNERS), names
    return crop_in(row, file), ()


def _require_pixels(box: Box | None, cells: list[str], where: str) -> None:
    if unclear := list(filter(_THOUSANDS.fullmatch, cells)):
        raise InputError(
            f"{where} has {unclear[0]}, which may be a decimal or have a thousands "
            "separator. Save the boxes as whole pixels, without separators."
        )
    if box and max(box) > 1 and min(box.width, box.height) < 2:
        raise InputError(f"{where} has the box {cells}, with no width of even two pixels.")


def _frame(row: Row, taken: tuple[str, ...]) -> tuple[float, float] | None:
    """The photo's size, as TensorFlow's and Roboflow's tables state it beside the corners."""
    for names in _FRAMES:
        with contextlib.suppress(KeyError, ValueError):
            width, height = (float(row.cells[name]) for name in names if name not in taken)
            if 2 <= width < math.inf and 2 <= height < math.inf:
                return width, height
    return None


def _box(values: Any, where: str, *, corners: bool = False) -> Box:
    try:
        x, y, width, height = map(float, values)
    except (TypeError, ValueError):
        raise InputError(f"{where} has the box {values}, which is not four numbers.") from None
    numbers = x, y, width - x * corners, height - y * corners
    box = Box(*(float(f"{number:.6g}") for number in numbers))
    if not all(map(math.isfinite, box)) or min(box.width, box.height) <= 0:
        raise InputError(f"{where} has the box {values}, which has no width or no height.")
    return box


def _read_detections(content: bytes, file: Path) -> list[Listed] | None:
    """Every photo in the file, also those without a box. None if it is in none of these forms."""
    try:
        document = json.loads(content)
    except ValueError as error:
        is_json = file.suffix.lower() == ".json"
        if is_json and re.search(rb'"(images|predictions)"', content[:100_000]):
            raise InputError(f"{file} is not valid JSON: {error}.") from None
        return None
    if not isinstance(document, dict) or not {"images", "predictions"} & document.keys():
        return None
    try:
        if "images" not in document:
            return list(_of_detector(document, "predictions", "filepath"))
        if "annotations" in document:
            return _of_coco(document, file)
        return list(_of_detector(document, "images", "file"))
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{file} is neither in MegaDetector's form, nor in SpeciesNet's or COCO's: {error!r}."
        ) from None


def _of_detector(document: dict[str, Any], photos: str, path: str) -> Iterator[Listed]:
    """Boxes are shares. An animal outranks a person or a vehicle, however sure those are."""
    info = document.get("info") or {}
    is_version_4 = re.search(r"(?i)(md|megadetector)_?v4", str(info.get("detector")))
    stated = (info.get("detector_metadata") or {}).get("typical_detection_threshold")
    usual = _OF_VERSION_4 if is_version_4 else _LEAST_CONFIDENCE
    least = usual if stated is None else float(stated)
    if not 0 <= least <= 1:
        raise ValueError(f"its typical_detection_threshold is {stated}")
    categories = document.get("detection_categories") or _CATEGORIES
    for photo in document[photos]:
        boxes = []
        for one in photo.get("detections") or ():
            number, confidence = str(one.get("category", "1")), float(one.get("conf", 1))
            # An unlisted category is no detection, such as SpeciesNet's 0 for the whole image.
            if number in categories and confidence >= least and _has_area(one):
                is_subject = categories[number].lower() not in _BYSTANDERS
                boxes.append((one["bbox"], (is_subject, confidence)))
        yield Listed(str(photo[path]), boxes, (1, 1))


def _of_coco(document: dict[str, Any], file: Path) -> list[Listed]:
    """Boxes are pixels of the size that is stated. One object outranks a crowd."""
    photos = {}
    for image in document["images"]:
        frame = float(image.get("width") or 0), float(image.get("height") or 0)
        photos[image["id"]] = Listed(str(image["file_name"]), [], frame if min(frame) > 0 else None)
    annotations = document["annotations"]
    if annotations and not any(one.get("bbox") for one in annotations):
        raise InputError(f"{file} holds no box: its annotations have no bbox. Run a detector.")
    for one in annotations:
        score = float(one.get("conf", one.get("score", 1)))
        if score >= _LEAST_CONFIDENCE and _has_area(one):
            photos[one["image_id"]].boxes.append((one["bbox"], (not one.get("iscrowd"), score)))
    return list(photos.values())


def _has_area(one: dict[str, Any]) -> bool:
    return bool(one.get("bbox")) and all(one["bbox"][2:])
