"""One self-contained HTML page that shows how the photos were sorted."""

import base64
import collections
import dataclasses
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from anyway_jax import storage
from anyway_jax.datasets.names import reading_order
from anyway_jax.errors import InputError
from anyway_jax.photos.embedding.boxes import Box
from anyway_jax.photos.embedding.images import as_jpeg
from anyway_jax.photos.table import SortedPhoto
from anyway_jax.progress import progress

MAX_THUMBNAILS = 3000
"""Keeps the page near 20 MB. Beyond it, the largest sections show their least certain."""

_SIDE = 176
_SECOND = "\N{EM SPACE}second group"
_MAX_SECTIONS = 200  # of classes, and of groups


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Section:
    title: str
    total: int
    shown: list[SortedPhoto]
    examples: Sequence[Path]


def write_contact_sheet(
    page: Path,
    rows: Sequence[SortedPhoto],
    *,
    classes: Mapping[str, Sequence[Path]],
    table: Path,
    problems: list[str],
) -> None:
    """Replaces `page`. It loads nothing from outside, and holds no script.

    `classes` has a few labelled photos of each class.
    """
    import jinja2

    by_class: dict[str, list[SortedPhoto]] = {}
    for name in sorted(classes, key=reading_order):
        by_class |= {name: [], name + _SECOND: []}
    by_group: dict[int, list[SortedPhoto]] = collections.defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.answered, row.confidence, row.familiarity)):
        title = row.label + _SECOND * row.in_second_group
        (by_class[title] if row.group is None else by_group[row.group]).append(row)
    by_class = {title: own for title, own in by_class.items() if own or title in classes}
    groups = {f"Group {n}": by_group[n] for n in sorted(by_group) if len(by_group[n]) > 1}
    if alone := [members[0] for members in by_group.values() if len(members) == 1]:
        groups = _largest(groups) | {"Each on its own": alone}
    by_class, groups = _largest(by_class), _largest(groups)
    limit = _fair_share([len(members) for members in (*by_class.values(), *groups.values())])
    sections = [
        [
            _Section(
                title=title, total=len(own), shown=own[:limit], examples=examples.get(title, ())
            )
            for title, own in kind.items()
        ]
        for kind, examples in (
            (by_class, {title: classes[title.removesuffix(_SECOND)] for title in by_class}),
            (groups, {}),
        )
    ]
    suggested = sorted((row for row in rows if row.label_next), key=lambda row: row.label_next or 0)
    shown = [*suggested, *(row for kind in sections for section in kind for row in section.shown)]
    labelled = dict.fromkeys(path for section in sections[0] for path in section.examples)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    text = environment.from_string(_TEMPLATE).render(
        signature=_SIGNATURE,
        total=len(rows),
        known=sum(row.known for row in rows),
        listed=sum(section.total for kind in sections for section in kind),
        table=table.name,
        lines={row.path: line for line, row in enumerate(rows, 2)},
        suggested=suggested,
        classes=sections[0],
        groups=sections[1],
        thumbnails=_thumbnails(labelled | {row.path: row.box for row in shown}),
        problems=problems,
    )
    storage.write_text(page, text.encode(errors="replace").decode())


def is_contact_sheet(path: Path) -> bool:
    """Whether `write_contact_sheet` wrote the file."""
    with path.open("rb") as file:
        return _SIGNATURE.encode() in file.read(1000)


def _largest(sections: dict[str, list[SortedPhoto]]) -> dict[str, list[SortedPhoto]]:
    kept = set(sorted(sections, key=lambda title: -len(sections[title]))[:_MAX_SECTIONS])
    return {title: rows for title, rows in sections.items() if title in kept}


def _fair_share(sizes: list[int]) -> int:
    """The most thumbnails that any one section may show."""
    left = MAX_THUMBNAILS
    for index, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - index)):
            return max(share, 1)
        left -= size
    return MAX_THUMBNAILS


def _thumbnails(boxes: Mapping[Path, Box | None]) -> dict[Path, str]:
    made = {}
    with ThreadPoolExecutor(4) as threads, progress("Making thumbnails", len(boxes)) as advance:
        for path, text in zip(boxes, threads.map(_thumbnail, boxes, boxes.values()), strict=True):
            made[path] = text
            advance()
    return made


def _thumbnail(path: Path, box: Box | None) -> str:
    try:
        return base64.b64encode(as_jpeg(path, _SIDE, box, quality=70)).decode()
    except InputError:  # It was moved after it was embedded. Its caption still shows.
        return ""


_SIGNATURE = '<meta name="generator" content="anyway-jax predict">'

