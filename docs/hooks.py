"""Makes the manual's links to Python files work in the site, as they do in the repository.

Each linked file becomes a page. If a link's text is the name of a function or class, as in
[`vote`](../anyway_jax/methods/maml.py), it leads to that definition.
"""

import ast
import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
LINK = re.compile(
    r"\[(?P<text>`(?P<name>\w+)`|[^\]]+)\]\((?P<up>(?:\.\./)*)\.\./(?P<path>\S+\.py)\)"
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds the pages of source code."""
    names = defaultdict(set)
    for page in files.documentation_pages():
        for link in LINK.finditer(page.content_string):
            if (ROOT / link["path"]).exists():  # MkDocs reports the others as broken links.
                names[link["path"]].add(link["name"])
    for path, linked in names.items():
        content, hidden = source_page(path, linked), InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, f"source/{path}.md", content=content, inclusion=hidden))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Points the links at those pages."""

    def to_page(link: re.Match) -> str:
        anchor = f"#{link['name'].lower()}" if link["name"] else ""
        return f"[{link['text']}]({link['up']}source/{link['path']}.md{anchor})"

    return LINK.sub(to_page, markdown)


def source_page(path: str, linked: set[str]) -> str:
    """The whole file, with a heading before each definition that is linked to."""
    source = (ROOT / path).read_text(encoding="utf-8")
    lines = source.splitlines()
    headings = {0: f"# {path}"}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name in linked:
            first = min(one.lineno for one in (node, *node.decorator_list))
            headings[first - 1] = f"## `{node.name}`"
    parts = ["---\nhide: [navigation]\nsearch: {exclude: true}\n---"]
    for start, end in pairwise([*headings, len(lines)]):
        code = "\n".join(lines[start:end]).rstrip()
        parts += [headings[start], f'````python linenums="{start + 1}"\n{code}\n````']
    return "\n\n".join(parts)
