"""The page's server and session, without a browser."""

import asyncio
import importlib.util
from pathlib import Path

import pytest
from aiohttp.test_utils import TestClient, TestServer

from anyway_jax import InputError
from anyway_jax.photos.app import server
from anyway_jax.photos.app.opening import open_session
from anyway_jax.photos.model.file import read_labels
from tests.photos.commands import CLASSES, FIT, PREDICT
from tests.photos.pictures import save_pictures


@pytest.fixture
def session(command, network):
    return open_session([Path("pile")], Path("m"), encoder=network, labelled=[Path("labelled")])[0]


def label(name, *rows):
    return {"do": "label", "name": name, "rows": list(rows)}


def test_only_the_page_itself_is_answered(session):
    own = {"Host": "127.0.0.1:1", "Origin": "http://127.0.0.1:1"}
    change = {"actions": [label("x", 0)]}

    async def statuses():
        async with TestClient(TestServer(server.make_app(session, "token", 1))) as client:

            async def ask(path, body=None, **headers):
                sent = {name: value for name, value in (own | headers).items() if value}
                method = "GET" if body is None else "POST"
                return (await client.request(method, path, json=body, headers=sent)).status

            for path in ("/", "/other/", "/tokén/state", "/other/photo/0/small"):
                assert await ask(path) == 403
            assert await ask("/token/state", Host="evil.example:1", Origin=None) == 403
            for origin in ("http://evil.example", "http://127.0.0.1:2", "null", None):
                assert await ask("/token/change", change, Origin=origin) == 403
            for path in ("photo/999/small", "photo/0/huge", "..%2Fserver.py", "server.py"):
                assert await ask(f"/token/{path}") == 404
            for actions in ([label("x", -1)], [label(" ", 0)], [{"do": []}]):
                assert await ask("/token/change", {"actions": actions}) == 200
            assert set(read_labels(Path("m")).log.names.values()) == set(CLASSES)
            for form in ({"want-folders": True, "folders": " ", "xmp": True}, {}):
                assert await ask("/token/plan", form) == 400
            for actions in (1, [1]):
                assert await ask("/token/change", {"actions": actions}) == 400
            assert "x" not in read_labels(Path("m")).examples.labels
            assert await ask("/token/photo/0/small", Origin=None) == 200
            assert await ask("/token/change", change) == 200

    asyncio.run(statuses())
    assert "x" in read_labels(Path("m")).examples.labels


def test_the_socket_is_on_loopback_and_a_taken_port_or_a_missing_extra_is_named(
    command, monkeypatch
):
    monkeypatch.setattr("anyway_jax.cli.label.start_devices", lambda flags: None)
    with server.listening(0) as listener:
        host, port = listener.getsockname()
        status, text = command(f"label pile --model=m --port={port}")
    assert host == "127.0.0.1" and status == 2 and f"Cannot use port {port}" in text
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "anyway-jax[label]" in command("label pile --model=m")[1]


def test_a_model_without_labels_is_named_as_such_and_takes_new_ones(session, command):
    session.change([{"do": "remove", "class": one["id"]} for one in session.state()["classes"]])
    status, text = command(PREDICT)
    assert status == 2 and "has no labels yet" in text
    assert command(f"{FIT} --afresh")[0] == 0 and command(PREDICT)[0] == 0


def test_a_change_that_cannot_be_written_does_not_count(session, monkeypatch):
    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    before = session.state()
    monkeypatch.setattr("anyway_jax.photos.model.file.write_model", full_disk)
    with pytest.raises(InputError, match="No space left"):
        session.change([label("lost", 0)])
    assert session.state() == before


def check(session, *actions):
    assert session.change(actions) == {}
    return session.state()["check"]


def test_a_check_counts_only_what_was_answered_in_it_by_the_earlier_verdicts(session):
    drawn = check(session, {"do": "rate", "rate": 0.02}, {"do": "check", "size": 100})
    assert sorted(drawn["rows"]) == [*range(24)]
    answers = [label("2", 0), label("Dog", 1), label("new", 18), label("Dog", 19), label("Dog", 12)]
    found = check(session, *(answer | {"in": "check"} for answer in answers))
    assert (found["answered"], found["right"], found["stale"]) == (5, 3, [])
    assert found["interval"] == pytest.approx((0.2307, 0.8824), abs=1e-4)

    found = check(session, {"do": "skip", "rows": [2], "in": "check"})
    assert found["interval"] == pytest.approx((0.1876, 0.9032), abs=1e-4)  # 3 of 6, and 4 of 6
    session.pile.paths[3].unlink()
    found = check(session, label("2", 4, 5))
    assert found["answered"] == 5 and {3, 4, 5} & set(found["rows"]) == {4, 5}
    assert found["stale"] == ["the labels have changed"]
    assert check(session, {"do": "undo"}, {"do": "rate", "rate": 0.5})["stale"] == [
        "the threshold has moved"
    ]
    assert check(session, {"do": "undo"})["stale"] == []
    again = open_session([Path("pile")], Path("m"))[0]
    assert check(again)["stale"] == ["the pile has changed"]
    assert check(again, {"do": "check"}) is None
    assert len(check(again, {"do": "check", "size": 4})["rows"]) == 4


def test_skipping_brings_more_questions_and_a_deleted_photo_is_not_asked(command, network):
    save_pictures(Path("pile"), 0, range(100, 130))
    session, asked = open_session([Path("pile")], Path("m"), encoder=network)[0], []
    deleted = session.state()["questions"][0]["row"]
    session.pile.paths[deleted].unlink()
    while questions := session.state()["questions"]:
        asked.append(questions[0]["row"])
        session.change([{"do": "skip", "rows": asked[-1:], "in": "question"}])
    assert sorted([*asked, deleted]) == [*range(54)]
    session.change([{"do": "skip", "in": "question"}])
    assert session.state()["questions"][0]["row"] == asked[0]


def test_a_second_group_can_be_split(command, network):
    for kind in (4, 5):
        save_pictures(Path("photos"), kind, range(14))
    save_pictures(Path("photos"), 6, range(60))
    session = open_session([Path("photos")], Path("m"), encoder=network)[0]
    session.change([label("one", 30, 31, 32), {"do": "rate", "rate": 0}])
    assert session.state()["model"]["second_groups"] == dict.fromkeys(range(28), 0)
    session.change([{"do": "part", "rows": [*range(28)]}])
    parts = list(session.state()["model"]["second_groups"].values())
    assert parts == [parts[0]] * 14 + [1 - parts[0]] * 14
