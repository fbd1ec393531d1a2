"""anyway-jax report, from its arguments to its files."""

import collections
import csv
import errno
import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import anyway_jax
from anyway_jax import cli
from anyway_jax.reports.plots import cluster_rows
from tests import tiny
from tests.reports.records import row, write_run


def report(*words):
    return cli.main(["report", *map(str, words)])


@pytest.fixture
def panels(monkeypatch):
    """The axes of every plot that is saved, by the label of their x axis."""
    found = collections.defaultdict(list)

    def keep(figure, *_, **__):
        for axes in figure.axes:
            found[axes.get_xlabel()].append(axes)

    monkeypatch.setattr(Figure, "savefig", keep)
    return found


def test_the_three_tables_give_the_same_figures_and_keep_names_as_text(tmp_path, capsys):
    write_run(tmp_path / "a", [row([0.5, 0.7])])
    write_run(tmp_path / "b_1 & 5%", [row([0.6, 0.9])], learner__temperature=1.0)
    assert report(tmp_path / "a", tmp_path / "b_1 & 5%", f"--out={tmp_path / 'out'}") == 0

    page, latex, table = (
        (tmp_path / "out" / f"report.{kind}").read_text(encoding="utf-8")
        for kind in ("md", "tex", "csv")
    )
    for text in (page, capsys.readouterr().out, latex.replace(r"$\pm$", "±")):
        assert all(part in text for part in ("75.00 ± 29.40", "+15.00 ± 9.80", "98.3 (BANDE"))
    assert r"b\_1 \& 5\%" in latex
    assert latex.isascii()
    _, second = csv.DictReader(table.splitlines())
    assert (second["run"], second["reference"]) == ("b_1 & 5%", "a")
    assert [float(second[key]) for key in ("mean", "difference")] == pytest.approx([0.75, 0.15])


@pytest.mark.slow
def test_a_real_run_gets_its_pictures_and_is_left_unchanged(tiny_data, tmp_path):
    small = {"encoder__name": "conv4", "encoder__blocks": 1, "encoder__channels": 4}
    config = tiny.config(tiny_data, train__steps=5, eval__ways=(2, 3), **small).to_dict()
    run = anyway_jax.train(config | {"learner": {"name": "bande"}}, tmp_path / "run").workdir
    before = tiny.contents(run)
    for _ in range(2):
        assert report(run, f"--out={tmp_path / 'out'}") == 0
    pictures = sorted((tmp_path / "out").glob("*.png"))
    names = [path.name for path in pictures]
    assert names == [
        "accuracy_by_way.png",
        "confusions_1.png",
        "episode_1_run.png",
        "learning_curves.png",
    ]
    assert all(f"({name})" in (tmp_path / "out/report.md").read_text("utf-8") for name in names)
    assert all(np.asarray(Image.open(path).convert("L")).std() > 10 for path in pictures)
    assert tiny.contents(run) == before


def test_a_report_runs_no_code_that_a_config_names(tiny_run, tmp_path, capsys):
    assert report(tiny_run.workdir, f"--out={tmp_path}") == 0
    assert "code that a report does not run" in capsys.readouterr().err
    assert not list(tmp_path.glob("episode*"))


def test_plots_show_the_recorded_values(tmp_path, panels):
    rows = [row([1 / way] * 2, way=way) for way in (20, 5, 10)] + [row([0.9, 0.9], shot=5)]
    for seed, accuracy in enumerate((0.4, 0.6)):
        write_run(tmp_path / f"a-seed{seed}", rows, seed=seed)
        logged = {"format": 1, "step": 10, "split": "val", "5way_1shot": accuracy, "score": 1}
        (tmp_path / f"a-seed{seed}" / "metrics.jsonl").write_text(json.dumps(logged))
    anyway_jax.report(tmp_path, tmp_path / "out")

    def points(axes):
        return axes.lines[0].get_xydata()

    [by_way], [by_shot] = panels["way"], panels["shot"]
    np.testing.assert_allclose(points(by_way), [[5, 20], [10, 10], [20, 5]])
    np.testing.assert_allclose(points(by_shot), [[1, 20], [5, 90]])
    np.testing.assert_allclose(points(panels["updates"][1]), [[10, 50]])


