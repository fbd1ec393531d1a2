"""The page's server, without a browser."""

import sys
import time
from pathlib import Path
from unittest import mock

import pytest

from anyway_jax import InputError
from anyway_jax.photos.embedding import images
from tests.photos.commands import CLASSES, FIT, PREDICT, album, counts, rows_of
from tests.photos.page import RefusedError
from tests.photos.pictures import save_pictures


def label(name, *rows):
    return {"do": "label", "name": name, "rows": list(rows)}


def test_only_the_page_itself_is_answered(page):
    opened, change = page("labelled"), {"actions": [label("x", 0)]}

    def ask(path, body=None, **headers):
        return opened.request(path, body, **headers)[0]

    for path in ("/", "/other/", "/tok%C3%A9n/state", "/other/photo/0/small"):
        assert ask(path) == 403
    assert ask("state", Host=f"evil.example:{opened.port}", Origin=None) == 403
    for origin in ("http://evil.example", f"http://127.0.0.1:{opened.port + 1}", "null", None):
        assert ask("change", change, Origin=origin) == 403
    for path in ("photo/999/small", "photo/0/huge", "..%2Fserver.py", "server.py"):
        assert ask(path) == 404
    for actions in ([label("x", -1)], [label(" ", 0)], [{"do": []}]):
        assert ask("change", {"actions": actions}) == 200
    for form in ({"want-folders": True, "folders": " ", "xmp": True}, {}):
        assert ask("plan", form) == 400
    for actions in (1, [1]):
        assert ask("change", {"actions": actions}) == 400
    assert set(opened.classes) == set(counts()) == set(CLASSES)
    assert ask("photo/0/small", Origin=None) == 200
    assert ask("change", change) == 200 and counts()["x"] == 1


def test_the_socket_is_on_loopback_and_a_taken_port_or_a_missing_extra_is_named(
    page, command, monkeypatch
):
    opened = page()
    status, text = command(f"label pile --model=m --port={opened.port}")
    assert opened.host == "127.0.0.1" and status == 2 and f"Cannot use port {opened.port}" in text
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    assert "anyway-jax[label]" in command("label pile --model=m")[1]


def test_a_model_without_labels_is_named_as_such_and_takes_new_ones(page, command):
    opened = page("labelled")
    opened.change(*({"do": "remove", "class": one["id"]} for one in opened.state()["classes"]))
    status, text = command(PREDICT)
    assert status == 2 and "has no labels yet" in text
    assert command(f"{FIT} --afresh")[0] == 0 and command(PREDICT)[0] == 0


def test_a_change_that_cannot_be_written_does_not_count(page, monkeypatch):
    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    opened = page("labelled")
    before = opened.state()
    monkeypatch.setattr("safetensors.numpy.save", full_disk)
    with pytest.raises(RefusedError, match="No space left"):
        opened.change(label("lost", 0))
    assert opened.state() == before


def check(opened, *actions):
    assert opened.change(*actions) == {}
    return opened.state()["check"]


def test_a_check_counts_only_what_was_answered_in_it_by_the_earlier_verdicts(page):
    opened = page("labelled")
    drawn = check(opened, {"do": "rate", "rate": 0.02}, {"do": "check", "size": 100})
    assert sorted(drawn["rows"]) == [*range(24)]
    answers = [label("2", 0), label("Dog", 1), label("new", 18), label("Dog", 19), label("Dog", 12)]
    found = check(opened, *(answer | {"in": "check"} for answer in answers))
    assert (found["answered"], found["right"], found["stale"]) == (5, 3, [])
    assert found["interval"] == pytest.approx((0.2307, 0.8824), abs=1e-4)

    found = check(opened, {"do": "skip", "rows": [2], "in": "check"})
    assert found["interval"] == pytest.approx((0.1876, 0.9032), abs=1e-4)  # 3 of 6, and 4 of 6
    opened.paths[3].unlink()
    found = check(opened, label("2", 4, 5))
    assert found["answered"] == 5 and {3, 4, 5} & set(found["rows"]) == {4, 5}
    assert found["stale"] == ["the labels have changed"]
    assert check(opened, {"do": "undo"}, {"do": "rate", "rate": 0.5})["stale"] == [
        "the threshold has moved"
    ]
    assert check(opened, {"do": "undo"})["stale"] == []
    again = page()
    assert check(again)["stale"] == ["the pile has changed"]
    assert check(again, {"do": "check"}) is None
    assert len(check(again, {"do": "check", "size": 4})["rows"]) == 4


