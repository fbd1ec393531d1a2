"""Every notebook runs, at a small size and offline, in a kernel of its own."""

import copy
import os
import re
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

pytestmark = pytest.mark.slow

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
SMALL_ENCODER = {"channels": 4, "blocks": 2}


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs all cells once per set of parameters. Returns each pass's text, and its pictures."""
    scripts = Path(sys.executable).parent
    monkeypatch.setenv("PATH", f"{scripts}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))

    def run(name, *passes):
        notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
        groups = [with_parameters(notebook.cells, values) for values in passes]
        notebook.cells = [cell for group in groups for cell in group]
        nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
        return [shown(group) for group in groups]

    return run


def with_parameters(cells, values):
    cells = [copy.deepcopy(cell) for cell in cells if cell.cell_type == "code"]
    [settings] = [cell for cell in cells if "parameters" in cell.metadata.get("tags", ())]
    for name, value in values.items():
        assert f"{name} = " in settings.source
        settings.source += f"\n{name} = {value!r}"
    return cells


def shown(cells):
    outputs = [output for cell in cells for output in cell.outputs]
    pictures = sum("image/png" in output.get("data", ()) for output in outputs)
    texts = [one.get("text") or one.get("data", {}).get("text/plain", "") for one in outputs]
    return "".join(texts), pictures


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_installs_as_the_readme_says_and_shows_its_plots(path):
    assert f"test_{path.stem}" in globals()
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    [line] = re.findall(r"%pip .*", cells[0].source)
    assert line in (NOTEBOOKS.parent / "README.md").read_text(encoding="utf-8")
    text, pictures = shown(cells)
    assert pictures and path.stat().st_size < 200_000
    assert not re.search(r"(?<![\w.])/\w+/", text), "An output has a path of its machine."


def test_any_way_maml(execute):
    changes = {"encoder": SMALL_ENCODER, "train.ways": (3,), "train.meta_batch": 1}
    changes |= {"val.episodes": 4, "eval": {"ways": (3,), "episodes": 4}}
    small = {"DATA": "glyphs", "CHANGES": changes, "OTHER_WAYS": (2,)}
    (first, pictures), (second, _) = execute(
        "any_way_maml", small | {"STEPS": 2}, small | {"STEPS": 3}
    )
    assert re.findall(r"(\d+)-way: \d", first) == ["3", "2"]
    assert pictures == 2
    assert "Resuming" not in first
    assert "Resuming at step 2." in second


def test_bande_clusters(execute, optimised_children):
    [(text, pictures)] = execute("bande_clusters", {"DATA": "glyphs", "EPISODES": 8})
    known, unknown = map(float, re.findall(r"known ([\d.]+)%", text))
    assert known + unknown > 110  # Calling everything unknown gives 100.
    assert pictures == 2


def test_your_own_photos(execute, optimised_children):
    [(text, pictures)] = execute("your_own_photos", {})
    assert pictures == 1
    assert "of 90 photos are of known classes" in text
    assert re.search(r"^(\d)-\d+\.png sign \1$", text, re.MULTILINE)


def test_your_own_learner(execute):
    small = {"DATA": "glyphs", "ENCODER": SMALL_ENCODER}
    (first, _), (second, _) = execute(
        "your_own_learner", small | {"STEPS": 10}, small | {"STEPS": 20}
    )
    assert "Resuming" not in first
    assert "Resuming at step 10" in second
    assert float(re.search(r"1-shot: ([\d.]+)%", second)[1]) > 30


def test_pretrained_features(execute, optimised_children):
    [(text, pictures)] = execute("pretrained_features", {"METHOD": "protonet", "STEPS": 4})
    assert pictures == 1
    assert "Step 0, validation" in text and "95% interval" in text
