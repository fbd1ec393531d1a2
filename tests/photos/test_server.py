"""The page's server and session, without a browser."""

import asyncio
import dataclasses
import importlib.util
from pathlib import Path

import pytest
from aiohttp.test_utils import TestClient, TestServer

from anyway_jax import InputError
from anyway_jax.photos.app import server
from anyway_jax.photos.app.answers import Answers
from anyway_jax.photos.app.checking import check_result
from anyway_jax.photos.app.opening import open_session
from anyway_jax.photos.model.file import read_labels
from tests.photos.commands import CLASSES, FIT, PREDICT, correct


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
            for actions in (1, [1], [label("x", -1)], [label(" ", 0)], [label("x", 0), {"do": []}]):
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


def test_the_page_the_command_line_and_the_csv_can_be_mixed(session, command, network):
    assert session.state()["classes"] == CLASSES
    session.change([label("page", 0, 1), {"do": "add", "name": "empty"}])
    command(PREDICT)
    correct("out.csv", {"0-21": "table", "3-20": "table"})
    assert command("fit out.csv --model=m")[0] == 0
    session.change([{"do": "undo"}, {"do": "undo"}])
    state = session.state()
    assert state["classes"] == [*CLASSES, "table"] and state["label"][:2] == [-1, 3]

    session.change([label("mine", 24)])  # A photo of labelled/, which keeps its new label.
    again, _ = open_session([Path("pile")], Path("m"), labelled=[Path("labelled")])
    assert "mine" in again.state()["classes"]


def test_a_model_without_labels_is_named_as_such_and_takes_new_ones(session, command):
    session.change([{"do": "remove", "name": name} for name in CLASSES])
    status, text = command(PREDICT)
    assert status == 2 and "has no labels yet" in text
    assert command(FIT)[0] == 0 and command(PREDICT)[0] == 0


def test_a_change_that_cannot_be_written_does_not_count(session, monkeypatch):
    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    before = session.state()
    monkeypatch.setattr("anyway_jax.photos.model.file.write_model", full_disk)
    with pytest.raises(InputError, match="No space left"):
        session.change([label("lost", 0)])
    assert session.state() == before


def test_a_check_counts_in_the_order_of_the_draw_and_by_the_earlier_verdicts():
    photos, verdicts = ["01", "02", "03", "04", "05"], ["a", "a", None, None, "a"]
    check = {"photos": photos, "verdicts": verdicts, "classes": ["a", "b"], "among": 9, "labels": 0}
    labels = {b"\1": "a", b"\2": "b", b"\3": "new", b"\5": "a"}
    answers, rows = Answers(labels=labels, reject_rate=0, check=check), {b"\4": [7]}
    found = check_result(answers, rows)
    assert (found["answered"], found["right"], found["rows"]) == (3, 2, [7])
    assert found["interval"] == pytest.approx((0.2077, 0.9385), abs=1e-4)
    found = check_result(dataclasses.replace(answers, labels=labels | {b"\4": "b"}), rows)
    assert (found["answered"], found["right"]) == (5, 3)
