"""What a report computes: groups, spreads, differences, published figures and warnings."""

import json

import numpy as np
import pytest
from scipy import stats

import anyway_jax
from tests.reports.records import lines_in, row, write_run

SCORES = [0.5, 0.75, 1.0]
SEMI = {"unlabelled": 5, "distractors": 5}


@pytest.fixture
def read(tmp_path_factory, capsys):
    """Makes a report, and returns the lines of its CSV and its warnings."""

    def report(*sources):
        out = tmp_path_factory.mktemp("report")
        anyway_jax.report(sources, out, episodes=False)
        said = capsys.readouterr().err.splitlines()
        return lines_in(out), [line.removeprefix("Warning: ") for line in said]

    return report


def test_seeds_are_averaged_and_differences_are_paired_on_shared_episodes(read, tmp_path):
    random = np.random.default_rng(0)
    hardness = random.uniform(0.3, 0.8, 50)
    plain = (hardness + random.normal(0, 0.01, (3, 50))).round(6)
    better = (hardness[:40] + random.normal(0.02, 0.01, (2, 40))).round(6)
    for seed, scores in enumerate(plain):
        write_run(tmp_path / f"a-seed{seed}", [row(scores)], seed=seed)
    for seed, scores in enumerate(better):
        write_run(tmp_path / "b" / f"seed={seed}", [row(scores)], seed=seed, train__steps=7)

    (first, second), _ = read(tmp_path, tmp_path / "a-seed1")
    assert [(line["run"], line["seeds"]) for line in (first, second)] == [("a", 3), ("b", 2)]
    assert first["mean"] == pytest.approx(plain.mean())
    assert first["deviation"] == pytest.approx(plain.mean(1).std(ddof=1))
    assert first["ci95"] == pytest.approx(1.96 * stats.sem(plain.mean(0)))
    gaps = better.mean(0) - plain.mean(0)[:40]
    assert second["difference"] == pytest.approx(gaps.mean())
    assert second["difference_ci95"] == pytest.approx(1.96 * stats.sem(gaps))
    assert second["episodes"] == 40
    low, high = stats.ttest_ind(
        better.mean(1), plain[:, :40].mean(1), equal_var=False
    ).confidence_interval()
    assert second["difference_seed_ci95"] == pytest.approx((high - low) / 2)
    assert second["difference_ci95"] < first["ci95"] / 5


def test_a_copy_of_a_run_is_no_second_seed(read, tmp_path):
    for parent in "xy":
        write_run(tmp_path / parent / "run", [row(SCORES)])
    lines, _ = read(tmp_path)
    assert [(x["run"], x["deviation"]) for x in lines] == [("run", None), ("run (2)", None)]


def test_a_config_from_before_a_key_existed_joins_newer_seeds(read, tmp_path):
    for seed in (0, 1):
        write_run(tmp_path / f"run-seed{seed}", [row(SCORES)], seed=seed)
    path = tmp_path / "run-seed0" / "config.json"
    config = json.loads(path.read_bytes())
    del config["train"]["warp"], config["learner"]["cumulative"]
    path.write_text(json.dumps(config))
    [line], _ = read(tmp_path)
    assert (line["seeds"], line["published"]) == (2, pytest.approx(0.983))


def test_an_unfinished_run_shows_the_updates_that_it_has_made(read, tmp_path):
    write_run(tmp_path / "run", [row(SCORES)])
    logged = [
        {"step": 40, "split": "train", "loss": 1.0},
        {"step": 50},
        {"step": 60, "split": "val", "loss": None},
    ]
    (tmp_path / "run" / "metrics.jsonl").write_text("\n".join(map(json.dumps, logged)))
    assert read(tmp_path)[1] == ["run has logged only 40 of its 20000 updates."]


def test_default_folders_are_named_by_what_tells_them_apart(read, tmp_path):
    for number, rate in enumerate((0.1, 0.5)):
        folder = tmp_path / f"maml-omniglot-0000000{number}"
        write_run(folder, [row(SCORES)], "amaml:omniglot", learner__inner_rate=rate)
    write_run(tmp_path / "protonet-omniglot-abcdef01", [row(SCORES)])
    assert [line["run"] for line in read(tmp_path)[0]] == [
        "maml learner.inner_rate=0.1",
        "maml learner.inner_rate=0.5",
        "protonet",
    ]


def test_the_longest_test_of_the_runs_seed_counts_and_test_time_settings_stay_apart(read, tmp_path):
    rows = [row(SCORES), row([0.0, 0.0]), row([0.25, 0.25], settings={"temperature": 3})]
    rows.append(row([0.0] * 9, seed=1))
    lines, _ = read(write_run(tmp_path / "run", rows))
    assert [(x["run"], x["mean"]) for x in lines] == [("run", 0.75), ("run, temperature=3", 0.25)]


