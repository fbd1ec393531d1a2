"""One self-contained HTML page that shows how the photos were sorted."""

import base64
import collections
import dataclasses
import io
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jinja2

from anyway_jax import atomic
from anyway_jax.datasets.decoding import open_image
from anyway_jax.datasets.names import reading_order
from anyway_jax.errors import InputError
from anyway_jax.photos.contact_sheet_template import SIGNATURE, TEMPLATE
from anyway_jax.photos.prediction_table import SortedPhoto
from anyway_jax.progress import progress

MAX_THUMBNAILS = 3000
"""Keeps the page near 20 MB. Beyond it, the largest sections show their two ends."""

_SIDE = 176
_MAX_SECTIONS = 200  # of classes, and of groups


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Section:
    title: str
    total: int
    shown: list[SortedPhoto]


def write_contact_sheet(
    page: Path,
    rows: Sequence[SortedPhoto],
    *,
    classes: Iterable[str],
    table: Path,
    problems: list[str],
) -> None:
    """Replaces `page`. It loads nothing from outside, and holds no script."""
    by_class: dict[str, list[SortedPhoto]] = {
        name: [] for name in sorted(classes, key=reading_order)
    }
    by_group: dict[int, list[SortedPhoto]] = collections.defaultdict(list)
    for row in sorted(rows, key=lambda row: -row.confidence):
        (by_class[row.label] if row.group is None else by_group[row.group]).append(row)
    groups = {f"Group {n}": by_group[n] for n in sorted(by_group) if len(by_group[n]) > 1}
    if alone := [members[0] for members in by_group.values() if len(members) == 1]:
        groups = _largest(groups) | {"Each on its own": alone}
    by_class, groups = _largest(by_class), _largest(groups)
    limit = _fair_share([len(members) for members in (*by_class.values(), *groups.values())])
    sections = [[_section(*item, limit) for item in kind.items()] for kind in (by_class, groups)]
    suggested = sorted((row for row in rows if row.label_next), key=lambda row: row.label_next or 0)
    shown = [*suggested, *(row for kind in sections for section in kind for row in section.shown)]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    text = environment.from_string(TEMPLATE).render(
        signature=SIGNATURE,
        total=len(rows),
        known=sum(row.known for row in rows),
        listed=sum(section.total for kind in sections for section in kind),
        table=table.name,
        lines={row.path: line for line, row in enumerate(rows, 2)},
        suggested=suggested,
        classes=sections[0],
        groups=sections[1],
        group_sizes={number: len(members) for number, members in by_group.items()},
        thumbnails=_thumbnails(list(dict.fromkeys(row.path for row in shown))),
        problems=problems,
    )
    atomic.write_text(page, text.encode(errors="replace").decode())


def is_contact_sheet(path: Path) -> bool:
    """Whether `write_contact_sheet` wrote the file."""
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(1000)


def _largest(sections: dict[str, list[SortedPhoto]]) -> dict[str, list[SortedPhoto]]:
    kept = set(sorted(sections, key=lambda title: -len(sections[title]))[:_MAX_SECTIONS])
    return {title: rows for title, rows in sections.items() if title in kept}


def _fair_share(sizes: list[int]) -> int:
    """The most thumbnails that any one section may show."""
    left = MAX_THUMBNAILS
    for index, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - index)):
            return max(share, 2)
        left -= size
    return MAX_THUMBNAILS


def _section(title: str, rows: list[SortedPhoto], limit: int) -> _Section:
    shown = rows if len(rows) <= limit else rows[: limit // 2] + rows[-(limit // 2) :]
    return _Section(title=title, total=len(rows), shown=shown)


def _thumbnails(paths: list[Path]) -> dict[Path, str]:
    made = {}
    with ThreadPoolExecutor(4) as threads, progress("Making thumbnails", len(paths)) as advance:
        for path, thumbnail in zip(paths, threads.map(_thumbnail, paths), strict=True):
            made[path] = thumbnail
            advance()
    return made


def _thumbnail(path: Path) -> str:
    try:
        image = open_image(path, min_side=_SIDE)
    except InputError:  # It was moved after it was embedded. Its caption still shows.
        return ""
    image.thumbnail((_SIDE, _SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=70)
    return base64.b64encode(buffer.getvalue()).decode()
