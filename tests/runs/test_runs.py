"""Run folders: what they hold, what continues them, and what is refused."""

import json
import shutil
from pathlib import Path

import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import safetensors.numpy
from PIL import Image

import anyway_jax
from anyway_jax import InputError, RunError
from anyway_jax.runs import evaluating
from anyway_jax.training.checkpoints import Checkpoints
from tests import tiny


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.workdir, tmp_path / "moved run")


def results(path):
    return json.loads(path.read_bytes())


def edit(path, change):
    document = results(path)
    change(document)
    path.write_text(json.dumps(document))


@pytest.mark.slow
def test_a_run_folder_holds_what_the_docs_promise(tiny_run):
    folder = tiny_run.workdir
    [row] = results(folder / "results.json")["results"]
    expected = {
        "protocol": "episodic",
        "dataset": "folder",
        "split": "test",
        "seed": 0,
        "way": 3,
        "shot": 1,
    }
    expected |= {"unlabelled": 0, "distractors": 0, "episodes": 8, "transductive": False}
    assert row.items() >= expected.items()
    assert row["accuracy"] == pytest.approx(np.mean(row["scores"]), abs=1e-6)
    assert row["fingerprint"] == results(folder / "config.json")["fingerprints"]["test"]
    assert (
        results(folder / "results.json")["format"] == 1
        and results(folder / "config.json")["format"] == 2
    )
    logged = [(row["split"], row["step"]) for row in tiny.history(folder)]
    assert sorted(logged) == [("train", n) for n in (4, 8, 12, 16, 20)] + [
        ("val", n) for n in (5, 10, 15, 20)
    ]
    assert b"val/score" in next((folder / "tensorboard").iterdir()).read_bytes()

    learner, variables = anyway_jax.load(folder)
    jax.tree.map(np.testing.assert_array_equal, variables, tiny_run.model.variables)
    stored = safetensors.numpy.load_file(folder / "weights.safetensors")
    np.testing.assert_array_equal(
        stored["params/head/kernel"], variables["params"]["head"]["kernel"]
    )
    assert not learner.transductive


@pytest.mark.slow
def test_a_longer_run_continues_exactly_past_a_half_written_and_a_damaged_checkpoint(
    tiny_run, tiny_data, tmp_path
):
    folder = tmp_path / "run"
    anyway_jax.train(tiny.config(tiny_data, train__steps=12, train__checkpoint_seconds=0), folder)
    first_results = results(folder / "results.json")["results"]
    shutil.copytree(folder / "checkpoints/12", folder / "checkpoints/13.orbax-checkpoint-tmp")
    shutil.rmtree(folder / "checkpoints/12/arrays")
    with (folder / "metrics.jsonl").open("a") as log:
        log.write('{"format": 1, "step": 1')

    outcome = anyway_jax.train(tiny.config(tiny_data), folder)
    assert tiny.history(folder) == tiny.history(tiny_run.workdir)
    assert outcome.model.digest == tiny_run.model.digest
    document = results(folder / "results.json")
    assert document["results"] == tiny_run.results
    assert first_results[0] in document["earlier"] + document["results"]


@pytest.mark.slow
def test_best_weights_are_those_of_an_early_peak(tiny_data, tmp_path):
    # The rate leaps at step 10, which wrecks what was learned.
    leap = {"schedule": "steps", "decay_at": (10,), "decay_factor": 500.0}
    config = tiny.config(tiny_data, optimizer=leap, eval__split="val")
    outcome = anyway_jax.train(config, tmp_path)
    scores = {row["step"]: row["score"] for row in tiny.history(tmp_path) if row["split"] == "val"}
    assert outcome.model.step == max(scores, key=scores.get) < 20
    assert anyway_jax.evaluate(tmp_path)[0]["accuracy"] == pytest.approx(max(scores.values()))
    assert max(scores.values()) > scores[20]


