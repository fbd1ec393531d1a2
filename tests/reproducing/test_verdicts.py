"""A scoreboard's intervals and verdicts, on runs whose scores are made up."""

import dataclasses

import numpy as np
import pytest
from scipy import stats

from anyway_jax.evaluation.protocols import summary
from anyway_jax.reproducing import lookup, plan, verdicts
from anyway_jax.reproducing.layout import EARLY, Claim, Entry, Scoreboard
from anyway_jax.reproducing.recorded import Record

OURS, RIVAL = Entry(run="amaml", way=5, published=50.0), Entry(run="fmaml", way=5, published=49.0)
HARDNESS = np.random.default_rng(0).normal(0.5, 0.1, 400)


def row(lead, *, seed=0, noise=1):
    """Its episodes differ far more from each other than one run does from another."""
    wobble = np.random.default_rng(noise).normal(0, 0.02, len(HARDNESS))
    test = {"dataset": "cars", "split": "test", "protocol": "episodic", "fingerprint": "f"}
    scores = HARDNESS + lead + wobble - wobble.mean()
    return {**test, "way": 5, "shot": 1, "seed": seed, "test": {}, **summary("accuracy", scores)}


def record(name, rows, curve=()):
    log = [{"step": 10 * n, "5way_1shot": x} for n, x in enumerate(curve, 1)]
    return Record(preset=name, device="cpu", recipe={}, validations=log, results=rows)


@pytest.fixture
def judge(monkeypatch, tmp_path):
    def cells(records, *pairs, least=0.0, changes=None):
        monkeypatch.setattr(lookup, "find_record", {one.preset: one for one in records}.get)
        claim = Claim(
            words="It leads", comparisons=dict(zip("ab", pairs, strict=False)), least=least
        )
        jobs = plan.plan_jobs([Scoreboard(title="", claims=[claim])], tmp_path, 1, changes or {})
        return verdicts.claim_cells(claim, lookup.Lookup(jobs, {}))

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
def test_a_verdict_follows_from_the_paired_interval(judge, lead, least, verdict):
    ours, rival = row(lead), row(0, noise=2)
    cells = judge([record("amaml", [ours]), record("fmaml", [rival])], (OURS, RIVAL), least=least)
    half = 196 * stats.sem(np.subtract(ours["scores"], rival["scores"]))
    assert cells[1] == "50 against 49" and cells[4] == verdict
    assert cells[2].endswith(f"{100 * lead:+.2f} ± {half:.2f} (recorded)")


def test_runs_that_faced_other_episodes_get_the_wider_interval_and_a_mark(judge):
    records = [record("amaml", [row(0.005)]), record("fmaml", [row(0, seed=1)])]
    *_, ours, _, verdict = judge(records, (OURS, RIVAL))
    assert f"± {100 * 2**0.5 * row(0)['ci95']:.2f}*" in ours and verdict == "too close to tell"


def test_seeds_that_disagree_widen_the_interval():
    lead = verdicts.lead_of([row(0.05), row(-0.03)], [row(0), row(0.001)], "accuracy")
    assert lead.mean == pytest.approx(0.0095) and lead.ci95 > 0.05


def test_a_test_of_one_episode_keeps_its_interval_over_queries_under_several_seeds():
    def seeds(accuracy):
        return [row(0) | {"scores": [accuracy], "accuracy": accuracy, "ci95": 0.01}] * 2

    lead = verdicts.lead_of(seeds(0.6), seeds(0.5), "accuracy")
    assert lead == (pytest.approx(0.1), pytest.approx(0.01 * 2**0.5), False)


def test_a_claim_is_no_better_than_its_worst_comparison(judge):
    records = [record("amaml", [row(0)])]
    assert judge(records, (OURS, 40.0), (OURS, 45.0))[4] == "holds"
    assert judge(records, (OURS, 40.0), (OURS, RIVAL))[4] == "not run"
    assert judge(records, (OURS, 60.0), (OURS, RIVAL))[4] == "does not hold"


def test_records_do_not_stand_for_a_changed_config(judge):
    cells = judge([record("amaml", [row(0)])], (OURS, 40.0), changes={"train.steps": 5})
    assert cells[2:] == ["a: not run", "0", "not run"]


def test_an_early_lead_counts_although_the_rival_ends_ahead(judge):
    curves = {"amaml": [0.3, 0.4] + [0.4] * 8, "fmaml": [0.2, 0.3] + [0.9] * 8}
    records = [record(name, [row(0)], curve) for name, curve in curves.items()]
    cells = judge(records, tuple(dataclasses.replace(one, field=EARLY) for one in (OURS, RIVAL)))
    assert "35.00 against 25.00, +10.00" in cells[2] and cells[4] == "holds"