_TEMPLATE = """<!DOCTYPE html>
{% macro photos(n) %}{{ "{:,}".format(n) }} photo{{ "" if n == 1 else "s" }}{% endmacro %}
{% macro card(row, note) %}
<figure title="{{ row.path }}">
  <img alt="{{ row.path.name }}" loading="lazy"
       src="data:image/jpeg;base64,{{ thumbnails[row.path] }}">
  <figcaption>
    <bdi class="file">{{ row.path.name }}</bdi>
    <span class="line">row {{ lines[row.path] }}</span>
    <span class="note">{{ note }}</span>
  </figcaption>
</figure>
{% endmacro %}
{% macro cards(rows) %}
<div class="grid">
  {% for row in rows %}
  {% set note %}
    {% if row.answered %}your label
    {% elif not row.known %}nearest: <bdi>{{ row.label }}</bdi>
    {% elif row.confidence < 0.7 and row.second %}
    <b>{{ "%.0f" % (100 * row.confidence) }}%</b>, or <bdi>{{ row.second }}</bdi>
    {% else %}{{ "%.0f" % (100 * row.confidence) }}%{% endif %}
  {% endset %}
  {{ card(row, note) }}
  {% endfor %}
</div>
{% endmacro %}
{% macro sections(kind, items) %}
{% for section in items %}
<section id="{{ kind }}-{{ loop.index }}">
  <h3><bdi>{{ section.title }}</bdi> <small>{{ photos(section.total) }}
    {%- if section.shown | length < section.total %}, of which the
    {{ section.shown | length }} least certain are shown{% endif %}</small></h3>
  {% if section.examples %}
  <div class="examples"><span>Your labels</span>
    {% for path in section.examples %}
    <img alt="{{ path.name }}" src="data:image/jpeg;base64,{{ thumbnails[path] }}">
    {% endfor %}
  </div>
  {% endif %}
  {{ cards(section.shown[:24]) }}
  {% if section.shown | length > 24 %}
  <details><summary>{{ section.shown | length - 24 }} more</summary>
    {{ cards(section.shown[24:]) }}
  </details>
  {% endif %}
</section>
{% endfor %}
{% endmacro %}
{% macro links(kind, items) %}
{% for section in items %}
<a class="{{ kind }}" href="#{{ kind }}-{{ loop.index }}"><bdi>{{ section.title }}</bdi>
  <small>{{ section.total }}</small></a>
{% endfor %}
{% endmacro %}
<html lang="en">
<head>
<meta charset="utf-8">
{{ signature | safe }}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{{ photos(total) }}, sorted</title>
<style>
  :root { color-scheme: light dark; --page: #fff; --ink: #1c2024; --dim: #5c636b;
          --tile: #f1f3f5; --accent: #0b5cad; --warm: #9a4a00; }
  @media (prefers-color-scheme: dark) {
    :root { --page: #15181b; --ink: #e8eaed; --dim: #a2a9b1;
            --tile: #23272c; --accent: #7db8f5; --warm: #f2b070; }
  }
  body { max-width: 84rem; margin: 0 auto; padding: 1rem 1.25rem 3rem; overflow-wrap: anywhere;
         font: 15px/1.45 system-ui, sans-serif; background: var(--page); color: var(--ink); }
  h2 { margin: 2.2rem 0 .2rem; padding-top: 1rem; border-top: 1px solid var(--tile); }
  h3 { margin: 1.4rem 0 .5rem; }
  p { margin: .2rem 0 .8rem; }
  p, small, .line, .note { color: var(--dim); font-weight: normal; }
  b { color: var(--warm); }
  nav { display: flex; flex-wrap: wrap; gap: .4rem; max-height: 11rem; overflow-y: auto; }
  nav a { padding: .2rem .7rem; border-radius: 1rem; background: var(--tile);
          color: var(--accent); text-decoration: none; }
  nav a.group { color: var(--warm); }
  summary { margin: .6rem 0; color: var(--accent); cursor: pointer; }
  .grid { display: grid; gap: .6rem;
          grid-template-columns: repeat(auto-fill, minmax(11rem, 1fr)); }
  figure { margin: 0; border-radius: 6px; overflow: hidden; background: var(--tile); }
  img { display: block; width: 100%; aspect-ratio: 1; object-fit: contain; }
  figcaption { display: grid; grid-template-columns: 1fr auto; gap: 0 .4rem;
               padding: .3rem .45rem .4rem; font-size: .8rem; }
  .examples { display: flex; flex-wrap: wrap; gap: .4rem; align-items: center; color: var(--dim);
              position: sticky; top: 0; padding: .4rem 0; background: var(--page); }
  .examples img { width: min(6.5rem, 14vw); border-radius: 6px; background: var(--tile); }
  .note { grid-column: 1 / -1; }
  .line { white-space: nowrap; }
</style>
</head>
<body>
<h1>{{ photos(total) }}, sorted</h1>
<p>{{ "{:,}".format(known) }} of a known class, {{ "{:,}".format(total - known) }} unknown.
  To correct a photo or name a new class, fill the <code>corrected</code> cell of its row in
  <code>{{ table }}</code>, and give that file to <code>anyway-jax fit</code>.
  {% if listed < total %}Only the largest classes and groups are shown.{% endif %}</p>
<nav aria-label="Classes and groups">{{ links("class", classes) }}{{ links("group", groups) }}</nav>
{% if suggested %}
<h2>Most worth labelling next</h2>
<p>The most typical photo of each large cluster that has no label, then the closest calls.</p>
<div class="grid">
  {% for row in suggested %}
  {% set note %}
    {% if row.stands_for %}<b>Typical of {{ photos(row.stands_for) }}</b>
    {% else %}<bdi>{{ row.label }}</bdi>
    {%- if row.second %} or <bdi>{{ row.second }}</bdi>{% endif %}?
    {% endif %}
  {% endset %}
  {{ card(row, note) }}
  {% endfor %}
</div>
{% endif %}
<h2>Known classes</h2>
<p>The least certain photos come first. A second group lies apart from its class's labelled
  photos, and may be another class.</p>
{{ sections("class", classes) }}
<h2>Discovered groups</h2>
<p>{{ "Photos unlike every labelled class, grouped by likeness." if groups
      else "No photo is unknown." }}</p>
{{ sections("group", groups) }}
{% if problems %}
<h2>Files not used</h2>
<ul>{% for problem in problems %}<li>{{ problem }}</li>{% endfor %}</ul>
{% endif %}
</body>
</html>
"""