def test_a_finished_run_that_moved_with_its_data_is_not_trained_or_tested_again(
    run, tiny_run, tiny_data, tmp_path, monkeypatch
):
    monkeypatch.setattr(evaluating.Evaluation, "run", None)
    moved = shutil.copytree(tiny_data, tmp_path / "elsewhere")
    assert anyway_jax.train(tiny.config(moved), run).results == tiny_run.results
    assert results(run / "config.json")["data"]["dir"] == str(moved)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"learner__inner_rate": 0.1, "seed": 4},
            "seed is 0 there and 4 now; learner.inner_rate is 0.5 there",
        ),
        ({"learner__name": "protonet"}, "learner.name is 'maml' there and 'protonet' now"),
        ({"train__steps": 10}, "already at step 20"),
    ],
)
def test_a_conflicting_config_is_refused_and_nothing_is_overwritten(
    run, tiny_data, changes, message
):
    before = tiny.contents(run)
    with pytest.raises(InputError, match=message):
        anyway_jax.train(tiny.config(tiny_data, **changes), run)
    assert tiny.contents(run) == before


def test_changed_data_is_refused_in_training_and_noted_in_evaluation(
    run, tiny_data, tmp_path, capsys
):
    changed, before = shutil.copytree(tiny_data, tmp_path / "changed"), tiny.contents(run)
    Image.new("L", (4, 4), 9).save(changed / "test/test0/0.png")
    with pytest.raises(InputError, match="fingerprint of its test split differs"):
        anyway_jax.train(tiny.config(changed), run)
    assert tiny.contents(run) == before
    (run / "classes.json").unlink()  # As in an earlier release's run, whose data is then gone.
    stored = (run / "config.json").read_text()
    (run / "config.json").write_text(stored.replace(str(tiny_data), str(tmp_path / "gone")))
    anyway_jax.evaluate(run, {"eval.data.dir": changed})
    assert "nothing tells which classes it was trained on" in capsys.readouterr().err


def test_a_live_folder_and_a_folder_without_checkpoints_are_refused(run, tiny_data):
    with filelock.FileLock(run / ".train.lock"), pytest.raises(InputError, match="Another process"):
        anyway_jax.train(tiny.config(tiny_data), run)
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(InputError, match="weights but no checkpoint"):
        anyway_jax.train(tiny.config(tiny_data), run)


