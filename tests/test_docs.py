"""The manual's examples run, and its links lead somewhere, and its reference is complete."""

import inspect
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import anyway_jax

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def python_blocks(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r'```python(?: title="(.+?)")?\n(.*?)```', text, re.DOTALL)


def public_objects(package=anyway_jax):
    """What `__all__` names, there and in the sub-packages that it names."""
    found = {}
    for name in package.__all__:
        one = getattr(package, name)
        found |= (
            public_objects(one) if inspect.ismodule(one) else {f"{package.__name__}.{name}": one}
        )
    return found


def test_the_library_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for _, code in python_blocks("library.md"):
        exec(code, names)
    assert names["row"]["accuracy"] > 1 / 3


def test_the_example_of_an_augmentation_runs():
    [(_, code)], names = python_blocks("pretraining.md"), {}
    exec(code, names)
    changed = names["augment"](jax.random.key(0), np.full((4, 8, 8, 3), 0.5, np.float32))
    assert changed.std() == pytest.approx(0.02, rel=0.1)


def test_the_readmes_example_labels_its_queries():
    [(_, code)], names = python_blocks("../README.md"), {}
    exec(code, names)
    assert names["prediction"].log_probs.argmax(1).tolist() == [1, 0]


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    listed, public = re.findall(r"^::: (\S+)", text, re.MULTILINE), public_objects()
    assert set(listed) <= public.keys()
    shown = {id(public[name]) for name in listed}
    assert [name for name, one in public.items() if id(one) not in shown] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
