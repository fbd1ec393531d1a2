import errno
import os
import threading

import pytest

from anyway_jax import InputError, locks


def test_a_second_holder_is_refused_until_the_first_has_ended(tmp_path):
    lock = tmp_path / ".lock"
    with pytest.raises(KeyError), locks.held(lock):
        with pytest.raises(InputError, match="Taken"), locks.held(lock, refusal="Taken"):
            pass
        raise KeyError
    with locks.held(lock, refusal="Taken"):
        pass


def test_a_second_holder_says_that_it_waits_and_then_has_its_turn(tmp_path, monkeypatch):
    events, told = [], threading.Event()
    monkeypatch.setattr(locks, "notice", lambda text: (events.append(text), told.set()))

    def second():
        with locks.held(tmp_path / ".lock", waiting="Waiting"):
            events.append("second")

    thread = threading.Thread(target=second)
    with locks.held(tmp_path / ".lock"):
        thread.start()
        assert told.wait(60)
        events.append("first")
    thread.join()
    assert events == ["Waiting", "first", "second"]


def test_all_names_of_a_file_share_its_lock(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "model")
    assert locks.beside(tmp_path / "link") == locks.beside(tmp_path / "model")


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_work_goes_on_and_a_killed_job_blocks_nobody(
    number, tmp_path, monkeypatch, capsys
):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)
    # The outer block stands for a job that was killed, and so never tidied up.
    with locks.held(tmp_path / ".lock"), locks.held(tmp_path / ".lock", refusal="Taken"):
        assert capsys.readouterr().err.count(f"has no locks ({os.strerror(number)})") == 1