def test_a_failed_save_stops_the_run_and_keeps_the_last_checkpoint(run, tiny_data, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(ocp.CheckpointManager, "save", full_disk)
    with pytest.raises(RunError, match=r"checkpoint of step 21 .*No space left"):
        anyway_jax.train(tiny.config(tiny_data, train__steps=40, train__checkpoint_seconds=0), run)
    assert Checkpoints(run / "checkpoints").steps() == [20]


@pytest.mark.slow
def test_a_non_finite_loss_names_its_step_and_leaves_good_weights(tiny_data, tmp_path):
    leap = {"schedule": "steps", "decay_at": (7,), "decay_factor": float("inf")}
    with pytest.raises(RunError, match="not finite at step 8"):
        anyway_jax.train(tiny.config(tiny_data, optimizer=leap), tmp_path)
    assert Checkpoints(tmp_path / "checkpoints").steps() == [7]
    assert all(
        np.isfinite(leaf).all() for leaf in jax.tree.leaves(anyway_jax.load(tmp_path).variables)
    )


@pytest.mark.slow
def test_evaluation_never_destroys_earlier_results(run, tiny_run, tmp_path):
    weights, out = (run / "weights.safetensors").read_bytes(), tmp_path / "new folder/scores.json"
    longer = anyway_jax.evaluate(run, {"eval.learner.inner_steps": 0})
    assert longer[0]["settings"] == {"inner_steps": 0}
    assert longer[0]["accuracy"] < tiny_run.results[0]["accuracy"]
    assert anyway_jax.evaluate(run, out=out) == tiny_run.results
    other = anyway_jax.evaluate(run, {"eval.seed": 1}, out=out)
    assert results(out) == {"format": 1, "results": other, "earlier": tiny_run.results}
    assert results(run / "results.json")["results"] == tiny_run.results + longer
    with pytest.raises(InputError, match="another kind of file"):
        anyway_jax.evaluate(run, out=run / "config.json")
    with pytest.raises(InputError, match=r"only eval\.\* keys"):
        anyway_jax.evaluate(run, {"learner.inner_steps": 3})
    assert (run / "weights.safetensors").read_bytes() == weights


@pytest.mark.slow
def test_a_new_head_is_trained_on_a_frozen_encoder_in_a_derived_folder(
    tiny_run, tiny_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    start = {"init_from": tiny_run.workdir, "freeze": ("encoder",), "steps": 3}
    outcome = anyway_jax.train(tiny.config(tiny_data, train=start, learner__outputs=3))
    old, new = (one.model.variables["params"] for one in (tiny_run, outcome))
    jax.tree.map(np.testing.assert_array_equal, new["encoder"], old["encoder"])
    assert new["head"]["kernel"].shape == (6, 3)
    assert outcome.workdir.match("runs/maml-folder-*")
    assert (
        anyway_jax.train(
            tiny.config(tiny_data, train={**start, "steps": 4}, learner__outputs=3)
        ).workdir
        == outcome.workdir
    )
    with pytest.raises(InputError, match="same encoder"):
        anyway_jax.train(tiny.config(tiny_data, train=start, encoder__features=5))


def test_keys_added_later_are_filled_and_newer_or_damaged_files_are_named(run, tiny_data):
    edit(
        run / "config.json",
        lambda config: (config["learner"].pop("ensemble"), config.pop("execution")),
    )
    assert anyway_jax.load(run).config.learner.ensemble == "logits"
    (run / "weights.safetensors").write_bytes(b"<html>")
    with pytest.raises(InputError, match=r"weights\.safetensors is damaged"):
        anyway_jax.load(run)
    assert anyway_jax.train(tiny.config(tiny_data), run).model.digest == anyway_jax.load(run).digest
    edit(run / "config.json", lambda config: config.update(format=99))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        anyway_jax.load(run)


@pytest.mark.slow
def test_every_protocol_runs_from_a_config(tmp_path, tiny_data):
    names = ("episodic", "all_classes", "many_shot", "clustering", "discovery")
    config = tiny.config(
        tiny.write_folder(tmp_path / "data", {"all": 5}, size=40) / "all",
        data__split_by="image",
        learner={"name": "bande"},
        train={"steps": 2, "unlabelled": 1, "distractors": 1, "labelled_fraction": 0.5},
        eval={"protocols": names, "ways": (2,), "episodes": 2, "images_per_class": 2},
    )
    rows = anyway_jax.train(config, tmp_path / "run").results
    assert [(row["protocol"], row["way"]) for row in rows] == list(
        zip(names, (2, 5, 5, 2, 2), strict=True)
    )
    assert anyway_jax.evaluate(tmp_path / "run") == rows
    assert [row["transductive"] for row in rows] == [False, False, False, True, True]
    with pytest.raises(InputError, match="only the initial value of params/head"):
        anyway_jax.load(tmp_path / "run", {"eval.learner.variance": 50})
    with pytest.raises(InputError, match="split_by=image"):
        anyway_jax.train(tiny.config(tiny_data, eval__protocols="many_shot"), tmp_path / "other")


@pytest.mark.slow
def test_another_test_of_a_finished_run_leaves_its_model_as_it_was(run, tiny_data):
    changes = {"split": "all", "ways": (19,), "episodes": 1, "learner": {"inner_steps": 0}}
    outcome = anyway_jax.train(tiny.config(tiny_data, eval=changes | {"keep_seen": True}), run)
    assert (outcome.results[0]["split"], outcome.results[0]["way"]) == ("all", 8 + 5 + 6)
    assert isinstance(outcome.model.variables["params"]["head"]["bias"], jax.Array)
    assert anyway_jax.load(run).config.eval == tiny.config(tiny_data).eval


@pytest.mark.slow
def test_an_own_encoder_is_noticed_when_edited_and_found_when_moved(tiny_data, tmp_path, capsys):
    source = (
        Path(tiny.__file__).read_text().replace("use_bias=False", "use_bias=False, name='layer1.0'")
    )
    file, folder = tmp_path / "mine.py", tmp_path / "run"
    file.write_text(source)
    config = tiny.config(tiny_data, encoder__name=f"{file}:Tiny", train__steps=0)
    digest = anyway_jax.train(config, folder).model.digest
    assert "has changed" not in capsys.readouterr().err
    file.write_text(source + "# edited")
    assert anyway_jax.train(config, folder).model.digest == digest
    assert "mine.py:Tiny has changed" in capsys.readouterr().err
    file.rename(tmp_path / "away.py")
    with pytest.raises(InputError, match=r"needs .*mine\.py, which is gone"):
        anyway_jax.load(folder)
    (tmp_path / "away.py").rename(folder / "mine.py")
    assert anyway_jax.load(folder).digest == digest
