"""Locks, and that a path that cannot be looked at is never called missing."""

import errno
import os
import threading
from pathlib import Path

import pytest

from anyway_jax import InputError, cli, storage
from anyway_jax.storage import visible


def test_a_second_holder_is_refused_until_the_first_has_ended(tmp_path):
    lock = tmp_path / ".lock"
    with pytest.raises(KeyError), storage.locked(lock):
        with pytest.raises(InputError, match="Taken"), storage.locked(lock, refusal="Taken"):
            pass
        raise KeyError
    with storage.locked(lock, refusal="Taken"):
        pass


def test_a_second_holder_says_that_it_waits_and_then_has_its_turn(tmp_path, monkeypatch):
    events, told = [], threading.Event()
    monkeypatch.setattr(storage, "notice", lambda text: (events.append(text), told.set()))

    def second():
        with storage.locked(tmp_path / ".lock", waiting="Waiting"):
            events.append("second")

    thread = threading.Thread(target=second)
    with storage.locked(tmp_path / ".lock"):
        thread.start()
        assert told.wait(60)
        events.append("first")
    thread.join()
    assert events == ["Waiting", "first", "second"]


def test_all_names_of_a_file_share_its_lock(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "model")
    assert storage.lock_file_of(tmp_path / "link") == storage.lock_file_of(tmp_path / "model")


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_work_goes_on_and_a_killed_job_blocks_nobody(
    number, tmp_path, monkeypatch, capsys
):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)
    # The outer block stands for a job that was killed, and so never tidied up.
    with storage.locked(tmp_path / ".lock"), storage.locked(tmp_path / ".lock", refusal="Taken"):
        assert capsys.readouterr().err.count(f"has no locks ({os.strerror(number)})") == 1


LONG = "x" * 300


@pytest.fixture
def silent_pathlib(monkeypatch, tmp_path):
    """Pathlib as from Python 3.14, on any version."""
    monkeypatch.chdir(tmp_path)
    for name in ("exists", "is_dir", "is_file"):
        ask = getattr(os.path, name.replace("_", ""))
        monkeypatch.setattr(Path, name, lambda self, ask=ask, **_: ask(self))


@pytest.mark.usefixtures("silent_pathlib")
@pytest.mark.parametrize(
    "line",
    [
        f"train --config={LONG}.py",
        f"evaluate {LONG}",
        f"export {LONG} --out=o",
        f"report {LONG} --out=o",
        f"fit {LONG} --model=m",
        f"fit . --model={LONG}",
        f"predict . --model={LONG} --out=o.csv",
        f"score . --model={LONG}",
    ],
    ids=lambda line: line.replace(LONG, "LONG"),
)
def test_a_command_names_the_cause(line, capsys):
    assert cli.main(line.split()) in (1, 2)
    assert os.strerror(errno.ENAMETOOLONG) in capsys.readouterr().err


def test_a_path_that_is_only_missing_passes(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    for name in ("nothing", "file/inside", "loop", "nul\0"):
        assert not visible(tmp_path / name).exists()