@pytest.mark.parametrize(
    ("first", "second", "endings"),
    [
        (
            {"fingerprint": "a" * 16},
            {"fingerprint": "b" * 16},
            ("images aaaaaaaa", "images bbbbbbbb"),
        ),
        ({}, {"without_superclasses": ["Greek"]}, ("all super-classes", "without Greek")),
    ],
)
def test_panels_and_lines_that_would_read_alike_name_their_difference(
    tmp_path, capsys, panels, first, second, endings
):
    for name, changes in (("a", first), ("b", second)):
        write_run(tmp_path / name, [row([0.5, 0.7], way=way, **changes) for way in (5, 10)])
    assert report(tmp_path / "a", tmp_path / "b", f"--out={tmp_path / 'out'}") == 0
    titles = [" ".join(axes.get_title().split()) for axes in panels["way"]]
    assert sorted(title.split(" queries, ")[1] for title in titles) == list(endings)
    printed = capsys.readouterr().out
    assert all(f"5-way 1-shot, {ending} " in printed for ending in endings)


def test_an_episodes_rows_are_its_clusters():
    head, key = anyway_jax.bande_head(threshold=4.0, variance=0.1), jax.random.key(0)
    points = np.array([[0.0], [9.0], [0.5], [30.0], [1.0], [29.0]], np.float32)
    support = anyway_jax.make_support(points[:2], [0, 1], unlabelled=points[2:4])
    episode = anyway_jax.make_episode(support, points[4:], [0, 1])
    rows = cluster_rows(head, head.init(key, anyway_jax.Spec(input_shape=(1,))), key, episode)
    assert [(name, [(x.item(), kind) for x, kind in tiles]) for name, tiles in rows] == [
        ("class 1", [(0, "labelled"), (0.5, "unlabelled"), (1, "query, right")]),
        ("class 2", [(9, "labelled")]),
        ("no label", [(30, "unlabelled"), (29, "query, wrong")]),
    ]


def test_a_run_that_is_still_training_is_named_and_the_rest_reported(tmp_path, capsys):
    write_run(tmp_path / "early", [])
    assert report(tmp_path / "early", f"--out={tmp_path / 'out'}") == 0
    assert "early has no test results yet" in capsys.readouterr().err


def test_a_run_that_was_killed_in_its_pre_training_is_named(tmp_path, capsys):
    write_run(tmp_path / "runs" / "halfway", [])
    write_run(tmp_path / "runs" / "halfway" / "pretrain", [])
    (tmp_path / "runs" / "halfway" / "results.json").unlink()
    assert report(tmp_path / "runs", f"--out={tmp_path / 'out'}") == 0
    assert "halfway has no test results yet" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run"], "a folder for the report"),
        (["--out=out"], "at least one run"),
        (["", "--out=out"], "An argument is empty"),
        (["absent", "--out=out"], "There is no folder absent"),
        (["mine", "--out=out"], "holds no run"),
        (["run", "--out=out", "--reference=rnu"], "Unknown reference 'rnu'"),
        (["run", "--out=mine"], "is not from an earlier report"),
        (["run", "--out=mine/report.tex"], "a file has that name"),
    ],
)
def test_mistakes_are_named_and_nothing_is_lost(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run", [row([0.5, 0.7])])
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "report.tex").write_text("my paper")
    before = tiny.contents(tmp_path)
    assert report(*words) == 2
    assert message in capsys.readouterr().err
    assert tiny.contents(tmp_path) == before


def test_a_new_report_leaves_nothing_of_the_old_one_and_all_of_the_users(tmp_path):
    write_run(tmp_path / "swept", [row([0.5, 0.7], way=way) for way in (5, 10)])
    write_run(tmp_path / "early", [])
    out = tmp_path / "out"
    anyway_jax.report(tmp_path / "swept", out)
    (out / "report.pdf").write_text("mine")
    anyway_jax.report([tmp_path / "early"], out)
    assert sorted(path.name for path in out.iterdir()) == ["report.md", "report.pdf"]
    (out / "report.csv").write_text("mine")
    before = tiny.contents(out)
    with pytest.raises(anyway_jax.InputError, match="not from an earlier report"):
        anyway_jax.report(tmp_path / "swept", out)
    assert tiny.contents(out) == before


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("results.json", '"results": [', '"results": [7, ', "no list of rows"),
        ("results.json", '"ci95"', '"ci"', "result 1 has no valid 'ci95'"),
        ("results.json", '"way": 5', '"way": "5"', "result 1 has no valid 'way'"),
        ("results.json", '"requests"', '"wishes"', "lack keys or requests"),
        ("config.json", '"learner"', '"student"', "lacks its learner"),
        ("config.json", '"steps": 20000', '"steps": "many"', "train.steps"),
        ("metrics.jsonl", '"format": 1', '"format": 9', "from a later anyway_jax"),
    ],
)
def test_a_damaged_record_is_named(tmp_path, capsys, name, old, new, message):
    write_run(tmp_path / "run", [row([0.5, 0.7])])
    (tmp_path / "run" / "metrics.jsonl").write_text('{"format": 1, "step": 1, "split": "val"}')
    path = tmp_path / "run" / name
    path.write_text(path.read_text().replace(old, new))
    assert report(tmp_path / "run", f"--out={tmp_path / 'out'}") == 2
    error = capsys.readouterr().err
    assert name in error
    assert message in error