@pytest.mark.parametrize(
    ("config", "test", "expected"),
    [
        ("bande:omniglot", SEMI, 0.989),
        ("soft_kmeans:omniglot", SEMI, 0.980),
        ("protonet:omniglot", SEMI, 0.978),
        ("bande:omniglot_hard_hard", SEMI, 0.970),
        ("bande:omniglot_soft_soft", SEMI, 0.984),
        ("bande:omniglot_1shot_20way", {"way": 20}, 0.951),
        ("bande:omniglot", {"protocol": "all_classes", "way": 1692, "shot": 10}, 0.75),
        ("bande:omniglot", {"protocol": "clustering", "way": 100, "shot": 0, "unlabelled": 5}, 0.9),
        ("bande:omniglot_alphabets", {"way": 10, "subclasses": 10}, 0.912),
        ("protonet:omniglot_alphabets", {"way": 20}, 0.857),
        ("bande:mini_imagenet_1shot", {"dataset": "mini_imagenet"}, 0.489),
        ("amaml:mini_imagenet_1shot", {"dataset": "mini_imagenet"}, 0.4833),
        ("amaml:mini_imagenet_5shot", {"dataset": "cars", "shot": 5}, 0.4980),
        ("amaml:cars_1shot_mixup", {"dataset": "cars"}, 0.5313),
        ("amaml:mini_imagenet_1shot_semantic", {"dataset": "mini_imagenet", "way": 10}, 0.3228),
        ("fmaml:cars_5shot_semantic", {"dataset": "cars", "shot": 5}, 0.7145),
        ("fmaml:cub_5shot_10way", {"dataset": "cub", "way": 10, "shot": 5}, 0.6045),
        ("protonet:mini_imagenet_5shot_anyway", {"dataset": "mini_imagenet", "shot": 5}, 0.5919),
        ("protonet:mini_imagenet_5shot", {"dataset": "mini_imagenet", "shot": 5}, 0.670),
        ("protonet:omniglot_1shot_batch5_episode5", {}, 0.977),
        ("protonet:omniglot_5shot_batch20_episode5", {"way": 20}, 0.929),
        ("bande:omniglot", {**SEMI, "settings": {"threshold": 1.0}}, None),
        ("bande:omniglot", {}, None),
        ("bande:omniglot", {**SEMI, "split": "val"}, None),
        ("bande:omniglot", {**SEMI, "way": 20}, None),
        ("bande:omniglot", {**SEMI, "settings": {"clustering": "hard-hard"}}, 0.970),
        ("bande:omniglot_semantic", SEMI, None),
        ("bande:omniglot_cumulative", SEMI, None),
        ("variadic:omniglot", {}, None),
        ("amaml:omniglot", {}, None),
        ("amaml:mini_imagenet_5shot_20outputs", {"dataset": "mini_imagenet", "shot": 5}, 0.6671),
        ("amaml:mini_imagenet_5shot_15outputs", {"dataset": "mini_imagenet", "shot": 5}, None),
        ("protonet:omniglot_1shot", {"way": 20}, None),
        ("protonet:cars_1shot_anyway_mixup", {"dataset": "cars", "way": 10}, 0.2486),
    ],
)
def test_a_published_figure_appears_only_for_its_own_protocol(
    read, tmp_path, config, test, expected
):
    [line], _ = read(write_run(tmp_path / "run", [row(SCORES, **test)], config))
    assert line["published"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("test", "training", "warning", "pairs"),
    [
        ({}, {"learner__temperature": 1.0}, None, True),
        ({"fingerprint": "b" * 32}, {}, "test split of omniglot differs", False),
        ({}, {"trained_on": "u" * 32}, "train split of omniglot differs", True),
        ({"queries": 15}, {}, "eval.queries: 5 in a; 15 in b.", False),
        ({"split": "val"}, {}, "eval.split", False),
        ({"without_superclasses": ["Gurmukhi"]}, {}, "eval.without_superclasses", False),
        ({"seed": 1}, {}, "cannot be paired", False),
        ({"transductive": True}, {}, "inductive in a; transductive in b.", True),
        ({}, {"train__steps": 9}, "number of updates: 20000 in a; 9 in b.", True),
        ({}, {"train__labelled_fraction": 0.4}, "share of training labels", True),
    ],
)
def test_each_difference_in_data_or_protocol_gets_one_warning(
    read, tmp_path, test, training, warning, pairs
):
    write_run(tmp_path / "a", [row(SCORES)])
    write_run(tmp_path / "b", [row(SCORES, **test)], **training)
    lines, warnings = read(tmp_path)
    assert [warning in found for found in warnings] == ([True] if warning else [])
    assert any(line["difference"] is not None for line in lines) == pairs
