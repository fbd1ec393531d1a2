"""The contact sheet's Jinja template. Every name in it is escaped."""

SIGNATURE = '<meta name="generator" content="anyway-jax predict">'

TEMPLATE = """<!DOCTYPE html>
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
    {{ section.shown | length }} most and least certain are shown{% endif %}</small></h3>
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
<p>The most typical photo of each large unknown group, and the closest calls between classes.</p>
<div class="grid">
  {% for row in suggested %}
  {% set note %}
    {% if row.known %}<bdi>{{ row.label }}</bdi> or <bdi>{{ row.second }}</bdi>?
    {% else %}<b>Group {{ row.group }}</b>, {{ photos(group_sizes[row.group]) }}{% endif %}
  {% endset %}
  {{ card(row, note) }}
  {% endfor %}
</div>
{% endif %}
<h2>Known classes</h2>
<p>The most certain photos come first.</p>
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
