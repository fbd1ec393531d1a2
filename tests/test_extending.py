"""Each part that the manual adds is a short file, and works through the command beside it."""

import csv
import re
import shlex
import shutil

import jax
import numpy as np
import pytest

import anyway_jax
from anyway_jax import cli
from tests import tiny
from tests.test_docs import python_blocks, text_of

PAGES = ("tutorial.md", "add-a-head.md", "add-a-step-rule.md", "extending.md")
TEXT = "".join(map(text_of, PAGES))
FILES = {name: code for page in PAGES for name, code in python_blocks(page) if f"={name}:" in TEXT}
COMMANDS = {name: re.search(rf"anyway-jax (.*{name}.*)", TEXT)[1] for name in FILES}
SHORT = {"train.steps": 6, "train.meta_batch": 1, "val.episodes": 4, "eval.episodes": 8}
SMALL = {"train.ways": 3, "train.shots": 1, "train.queries": 2, "eval.ways": 3, "eval.queries": 2}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    for name, code in FILES.items():
        (tmp_path / name).write_text(code, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def flags(changes):
    return [f"--config.{key}={value}" for key, value in changes.items()]


def reported(run):
    assert cli.main(["report", run, "--out=report"]) == 0
    with open("report/report.csv", encoding="utf-8") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def trained(name, data, **changes):
    """Runs the page's command on tiny data, and returns the model once it is in a report."""
    changes |= {"data.name": "folder", "data.dir": data, "data.image_size": 4}
    if name != "small_net.py":
        changes |= {"encoder.name": f"{tiny.__file__}:Tiny"}
    words = [*shlex.split(COMMANDS[name]), "--workdir=mine", *flags(SHORT | SMALL | changes)]
    assert cli.main(words) == 0
    assert {(row["run"], row["updates"]) for row in reported("mine")} == {("mine", "6")}
    return anyway_jax.load("mine")


def test_each_part_is_short():
    assert len(FILES) == 8 and max(len(code.splitlines()) for code in FILES.values()) < 30


@pytest.mark.slow
def test_a_head_trains_and_keeps_the_contract(tiny_data):
    assert 0 < abs(trained("matching.py", tiny_data).variables["params"]["head"]["scale"] - 5) < 0.1
    [code] = [code for name, code in python_blocks("add-a-head.md") if not name]
    exec(code, {})


def test_a_transductive_head_is_tested_on_a_maml_run(tiny_run):
    shutil.copytree(tiny_run.workdir, "runs/first")
    assert cli.main(shlex.split(COMMANDS["shifted.py"])) == 0
    own, shifted = reported("runs/first")
    assert shifted["run"] == "first, head=shifted.py:shifted, head.steps=2"
    assert (shifted["transductive"], shifted["reference"]) == ("True", own["run"])
    assert float(shifted["mean"]) > 0.8


@pytest.mark.slow
def test_a_step_rule_learns_its_rates(tiny_data):
    model = trained("learned_rates.py", tiny_data)
    assert model.variables["params"]["step_rule"]["heads"]["kernel"] != 0


@pytest.mark.slow
def test_the_tutorials_step_rule_clips_the_inner_step(tiny_data):
    from clipped import clipped

    assert anyway_jax.inner_loop(lambda w: 10 * w, 0.0, step_rule=clipped()) == pytest.approx(-0.5)
    assert trained("clipped.py", tiny_data).config.step_rule.name.endswith("clipped.py:clipped")


def test_an_augmentation_adds_its_noise():
    from mine import augment

    changed = augment(jax.random.key(0), np.full((4, 8, 8, 3), 0.5, np.float32))
    assert changed.std() == pytest.approx(0.02, rel=0.1)


@pytest.mark.slow
def test_a_source_gives_the_episodes_and_is_not_needed_to_load_the_run(tiny_data, tmp_path):
    model = trained("unequal.py", tiny_data, **{"source.most": 3})
    assert dict(model.config.source) | {"name": ""} == {"name": "", "way": 3, "most": 3}
    with pytest.raises(anyway_jax.InputError, match=r"9-way episode needs.*shapes of source"):
        anyway_jax.train(anyway_jax.make_config(model.config, {"source.way": 9}))
    changed = anyway_jax.make_config(model.config, {"source.most": 1})
    assert anyway_jax.train(changed, "other").model.digest != model.digest
    (tmp_path / "unequal.py").unlink()
    assert anyway_jax.load("mine").digest == model.digest


@pytest.mark.slow
def test_an_nnx_encoder_trains_its_weights_and_its_statistics(tiny_data):
    model = trained("small_net.py", tiny_data, **{"encoder.colours": 3})
    start = jax.jit(lambda: model.learner.init(jax.random.key(0), model.spec))()
    assert start["params"]["encoder"]["conv"]["kernel"].shape == (3, 3, 3, 8)
    for kind, layer, name in (("params", "conv", "kernel"), ("state", "norm", "var")):
        before, after = (one[kind]["encoder"][layer][name] for one in (start, model.variables))
        assert np.abs(after - before).max() > 1e-4


@pytest.mark.slow
def test_signals_train_from_a_loader_and_from_a_file_alike():
    from waves import waves

    parts = {split: waves(split) for split in ("train", "val", "test")}
    examples, labels = (np.concatenate(field) for field in zip(*parts.values(), strict=True))
    np.savez("waves.npz", examples=examples, labels=labels, splits=np.repeat(list(parts), 200))
    words = [*shlex.split(COMMANDS["waves.py"]), *flags(SHORT | SMALL | {"eval.shots": 1})]
    words += flags({"val.shots": 1})
    assert cli.main([*words, "--workdir=runs/loader"]) == 0
    file = {"data.name": "arrays", "data.dir": "waves.npz"}
    assert cli.main([*words, *flags(file), "--workdir=runs/file"]) == 0
    first, second = reported("runs")
    assert (first["dataset"], second["dataset"]) == ("arrays", "waves.py:waves")
    assert first["fingerprint"] == second["fingerprint"]
    assert float(first["mean"]) == float(second["mean"]) > 0.8
