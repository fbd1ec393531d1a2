"""anyway-jax reproduce: every table plans, and a small one runs to its end through a kill."""

import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import chex
import numpy as np
import pytest

import anyway_jax
from anyway_jax import InputError, cli
from anyway_jax.reports.published import find_tables
from anyway_jax.runs.plan import Entry, Plan, PlannedRun, Table
from tests import tiny

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs" / "claims"
TABLES = """
from pathlib import Path
from anyway_jax.runs.plan import Entry, PlannedRun, Table

HERE = Path(__file__).parent
FIRST = PlannedRun(str(HERE / "config.py"), {first!r}, "first", records=HERE / "records")
SECOND = PlannedRun(FIRST.preset, dict(train=dict(init_from="first")), "second", FIRST)

def both():
    first = Entry(FIRST, published=48.33)
    cells = [first, Entry(FIRST).under(head__name="cosine"), Entry(SECOND)]
    return Table(title="Mine", headers="name first cosine second".split(), lines=[("ours", cells)])

TABLES = [both]
"""


@pytest.fixture
def reproduce(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("anyway_jax.cli.reproduce.start_devices", lambda flags: None)

    def run(*words):
        status = cli.main(["reproduce", *words, f"--workdir={tmp_path}"])
        return status, capsys.readouterr().out

    return run


@pytest.fixture
def own_table(reproduce, tmp_path):
    """Makes a table of a tiny run, another test of it and a run from it. Returns those cells."""

    def make(config, *words, first=None):
        tiny.write_config(tmp_path / "config.py", config)
        (tmp_path / "mine.py").write_text(TABLES.format(first=first or {}))
        status, make.text = reproduce(str(tmp_path / "mine.py"), *words)
        assert status == 0
        [line] = [line for line in make.text.splitlines() if line.startswith("| ours")]
        return [cell.strip() for cell in line.split("|")[2:-1]]

    return make


def results_in(folder):
    return json.loads((folder / "results.json").read_bytes())["results"]


def test_every_table_has_a_dry_run_and_a_page_that_says_what_is_missing(reproduce, tmp_path):
    status, text = reproduce("any-way", "bande", "--dry-run")
    assert status == 0 and not list(tmp_path.iterdir())
    assert re.search(
        r"bande-omniglot-seed0 +0 of 20,000 +0 of 6 +\S+ \w+ +downloads omniglot", text
    )
    assert text.count("amaml-mini_imagenet_5shot-seed0") == 1  # Seven tables share it.
    status, text = reproduce("any-way", "bande", "--tables-only")
    assert status == 0 and len(list(tmp_path.glob("*.tex"))) == 22
    assert re.search(r"a-MAML \(1\) +\| \S+ ± \S+, recorded \(63.15\) ", text)
    assert re.search(r"a-MAML \(5\) +\| no mini_imagenet data \(79.06\) ", text)
    assert re.search(r"Hard-Hard +\| \S+ ± \S+, recorded \(97\) ", text)
    assert "not run (99.5)" in text and "quoted (98.7)" in text
    for name in ("any-way-claims.md", "bande-claims.md"):
        here = re.sub(r"no \w+ data", "not run", (tmp_path / name).read_text("utf-8"))
        manual = (DOCS / name).read_text("utf-8")
        assert re.sub("--+| +", " ", here) == re.sub("--+| +", " ", manual), "See reproducing.md"


def test_each_cell_asks_for_a_row_that_its_test_gives(tmp_path):
    tables = find_tables(["any-way", "bande"])
    plan = Plan([one for table in tables.values() for one in table.entries()], tmp_path, [0], {})
    for table in tables.values():
        if isinstance(table, Table):
            assert {len(cells) for _, cells in table.lines} == {len(table.headers) - 1}
        for entry in (entry for entry in table.entries() if entry.run):
            test = plan.jobs[entry.run.name][0].test_config(entry.test)
            ways = [entry.way] if test["eval.protocols"] == ("all_classes",) else test["eval.ways"]
            rows = [{"way": way, "shot": shot} for way in ways for shot in test["eval.shots"]]
            assert sum(bool(entry.row_in([row])) for row in rows) == 1, entry
    assert len(Plan(tables["any-way:table2"].entries(), tmp_path, range(3), {}).chains) == 96


def test_a_table_of_the_manual_shows_its_records(reproduce):
    status, text = reproduce(f"{ROOT / 'results' / 'tables.py'}:bande_losses", "--tables-only")
    assert status == 0 and "73.47 ± 0.12, recorded" in text
    assert "20,000 updates on cpu: `bande-paper-seed0`, `bande-algorithm1-seed0`" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bande:tabel1"], "Did you mean bande:table1"),
        (["bande:figure1"], "is a drawing"),
        (["bande:table1", "--only=nothing"], "Their names are like bande-omniglot_hard_hard-seed0"),
        (["bande:table1", "--config.seed=3"], "Give them with --seeds"),
        (["bande:table1", "--element=3"], "must be below 3"),
        (["gone.py:table"], "There is no file gone.py"),
        ([tiny.__file__], "has no TABLES"),
        (["bande:table1", f"{ROOT / 'results' / 'tables.py'}:ways"], "Two different runs"),
    ],
)
def test_a_mistake_is_named(words, message, tmp_path, capsys):
    assert cli.main(["reproduce", *words, "--tables-only", f"--workdir={tmp_path}"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("ending", ["md", "tex", "png"])
def test_no_file_of_the_users_is_replaced(reproduce, tmp_path, ending):
    (own := tmp_path / f"bande-figure2a.{ending}").write_text("mine")
    assert reproduce("bande:figure2a", "--tables-only")[0] == 2 and own.read_text() == "mine"
    own.unlink()
    assert [reproduce("bande:figure2a", "--tables-only")[0] for _ in range(2)] == [0, 0]
    assert own.exists()


def test_a_cell_has_our_figure_beside_the_papers_and_a_record_keeps_it(
    own_table, tiny_data, tmp_path
):
    config, runs = tiny.config(tiny_data, train__steps=0), tmp_path / "runs"
    cells = own_table(config, "--only=first", f"--record={tmp_path / 'records'}")
    own, cosine = (
        f"{100 * row['accuracy']:.2f} ± {100 * row['ci95']:.2f}"
        for row in results_in(runs / "first-seed0")
    )
    assert own != cosine and cells == [f"{own} (48.33)", cosine, "not run"]
    assert str(tiny_data) not in (tmp_path / "records/first-seed0/config.json").read_text()
    assert own in anyway_jax.report(tmp_path / "records", tmp_path / "report")

    cell, *_ = own_table(config, "--seeds=3", "--only=first-seed1")
    two = [100 * results_in(runs / f"first-seed{seed}")[0]["accuracy"] for seed in (0, 1)]
    assert cell == f"{statistics.mean(two):.2f} ± {statistics.stdev(two):.2f}, 2 of 3 seeds (48.33)"

    runs.rename(tmp_path / "elsewhere")
    cells = own_table(config, "--tables-only", first={"train.steps": 9, "learner.outputs": 9})
    assert cells == [f"{own}, recorded (48.33)", f"{cosine}, recorded", "not run"]
    assert "0 of the planned 9 updates on cpu, `learner.outputs=6`: `first-seed0`" in own_table.text


def test_the_record_of_a_run_that_ships_is_the_model_of_its_first_seed(tiny_data, tmp_path):
    tiny.write_config(tmp_path / "config.py", tiny.config(tiny_data, train__steps=0))
    run = PlannedRun(str(tmp_path / "config.py"), name="mine", ships_as="model")
    plan = Plan([Entry(run)], tmp_path, (0, 1), {})
    for chain in plan.chains:
        plan.finish(chain)
    plan.keep_records(tmp_path / "weights")
    [kept] = (tmp_path / "weights").iterdir()
    assert kept.name == "model"
    chex.assert_trees_all_equal(
        *(anyway_jax.load(folder).variables for folder in (kept, tmp_path / "runs/mine-seed0"))
    )


def test_a_run_that_train_made_is_taken_up_without_testing_it_again(own_table, tiny_data, tmp_path):
    config, folder = tiny.config(tiny_data, train__steps=0), tmp_path / "runs" / "first-seed0"
    anyway_jax.train(config, folder)
    anyway_jax.evaluate(folder, {"eval.head.name": "cosine"})
    document = json.loads((folder / "results.json").read_bytes())
    document["results"] = [row | {"accuracy": 0.1234} for row in document["results"]]
    (folder / "results.json").write_text(json.dumps(document))
    assert [cell[:5] for cell in own_table(config, "--only=first")] == ["12.34", "12.34", "not r"]


def test_a_table_runs_to_its_end_through_a_kill(reproduce, tiny_data, tmp_path):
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
    assert not (first / "results.json").exists()

    status, text = reproduce(*words, "--only=hard_hard")
    assert status == 0 and text.count("not run") == 2
    assert [row["step"] for row in tiny.history(first) if row["split"] == "train"] == [
        *range(1, 41)
    ]
    before = tiny.contents(first)
    assert reproduce(*words, f"--record={tmp_path / 'records'}")[0] == 2  # Its tests are changed.
    status, text = reproduce(*words)
    assert status == 0 and "not run" not in text and "plan in data.name=folder" in text
    assert tiny.contents(first) == before
    [row] = results_in(first)
    assert f"{100 * row['accuracy']:.2f} $\\pm$" in (tmp_path / "bande-table1.tex").read_text()
    assert reproduce(*words, "--config.train.steps=50", "--tables-only")[1].count("not run") == 3


def test_a_cell_is_never_of_other_data_or_of_other_starting_weights(own_table, tmp_path):
    for name, noise in (("easy", 0.0), ("hard", 1.0)):
        images, labels = tiny.arrays(30, noise=noise)
        np.savez(tmp_path / name, examples=images, labels=labels)
    changes = {"data.name": "arrays", "data.dir": str(tmp_path / "easy.npz"), "train.steps": 0}
    changes |= {"encoder.name": f"{tiny.__file__}:Tiny", "val.episodes": 2, "eval.episodes": 2}
    changes |= {"train.ways": 3, "eval.ways": 3, "train.meta_batch": 1}
    config, runs = anyway_jax.load_config("protonet", changes), tmp_path / "runs"

    def done(*words, first=None):
        return ["±" in cell for cell in own_table(config, *words, first=first)]

    assert all(done())
    assert not any(done("--tables-only", f"--config.data.dir={tmp_path / 'hard.npz'}"))
    assert not any(done("--tables-only", f"--config.eval.data.dir={tmp_path / 'hard.npz'}"))
    assert not any(done("--tables-only", "--config.learner.temperature=3"))
    assert all(done("--tables-only", f"--config.data.dir={tmp_path / 'gone.npz'}"))
    usual = own_table(config, "--tables-only")
    assert own_table(config, f"--config.eval.data.dir={tmp_path / 'hard.npz'}") != usual
    assert own_table(config, "--tables-only") == usual
    assert done("--only=first", first={"train.steps": 2}) == [True, True, False]
    second = anyway_jax.make_config(config, {"train.init_from": str(runs / "first-seed0")})
    with pytest.raises(InputError, match="first-seed0 holds other weights"):
        anyway_jax.train(second, runs / "second-seed0")
    assert all(done(first={"train.steps": 2}))
    assert (tmp_path / "earlier_runs" / "second-seed0-1" / "results.json").exists()


def test_a_trial_on_a_shorter_schedule_does_not_pass_for_the_full_run(
    own_table, tiny_data, tmp_path
):
    def config(steps, seed=0):
        return tiny.config(tiny_data, optimizer__schedule="cosine", train__steps=steps, seed=seed)

    whole = anyway_jax.train(config(6), tmp_path / "own" / "a-seed0").model.digest
    for steps in (2, 6):
        anyway_jax.train(config(steps, seed=1), tmp_path / "own" / "a-seed1")
        own_table(config(steps), "--only=first")
    assert "a (2)" in anyway_jax.report(tmp_path / "own", tmp_path / "report", episodes=False)
    assert anyway_jax.load(tmp_path / "runs" / "first-seed0").digest == whole
    assert anyway_jax.load(tmp_path / "earlier_runs" / "first-seed0-1").step == 2


def test_a_released_run_of_a_preset_that_has_changed_is_set_aside(own_table, tiny_data, tmp_path):
    shutil.copytree(ROOT / "tests/released/4c126d1/maml", tmp_path / "runs" / "first-seed0")
    own_table(tiny.config(tiny_data, train__steps=0), "--only=first")
    assert anyway_jax.load(tmp_path / "runs" / "first-seed0").step == 0
    assert anyway_jax.load(tmp_path / "earlier_runs" / "first-seed0-1").step > 0


def test_a_finished_sweep_warns_when_the_users_code_has_changed(tiny_data, tmp_path, capsys):
    mine = tmp_path / "mine.py"
    mine.write_text("from anyway_jax import cosine_head as head\n")
    config = tiny.config(tiny_data, learner__name=f"{mine}:head", train__steps=0)
    config = tiny.write_config(tmp_path / "config.py", config)
    words = ["sweep", str(tmp_path / "runs"), "--seeds", "0", f"--config={config}"]
    assert cli.main(words) == 0 and "has changed" not in capsys.readouterr().err
    mine.write_text(mine.read_text() + "# An edit.\n")
    assert cli.main(words) == 0 and "has changed since this run" in capsys.readouterr().err


def test_a_sweep_runs_each_combination_and_goes_on_after_a_failure(
    reproduce, tiny_data, tmp_path, capsys
):
    config = tiny.write_config(tmp_path / "config.py", tiny.config(tiny_data, train__steps=0))
    vary = ["--seeds", "4", "--vary", "learner.inner_rate", "fast", "0.5"]
    words = ["sweep", str(tmp_path / "runs"), *vary, f"--config={config}"]
    assert cli.main(words) == 1
    first = capsys.readouterr()
    assert "learner.inner_rate=0.5  folder test episodic 3-way 1-shot: 0." in first.out
    assert first.err.endswith("These runs failed: learner.inner_rate=fast,seed=4.\n")
    [folder] = (tmp_path / "runs").iterdir()
    assert folder.name == "learner.inner_rate=0.5,seed=4"
    [other] = anyway_jax.evaluate(folder, {"eval.head.name": "cosine"})
    assert f"{other['accuracy']:.4f}" not in first.out
    words.remove("fast")
    command = [sys.executable, ROOT / "launch" / "sweep.py", *words[1:]]
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert again.stdout == first.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--config=amaml", "Name one folder"),
        ("runs --config=amaml --vary train.steps", "a config key and at least one value"),
        ("runs --config=amaml --seeds one", "whole numbers"),
        ("runs --config=amaml --vary seed 0 1", "Give them with --seeds"),
        ("runs --config=amaml:cars_1shot", "needs the data set cars"),
    ],
)
def test_a_mistake_in_a_sweep_is_named(reproduce, words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["sweep", *words.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="needs a shell script")
def test_slurm_gets_an_element_for_each_chain_of_runs(reproduce, tmp_path, monkeypatch, capsys):
    (tmp_path / "sbatch").write_text('#!/bin/sh\necho "$@"\ncat\n')
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    words = "bande:figure2a", "--seeds=2", "--only=reptile", "--config.train.steps=9"
    status, text = reproduce(*words, "--slurm=--gpus=1 --time=2:00:00")
    assert status == 0 and re.search(r"--array=0,1 --output=\S+ --gpus=1 --time=2:00:00\n", text)
    assert (
        f"--config.train.steps=9 --workdir={tmp_path} --seeds=2 --only=reptile --element=" in text
    )
    words = ["--config=amaml", "--seeds", "3", "5", "--vary", "train.ways", "(3, 5)", "7"]
    assert cli.main(["sweep", str(tmp_path / "grid"), *words, "--slurm="]) == 0
    text = capsys.readouterr().out
    assert "--array=0,1,2,3 " in text
    again = shlex.split(text.partition("anyway_jax.cli")[2].partition("--element")[0])
    assert cli.main([*again, "--dry-run"]) == 0
    assert "train.ways=(3,%205),seed=5 " in capsys.readouterr().out
