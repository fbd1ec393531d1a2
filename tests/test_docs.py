"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest

import anyway_jax
from anyway_jax import cli

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r'```python(?: title="(.+?)")?\n(.*?)```', text, re.DOTALL)


@pytest.fixture
def own_method(tmp_path, monkeypatch):
    [(name, code)] = [block for block in python_blocks("library.md") if block[0]]
    (tmp_path / name).write_text(code, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path / name


def test_the_library_examples_run(own_method):
    names = {}
    for title, code in python_blocks("library.md"):
        if not title:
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


def test_a_method_in_a_short_file_of_its_own_trains_through_the_command(
    own_method, tiny_data, tmp_path
):
    assert len(own_method.read_text().splitlines()) < 40
    changes = {
        "learner.scale": 5,
        "encoder.blocks": 1,
        "encoder.channels": 4,
        "data.name": "folder",
        "data.dir": tiny_data,
        "data.image_size": 4,
        "train.steps": 5,
        "eval.ways": 5,
    }
    words = [f"--config.{key}={value}" for key, value in changes.items()]
    assert (
        cli.main(["train", f"--config={own_method}", f"--workdir={tmp_path / 'run'}", *words]) == 0
    )
    scale = float(anyway_jax.load(tmp_path / "run").variables["params"]["head"]["scale"])
    assert 0 < abs(scale - 5) < 0.1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
