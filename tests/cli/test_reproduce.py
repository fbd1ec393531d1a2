"""anyway-jax reproduce: every table plans, and a small one runs to its end through a kill."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import anyway_jax
from anyway_jax import InputError, cli
from anyway_jax.reproducing import page, plan, recorded
from anyway_jax.reproducing.jobs import Job
from anyway_jax.reproducing.layout import Entry, Layout
from anyway_jax.reproducing.lookup import Found, row_for
from anyway_jax.runs.results import read_results
from tests import tiny

DOCS = Path(__file__).parents[2] / "docs" / "claims"


@pytest.fixture
def reproduce(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("anyway_jax.cli.reproduce.start_devices", lambda flags: None)

    def run(*words):
        status = cli.main(["reproduce", *words, f"--workdir={tmp_path}"])
        return status, capsys.readouterr().out

    return run


def test_every_table_has_a_dry_run_and_a_page_that_says_what_is_missing(reproduce, tmp_path):
    status, text = reproduce("any-way", "bande", "--dry-run")
    assert status == 0 and not list(tmp_path.iterdir())
    assert re.search(
        r"bande-omniglot-seed0 +0 of 20,000 +0 of 6 +\S+ \w+ +downloads omniglot", text
    )
    assert text.count("amaml-mini_imagenet_5shot-seed0") == 1  # Seven tables share it.
    status, text = reproduce("any-way", "bande", "--tables-only")
    assert status == 0 and len(list(tmp_path.glob("*.tex"))) == len(plan.LAYOUTS) == 21
    assert re.search(r"a-MAML \(1\) +\| no mini_imagenet data \(63.15\) ", text)
    assert re.search(r"Hard-Hard +\| \S+ ± \S+, recorded \(97\) ", text)
    assert "not run (99.5)" in text and "quoted (98.7)" in text
    for name in ("any-way-claims.md", "bande-claims.md"):
        here = re.sub(r"no \w+ data", "not run", (tmp_path / name).read_text("utf-8"))
        manual = (DOCS / name).read_text("utf-8")
        assert re.sub("--+| +", " ", here) == re.sub("--+| +", " ", manual), "See reproducing.md"


def test_each_cell_asks_for_a_row_that_its_test_gives(tmp_path):
    layouts = list(plan.find_layouts(["any-way", "bande"]).values())
    jobs = plan.plan_jobs(layouts, tmp_path, 1, {})
    for layout in layouts:
        if isinstance(layout, Layout):
            assert {len(cells) for _, cells in layout.lines} == {len(layout.headers) - 1}
        for entry in layout.entries():
            test = jobs[entry.run, 0].test_config(entry.test)
            ways = [entry.way] if test["eval.protocols"] == ("all_classes",) else test["eval.ways"]
            rows = [{"way": way, "shot": shot} for way in ways for shot in test["eval.shots"]]
            assert sum(bool(row_for(entry, [row])) for row in rows) == 1, entry
    assert len(plan.plan_jobs([layouts[1]], tmp_path, 3, {})) == 96


@pytest.mark.parametrize("ending", ["md", "tex", "png"])
def test_no_file_of_the_users_is_replaced(reproduce, tmp_path, ending):
    (own := tmp_path / f"bande-figure2a.{ending}").write_text("mine")
    assert reproduce("bande:figure2a", "--tables-only")[0] == 2 and own.read_text() == "mine"
    own.unlink()
    assert [reproduce("bande:figure2a", "--tables-only")[0] for _ in range(2)] == [0, 0]
    assert own.exists()


def test_a_cell_has_our_figure_beside_the_papers():
    def text(remark, *accuracies):
        rows = [{"accuracy": accuracy, "ci95": 0.005} for accuracy in accuracies]
        return page.cell_text(Entry(run="x", published=48.33), Found(rows, remark))

    assert text("", 0.471) == "47.10 ± 0.50 (48.33)"
    assert text("2 of 3 seeds", 0.46, 0.48) == "47.00 ± 1.41, 2 of 3 seeds (48.33)"


def test_a_table_runs_to_its_end_through_a_kill(reproduce, tiny_data, tmp_path, monkeypatch):
    changes = {"data.name": "folder", "data.dir": tiny_data, "data.image_size": 4}
    changes |= {"encoder.name": f"{tiny.__file__}:Tiny", "train.checkpoint_seconds": 0}
    changes |= {"train.steps": 40, "train.log_every": 1, "val.every": 20, "val.episodes": 4}
    changes |= {"train.labelled_fraction": 1, "eval.episodes": 6}
    for section in ("train", "eval"):
        changes |= {
            f"{section}.{key}": 2 for key in ("ways", "queries", "unlabelled", "distractors")
        }
    words = ["bande:table1", *(f"--config.{key}={value}" for key, value in changes.items())]
    command = [sys.executable, "-m", "anyway_jax.cli", "reproduce", *words, f"--workdir={tmp_path}"]
    first = tmp_path / "runs" / "bande-omniglot_hard_hard-seed0"
    with subprocess.Popen(command, env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"}) as process:
        while not list(first.glob("checkpoints/*[0-9]/commit_success.txt")):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not (first / "tests").exists()

    status, text = reproduce(*words, "--only=hard_hard")
    assert status == 0 and text.count("not run") == 2
    assert [row["step"] for row in tiny.history(first) if row["split"] == "train"] == [
        *range(1, 41)
    ]
    before = tiny.contents(first)
    assert reproduce(*words, f"--record={tmp_path / 'records'}")[0] == 2  # Its tests are changed.
    status, text = reproduce(*words)
    assert status == 0 and "not run" not in text and "presets in data.name=folder" in text
    assert tiny.contents(first) == before
    [row] = read_results(first / "results.json")["results"]
    assert f"{100 * row['accuracy']:.2f} $\\pm$" in (tmp_path / "bande-table1.tex").read_text()
    assert reproduce(*words, "--config.train.steps=50", "--tables-only")[1].count("not run") == 3

    monkeypatch.setattr(recorded, "FOLDER", tmp_path / "records")
    job = Job(preset="bande:omniglot_hard_hard", folder=first, changes=changes)
    recorded.write_record(job, recorded.FOLDER)
    status, text = reproduce("bande:table1", "--tables-only")
    assert f"{100 * row['accuracy']:.2f} ± {100 * row['ci95']:.2f}, recorded (97)" in text
    assert "40 of the preset's 20,000 updates on cpu, " in text and "`data.name=folder`" in text


def test_a_cell_is_never_of_other_data_or_of_other_starting_weights(tmp_path):
    for name, noise in (("easy", 0.0), ("hard", 1.0)):
        images, labels = tiny.arrays(30, noise=noise)
        np.savez(tmp_path / name, examples=images, labels=labels)
    changes = {"data.name": "arrays", "data.dir": tmp_path / "easy.npz", "train.steps": 0}
    changes |= {"encoder.name": f"{tiny.__file__}:Tiny", "val.episodes": 2, "eval.episodes": 2}
    changes |= {"train.ways": 3, "eval.ways": 3, "train.meta_batch": 1}

    def job(name, more, first=None):
        folder = tmp_path / "runs" / name
        return Job(preset="protonet", folder=folder, changes=changes | more, starts_from=first)

    first, fine_tuning = job("first", {}), {"train.init_from": "first"}
    for one in (first, job("second", fine_tuning, first)):
        one.finish()
        assert one.rows({})
    assert not job("first", {"data.dir": tmp_path / "hard.npz"}).rows({})
    assert not job("first", {"eval.data.dir": tmp_path / "hard.npz"}).rows({})
    assert job("first", {"data.dir": tmp_path / "gone.npz"}).rows({})
    job("first", {"train.steps": 2}).finish()
    assert not job("second", fine_tuning, first).rows({})
    with pytest.raises(InputError, match="first holds other weights"):
        anyway_jax.train(job("second", fine_tuning, first).config, tmp_path / "runs" / "second")
    job("second", fine_tuning, first).finish()
    assert job("second", fine_tuning, first).rows({})
    assert (tmp_path / "earlier_runs" / "second-1" / "results.json").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs a shell script")
def test_slurm_gets_an_element_for_each_chain_of_runs(reproduce, tmp_path, monkeypatch):
    (tmp_path / "sbatch").write_text('#!/bin/sh\necho "$@"\ncat\n')
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    words = "bande:figure2a", "--seeds=2", "--only=reptile", "--config.train.steps=9"
    status, text = reproduce(*words, "--slurm=--gpus=1 --time=2:00:00")
    assert status == 0 and re.search(r"--array=0,1 --output=\S+ --gpus=1 --time=2:00:00\n", text)
    assert (
        f"--config.train.steps=9 --workdir={tmp_path} --seeds=2 --only=reptile --element=" in text
    )
