"""A photo as a JPEG that any browser shows."""

import io
from pathlib import Path

from anyway_jax.photos.embedding.boxes import Box
from anyway_jax.photos.embedding.images import open_subject


def as_jpeg(path: Path, side: int, box: Box | None = None, quality: int = 75) -> bytes:
    """The photo, or its box, within a square of that side."""
    image = open_subject(path, str(path), side, box)
    image.thumbnail((side, side))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
