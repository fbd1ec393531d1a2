"""Another reject rate, and the score on a labelled folder."""

from pathlib import Path

from tests.photos.commands import FIT, PREDICT, rows_of
from tests.photos.pictures import save_pictures


def test_predict_takes_another_reject_rate_and_leaves_the_model_alone(command):
    command(FIT)
    before, counts = Path("m").read_bytes(), []
    for rate in (0, 0.05, 0.6):
        assert command(f"{PREDICT} --reject-rate={rate}")[0] == 0
        rows = sorted(rows_of("out.csv"), key=lambda row: float(row["familiarity"]))
        known = [row["known"] == "true" for row in rows]
        assert known == sorted(known)
        counts.append(sum(known))
    assert counts[0] == 24 > counts[1] > counts[2] and Path("m").read_bytes() == before


def test_a_model_is_scored_on_photos_that_it_has_not_learned(command, monkeypatch):
    monkeypatch.setattr("anyway_jax.cli.score.start_devices", lambda flags: None)
    command(FIT)
    status, text = command("score labelled --model=m")
    assert status == 2 and "has learned the label of every photo" in text
    save_pictures(Path("test/dog"), 2, range(5, 10))
    save_pictures(Path("test/dog"), 0, [30])
    save_pictures(Path("test/new"), 3, range(4))
    text = command("score test --model=m")[1]
    assert "model's classes: 75.0% of 4 (95% interval 30.1% to 95.4%)" in text
    assert "other classes, called unknown: 100.0% of 4" in text and "Dog taken for 2: 1" in text
