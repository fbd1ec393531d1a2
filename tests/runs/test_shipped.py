"""The models inside the package, and the records that the docs' tables come from."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anyway_jax
from anyway_jax import cli
from tests import tiny

RESULTS = Path(__file__).parents[2] / "results"
WEIGHTS = Path(anyway_jax.__file__).parent / "weights"
NAMES = ["amaml-mini-imagenet", "amaml-omniglot", "amaml-paper-cars", "amaml-paper-mini-imagenet"]
NAMES += ["amaml-unlimited-omniglot", "bande-omniglot"]
NAMES += ["variadic-mini-imagenet", "variadic-omniglot"]


def recorded(name):
    return json.loads((WEIGHTS / name / "results.json").read_bytes())["results"]


@pytest.mark.slow
def test_the_docs_tables_are_those_of_the_records():
    check = subprocess.run([sys.executable, RESULTS / "publish.py", "--check"], capture_output=True)
    assert check.returncode == 0, check.stderr.decode()


@pytest.mark.parametrize("name", [*NAMES, "variadic-omniglot-small"])
def test_a_shipped_model_is_the_one_that_was_measured(name):
    assert {row["weights"] for row in recorded(name)} == {anyway_jax.load(name).digest}
    assert (WEIGHTS / name / "weights.safetensors").stat().st_size < 2_000_000


@pytest.mark.slow
def test_a_shipped_model_repeats_its_recorded_scores(real_data, optimised_children, tmp_path):
    record = recorded("bande-omniglot")[0]
    command = [Path(sys.executable).with_name("anyway-jax"), "evaluate", "bande-omniglot"]
    changes = [f"--config.eval.data.dir={real_data('omniglot')}", "--config.eval.episodes=40"]
    subprocess.run([*command, *changes, f"--out={tmp_path / 'a.json'}"], check=True)
    [row] = json.loads((tmp_path / "a.json").read_bytes())["results"]
    assert row["fingerprint"] == record["fingerprint"]
    np.testing.assert_allclose(row["scores"], record["scores"][:40], atol=1e-5)


@pytest.mark.slow
def test_the_recommended_model_finds_unknown_classes_as_it_was_trained():
    glyphs = anyway_jax.datasets.load_split("glyphs", "test", image_size=32)
    pool = anyway_jax.make_pool(glyphs.images[:400], glyphs.labels[:400])
    test = {"protocols": "discovery", "ways": 3, "shots": 1, "episodes": 8}
    [row] = anyway_jax.evaluate("variadic-omniglot", {"eval": test}, data={"test": pool})
    assert row["settings"] == {}
    assert min(row["known_accuracy"], row["unknown_accuracy"]) > 0.6


@pytest.mark.slow
def test_evaluating_by_name_leaves_the_package_alone(tiny_data, tmp_path, capsys):
    before = tiny.contents(WEIGHTS)
    changes = {"data.name": "folder", "data.dir": tiny_data, "ways": 3, "shots": 1, "queries": 2}
    words = [f"--config.eval.{key}={value}" for key, value in (changes | {"episodes": 4}).items()]
    assert cli.main(["evaluate", "variadic-omniglot", *words]) == 0
    assert "accuracy %" in capsys.readouterr().out
    assert cli.main(["evaluate", "variadic-omniglot", *words, f"--out={tmp_path / 'a.json'}"]) == 0
    assert json.loads((tmp_path / "a.json").read_bytes())["results"][0]["way"] == 3
    assert tiny.contents(WEIGHTS) == before


def test_the_users_own_folder_comes_before_a_shipped_name(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bande-omniglot").symlink_to(tiny_run.workdir)
    assert anyway_jax.load("bande-omniglot").digest == tiny_run.model.digest
    with pytest.raises(anyway_jax.InputError, match=f"a shipped model: {', '.join(NAMES)}. The"):
        anyway_jax.load("bande-omniglott")


def test_earlier_names_of_shipped_models_still_mean_their_weights():
    assert (
        anyway_jax.load("variadic-omniglot-2").digest == recorded("variadic-omniglot")[0]["weights"]
    )
    stored = anyway_jax.load("amaml-unlimited-omniglot").config
    assert (
        stored.train.init_from
        == anyway_jax.load_config("amaml:omniglot_pretrained").train.init_from
    )
    start = anyway_jax.load(stored.train.init_from)
    assert (start.spec.input_shape, start.config.encoder.channels) == ((28, 28, 1), 64)