def records_in(out):
    with (out / "report.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_all_differences_are_from_one_reference_which_can_be_named(tmp_path, capsys):
    tests = {"three": ((3,), 0.5), "fixed": ((3, 5), 0.6), "any": ((3, 5), 0.8)}
    runs = [
        write_run(tmp_path / name, [row([score] * 2, way=way) for way in ways])
        for name, (ways, score) in tests.items()
    ]

    def differences(*flags):
        assert report(*runs, f"--out={tmp_path / 'out'}", *flags) == 0
        found = [r for r in records_in(tmp_path / "out") if r["difference"]]
        return {(r["run"], r["way"], r["reference"]): float(r["difference"]) for r in found}

    expected = {("fixed", "3", "three"): 0.1, ("any", "3", "three"): 0.3}
    assert differences() == pytest.approx(expected)
    assert "5-way 1-shot, because the reference, three," in capsys.readouterr().err
    expected = {
        ("three", "3", "any"): -0.3,
        ("fixed", "3", "any"): -0.2,
        ("fixed", "5", "any"): -0.2,
    }
    for name in ("any", runs[2]):
        assert differences(f"--reference={name}") == pytest.approx(expected)
        printed = capsys.readouterr()
        assert printed.out.count(" reference ") == 2 and "--reference" not in printed.err
    assert report(*runs, f"--out={tmp_path / 'out'}", f"--reference={tmp_path}") == 2
    assert "holds several runs" in capsys.readouterr().err


def test_odd_run_names_stay_text(tmp_path):
    names = ["=1+1", "two\nlines", "@a|b", os.fsdecode(b"caf\xe9")]
    runs = [write_run(tmp_path / name, [row([0.5, 0.6 - n / 10])]) for n, name in enumerate(names)]
    table = anyway_jax.report(runs, tmp_path / "out")
    assert len(table.splitlines()) == 2 + len(names)
    records = records_in(tmp_path / "out")
    assert [r["run"] for r in records] == ["'=1+1", r"two\nlines", "'@a|b", r"caf\udce9"]
    assert (records[1]["reference"], records[1]["difference"][:2]) == ("'=1+1", "-0")


def test_a_full_disk_leaves_the_earlier_report(tmp_path, monkeypatch, capsys):
    runs = [write_run(tmp_path / name, [row([0.5, 0.7])]) for name in "ab"]
    assert report(runs[0], f"--out={tmp_path / 'out'}") == 0
    before, write = tiny.contents(tmp_path / "out"), Path.write_bytes

    def write_bytes(path, content):
        write(path, content[:9] if ".tex" in path.name else content)
        if ".tex" in path.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert report(*runs, f"--out={tmp_path / 'out'}") == 1
    assert "report.tex: No space left on device. Free some space" in capsys.readouterr().err
    assert tiny.contents(tmp_path / "out") == before


@pytest.mark.slow
def test_runs_that_started_from_other_weights_are_not_seeds_of_one(tiny_data, tmp_path):
    for seed in (0, 1):
        shutil.rmtree(tmp_path / "source", ignore_errors=True)
        config = tiny.config(tiny_data, train__steps=0, seed=seed)
        anyway_jax.train(config, tmp_path / "source")
        config.train.init_from = str(tmp_path / "source")
        anyway_jax.train(config, tmp_path / "runs" / f"tuned-seed{seed}")
    assert "tuned (2)" in anyway_jax.report(tmp_path / "runs", tmp_path / "out", episodes=False)
