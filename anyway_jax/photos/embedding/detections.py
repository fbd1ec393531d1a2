"""The JSON files of MegaDetector, SpeciesNet and COCO: each photo's boxes, and their rank."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from anyway_jax.errors import InputError

_LEAST_CONFIDENCE = 0.2
_OF_VERSION_4 = 0.8
_CATEGORIES = {"1": "animal", "2": "person", "3": "vehicle"}
_BYSTANDERS = ("person", "human", "vehicle")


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


def read_detections(content: bytes, file: Path) -> list[Listed] | None:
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
