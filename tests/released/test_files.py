"""What released commits wrote still opens, scores and resumes. Never write these files again.

A commit's folder holds two runs of four steps, what it logged on resuming them up to step eight,
a model fitted with the BANDE run as its encoder, and its predictions. `images.zip` is their data.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

import anyway_jax
from anyway_jax import FewShotClassifier, cli
from tests import tiny

HERE = Path(__file__).parent


@pytest.fixture(autouse=True, params=["78ef2d9", "4c126d1"])
def commit(request, tmp_path, monkeypatch):
    shutil.copytree(HERE / request.param, tmp_path, dirs_exist_ok=True)
    shutil.unpack_archive(HERE / "images.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in ("fit", "predict"):  # It would change settings for the whole process.
        monkeypatch.setattr(f"anyway_jax.cli.{name}.start_devices", lambda flags: None)


@pytest.mark.slow
@pytest.mark.parametrize("run", ["maml", "bande"])
def test_a_run_scores_as_it_did_and_resumes_as_it_would_have(run):
    (stored,) = json.loads(Path(run, "results.json").read_bytes())["results"]
    (row,) = anyway_jax.evaluate(run, {"eval.data.dir": "classes"}, out="again.json")
    assert (row["weights"], row["step"]) == (stored["weights"], stored["step"])
    assert row["scores"] == pytest.approx(stored["scores"], abs=1e-5)

    config = anyway_jax.load(run, {"data.dir": "classes", "train.steps": 8}).config
    anyway_jax.train(config, run)
    lines = Path(f"{run}-resumed.jsonl").read_bytes().splitlines()
    for found, expected in zip(tiny.history(Path(run)), map(json.loads, lines), strict=True):
        expected.pop("seconds_per_step", None)
        assert found["split"] == expected.pop("split")
        assert {key: found[key] for key in expected} == pytest.approx(expected, rel=2e-3)
    # Had it started afresh, the timings of the first steps would differ.
    assert Path(run, "metrics.jsonl").read_bytes().splitlines()[:4] == lines[:4]
    document = json.loads(Path(run, "results.json").read_bytes())
    assert stored in document["results"] + document["earlier"]


def test_the_runs_are_reported():
    table = anyway_jax.report(["maml", "bande"], "report", episodes=False)
    for run in ("maml", "bande"):
        (stored,) = json.loads(Path(run, "results.json").read_bytes())["results"]
        assert f"{100 * stored['accuracy']:.2f}" in table


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_model_predicts_as_it_did():
    assert cli.main(["predict", "pile", "--model=animals.model", "--out=again.csv"]) == 0
    for new, old in zip(rows_of("again.csv"), rows_of("predictions.csv"), strict=True):
        assert float(new["confidence"]) == pytest.approx(float(old.pop("confidence")), abs=2e-3)
        old.pop("label_next")  # Advice, which has become better.
        assert {column: new[column] for column in old} == old


@pytest.mark.parametrize("commit", ["4c126d1"], indirect=True)
def test_sorted_folders_are_known_as_ours(commit, capsys):
    before = tiny.contents(Path("sorted")).keys()
    assert cli.main(["predict", "pile", "--model=animals.model", "--folders=sorted"]) == 0
    assert "0 copied, 12 already right" in "".join(capsys.readouterr())
    assert tiny.contents(Path("sorted")).keys() == before


def test_the_model_keeps_its_labels_and_knows_its_run_again(capsys):
    loaded = FewShotClassifier.load("animals.model", encoder="bande")
    assert loaded.head_ == "lda" and "Chose LDA" in loaded.choice_
    assert "linear" not in loaded.choice_
    shutil.rmtree("labelled")  # Another encoder would have to see these again.
    line = ["fit", "--forget-class=otter", "--model=animals.model", "--encoder=bande"]
    assert cli.main(line) == 0
    assert "\n10 labelled and" in capsys.readouterr().out


def test_the_model_takes_another_reject_rate():
    line = ["predict", "pile", "--model=animals.model", "--out=again.csv", "--reject-rate=0"]
    assert cli.main(line) == 0 and {row["known"] for row in rows_of("again.csv")} == {"true"}


def test_corrections_in_the_table_are_added_to_the_model():
    table = Path("predictions.csv")
    table.write_text(table.read_text("utf-8").replace("false,0,,", "false,0,badger,"), "utf-8")
    assert cli.main(["fit", "predictions.csv", "--model=animals.model"]) == 0
    model = FewShotClassifier.load("animals.model")
    assert set(model.classes_) == {"heron", "otter", "Möwe", "badger"}
    assert model.predict(["pile/23-11.png", "pile/20-10.png"]).tolist() == ["badger", "heron"]
