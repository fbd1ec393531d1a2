"""A scoreboard's intervals and verdicts, on runs whose scores are made up."""

import json

import numpy as np
import pytest
from scipy import stats

from anyway_jax import cli
from tests.reports import records

HARDNESS = np.random.default_rng(0).normal(0.5, 0.1, 400)
TABLES = """
from pathlib import Path
from anyway_jax.reports.scoreboard import Claim, Scoreboard
from anyway_jax.runs.plan import Entry, PlannedRun

HERE = Path(__file__).parent
OURS, RIVAL = (
    Entry(PlannedRun(str(HERE / "plain.py"), name=name, records=HERE), field={field!r}, published=x)
    for name, x in (("ours", 50.0), ("rival", 49.0))
)

def claims():
    claim = Claim(words="It leads", comparisons=dict(zip("ab", [{pairs}])), least={least})
    return Scoreboard(title="Made up", claims=[claim])

TABLES = [claims]
"""


def row(lead, *, seed=0, noise=1):
    """Its episodes differ far more from each other than one run does from another."""
    wobble = np.random.default_rng(noise).normal(0, 0.02, len(HARDNESS))
    return records.row(HARDNESS + lead + wobble - wobble.mean(), seed=seed)


@pytest.fixture
def record(tmp_path):
    """Records a run, with one row for each of its seeds."""
    (config := tmp_path / "plain.py").write_text("def get_config():\n    return {}\n")

    def write(name, *rows, curve=()):
        log = [{"step": 10 * n, "split": "val", "5way_1shot": x} for n, x in enumerate(curve, 1)]
        for seed, one in enumerate(rows):
            records.write_run(folder := tmp_path / f"{name}-seed{seed}", [one], str(config))
            (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, log)))

    return write


@pytest.fixture
def judge(tmp_path, capsys):
    """The cells of a claim with these comparisons."""

    def cells(pairs="(OURS, RIVAL)", *words, least=0.0, field="accuracy"):
        (tmp_path / "mine.py").write_text(TABLES.format(pairs=pairs, least=least, field=field))
        flags = "--tables-only", f"--workdir={tmp_path / 'out'}"
        assert cli.main(["reproduce", f"{tmp_path / 'mine.py'}:claims", *flags, *words]) == 0
        [line] = [line for line in capsys.readouterr().out.splitlines() if "It leads" in line]
        return [cell.strip() for cell in line.split("|")[1:-1]]

    return cells


@pytest.mark.parametrize(
    ("lead", "least", "verdict"),
    [
        (0.005, 0, "holds"),
        (0.001, 0, "too close to tell"),
        (-0.005, 0, "does not hold"),
        (-0.005, -1, "holds"),
        (-0.02, -1, "does not hold"),
    ],
)
def test_a_verdict_follows_from_the_paired_interval(record, judge, lead, least, verdict):
    record("ours", ours := row(lead))
    record("rival", rival := row(0, noise=2))
    cells = judge(least=least)
    half = 196 * stats.sem(np.subtract(ours["scores"], rival["scores"]))
    assert cells[1] == "50 against 49" and cells[4] == verdict
    assert cells[2].endswith(f"{100 * lead:+.2f} ± {half:.2f} (recorded)")


def test_runs_that_faced_other_episodes_get_the_wider_interval_and_a_mark(record, judge):
    record("ours", row(0.005))
    record("rival", row(0, seed=1))
    *_, ours, _, verdict = judge()
    assert f"± {100 * 2**0.5 * row(0)['ci95']:.2f}*" in ours and verdict == "too close to tell"


def test_seeds_that_disagree_widen_the_interval(record, judge):
    record("ours", row(0.05), row(-0.03))
    record("rival", row(0), row(0.001))
    width = judge()[2].partition("+0.95 ± ")[2].split()[0]
    assert float(width) > 5


def test_a_test_of_one_episode_keeps_its_interval_over_queries_under_several_seeds(record, judge):
    for name, accuracy in (("ours", 0.6), ("rival", 0.5)):
        record(name, *[records.row([accuracy], ci95=0.01)] * 2)
    assert "+10.00 ± 1.41*" in judge()[2]


def test_a_claim_is_no_better_than_its_worst_comparison(record, judge):
    record("ours", row(0))
    assert judge("(OURS, 40.0), (OURS, 45.0)")[4] == "holds"
    assert judge("(OURS, 40.0), (OURS, RIVAL)")[4] == "not run"
    assert judge("(OURS, 60.0), (OURS, RIVAL)")[4] == "does not hold"


def test_records_do_not_stand_for_a_changed_config(record, judge):
    record("ours", row(0))
    assert judge("(OURS, 40.0)", "--config.train.steps=5")[2:] == ["a: not run", "0", "not run"]


def test_an_early_lead_counts_although_the_rival_ends_ahead(record, judge):
    record("ours", row(0), curve=[0.3, 0.4] + [0.4] * 8)
    record("rival", row(0), curve=[0.2, 0.3] + [0.9] * 8)
    cells = judge(field="early")
    assert "35.00 against 25.00, +10.00" in cells[2] and cells[4] == "holds"