def test_skipping_brings_more_questions_and_a_deleted_photo_is_not_asked(page):
    save_pictures(Path("pile"), 0, range(100, 130))
    opened, asked = page(), []
    deleted = opened.state()["questions"][0]["row"]
    opened.paths[deleted].unlink()
    while questions := opened.state()["questions"]:
        asked.append(questions[0]["row"])
        opened.change({"do": "skip", "rows": asked[-1:], "in": "question"})
    assert sorted([*asked, deleted]) == [*range(54)]
    opened.change({"do": "skip", "in": "question"})
    assert opened.state()["questions"][0]["row"] == asked[0]


def test_a_second_group_can_be_split(serve):
    for kind in (4, 5):
        save_pictures(Path("photos"), kind, range(14))
    save_pictures(Path("photos"), 6, range(60))
    opened = serve("photos --model=m")
    opened.change(label("one", 30, 31, 32), {"do": "rate", "rate": 0})
    assert opened.state()["model"]["second_groups"] == dict.fromkeys(map(str, range(28)), 0)
    opened.change({"do": "part", "rows": [*range(28)]})
    parts = list(opened.state()["model"]["second_groups"].values())
    assert parts == [parts[0]] * 14 + [1 - parts[0]] * 14


def whole(page):
    """The pile, once all of it has arrived."""
    while page.ask("state")["waiting"]:
        time.sleep(0.05)
    return page.ask("pile")


def test_a_pile_that_arrives_in_stages_keeps_its_rows_and_is_written_whole_and_in_order(
    page, held_back, command, monkeypatch
):
    for number in range(12):
        Path("pile", f"broken{number}.jpg").write_text("no image")
    monkeypatch.setattr("anyway_jax.photos.app.arrivals.notice", (later := []).append)
    served = page("labelled")
    sample, count, early = served.pile, len(served.pile), served.ask("pile")["skipped"]
    assert 8 <= count < 24
    served.label(sample[3].stem, "mine")
    assert "on their way" in served.change({"do": "check", "size": 3})[0]
    with pytest.raises(RefusedError, match="on their way"):
        served.finish(table="early.csv")
    held_back.set()
    pile = whole(served)
    assert list(map(Path, pile["names"][:count])) == sample
    assert (pile["in_pile"], len(pile["skipped"]), served.ask("embedded")) == (24, 12, [36, 36])
    assert later and sorted(later) == sorted(f"Skipped: {x}" for x in {*pile["skipped"]} - {*early})
    assert served.finish(table="page.csv")[1]
    assert command("predict pile --model=m --out=command.csv")[0] == 0
    written, predicted = (
        [(row["path"], row["label"]) for row in rows_of(f"{name}.csv") if row["label"]]
        for name in ("page", "command")
    )
    assert written == predicted
    assert "23 unlabelled" in album().model.summary.reason
    assert [label for path, label in written if sample[3].stem in path] == ["mine"]


def test_an_undo_names_no_row_that_a_growing_pile_will_give_to_another_photo(page, held_back):
    held_back.set()
    first = page()
    names = whole(first)["names"]
    first.change(label("a", 23))
    held_back.clear()
    second = page()
    assert second.paths[len(second.pile) :] == [Path(names[23]).absolute()]
    assert second.state()["undo"][0]["rows"] == []
    held_back.set()
    assert whole(second)["names"][second.state()["undo"][0]["rows"][0]] == names[23]


def test_a_fault_in_a_later_stage_is_shown(page, held_back, monkeypatch):
    served = page()
    monkeypatch.setattr(images, "_embed_batch", mock.Mock(side_effect=InputError("It broke.")))
    held_back.set()
    with pytest.raises(RefusedError, match="It broke"):
        whole(served)
