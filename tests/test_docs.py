"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import anyway_jax
from anyway_jax.cli import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def text_of(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def python_blocks(page):
    return re.findall(r'```python(?: title="(.+?)")?\n(.*?)```', text_of(page), re.DOTALL)


def public_objects(package=anyway_jax):
    """What `__all__` names, there and in the sub-packages that it names."""
    found = {}
    for name in package.__all__:
        one = getattr(package, name)
        found |= (
            public_objects(one) if inspect.ismodule(one) else {f"{package.__name__}.{name}": one}
        )
    return found


@pytest.mark.slow
def test_the_library_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for _, code in python_blocks("library.md"):
        exec(code, names)
    assert names["prediction"].log_probs.argmax(1).tolist() == [1, 0]
    assert names["row"]["accuracy"] > 1 / 3
    assert names["outcome"].results[0]["accuracy"] > 0.5


@pytest.mark.slow
def test_the_clustering_example_runs():
    [(_, code)] = python_blocks("clustering.md")
    exec(code, {})


@pytest.mark.slow
def test_the_tutorials_sinusoid_learns_to_adapt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, names = dict(python_blocks("tutorial.md"))["sinusoid.py"], {}
    exec(code.replace("UPDATES = 10_000", "UPDATES = 1_000"), names)
    names["plt"].close()
    assert (tmp_path / "sinusoid.png").exists()
    before = after = 0
    for panel in names["panels"]:
        wave, _, start, adapted = (line.get_ydata() for line in panel.lines)
        before, after = before + abs(start - wave).mean(), after + abs(adapted - wave).mean()
    assert after < 0.7 * before


def test_the_reference_has_every_public_name():
    text = "".join(map(text_of, PAGES))
    listed, public = re.findall(r"^::: (\S+)", text, re.MULTILINE), public_objects()
    assert set(listed) <= public.keys()
    shown = {id(public[name]) for name in listed}
    assert [name for name, one in public.items() if id(one) not in shown] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", text_of(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_a_function_is_in_the_file_that_its_link_names():
    links = [
        (name, page.parent / path)
        for page in PAGES
        for name, path in re.findall(r"\[`(\w+)`\]\((\S+\.py)\)", text_of(page))
    ]
    assert "any_way_loss" in dict(links)
    for name, path in links:
        definitions = ast.parse(path.read_bytes()).body
        assert name in [getattr(one, "name", None) for one in definitions], f"{name} in {path}"


def test_the_presets_and_commands_that_the_manual_names_exist():
    text = "".join(text_of(page) for page in PAGES if page.name != "CHANGELOG.md")
    assert set(re.findall(r"anyway-jax ([a-z]+)", text)) <= COMMANDS.keys()
    configs = "|".join(path.stem for path in (ROOT / "configs").glob("[a-z]*.py"))
    presets = set(re.findall(rf"(?:--config=|`)((?:{configs}):(?!claims)[\w.]+)", text))
    assert "amaml:cars_1shot" in presets
    for preset in presets:
        anyway_jax.load_config(preset)
