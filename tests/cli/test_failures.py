"""A closed pipe, a full disk or a narrow locale ends in a short message, and costs no work."""

import errno
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import anyway_jax
from anyway_jax import cli, progress
from anyway_jax.cli.failures import status_of
from tests import tiny

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses pipes and /dev/full")


def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return os.fdopen(writing, "w")


def full_disk():
    return Path("/dev/full").open("w")


@pytest.mark.parametrize(
    ("stream", "status", "cause"), [(closed_pipe, 141, "Broken pipe"), (full_disk, 1, "No space")]
)
def test_lost_output_is_mentioned_once_the_work_is_done(stream, status, cause, capsys, monkeypatch):
    done = []

    def command():
        print("a line\n" * 10_000)
        done.append(True)
        print("the last, which waits in the buffer")

    with stream() as output, monkeypatch.context() as patch:  # Closing flushes, as an exit does.
        patch.setattr(sys, "stdout", output)
        assert (status_of(command), done) == (status, [True])
    [message] = capsys.readouterr().err.splitlines()
    assert cause in message


def test_a_command_ends_in_order_when_nobody_reads_either_stream():
    with closed_pipe() as pipe:
        program = "import sys; from anyway_jax import cli; sys.exit(cli.main(['--help']))"
        assert subprocess.call([sys.executable, "-c", program], stdout=pipe, stderr=pipe) == 141


def test_streams_that_the_shell_has_closed(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    assert status_of(lambda: sys.stdout.write("text")) == 0
    assert cli.main(["trian"]) == 2


@pytest.mark.parametrize("stream", [closed_pipe, full_disk])
def test_a_notice_that_cannot_be_printed_ends_no_python_program(stream, monkeypatch):
    with stream() as file:
        raw = io.FileIO(file.fileno(), "w", closefd=False)
        monkeypatch.setattr(sys, "stderr", io.TextIOWrapper(raw, write_through=True))
        with pytest.raises(OSError):
            sys.stderr.write("This fails.")
        progress.notice("This does not.")


@pytest.mark.slow
def test_training_goes_on_when_its_reader_has_left(tiny_data, tiny_run, tmp_path, monkeypatch):
    config = tiny.write_config(tmp_path / "config.py", tiny.config(tiny_data))
    with closed_pipe() as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "stderr", pipe)
        assert cli.main(["train", f"--config={config}", f"--workdir={tmp_path / 'run'}"]) == 141
    assert anyway_jax.load(tmp_path / "run").digest == tiny_run.model.digest


def test_what_the_locale_cannot_show_is_escaped(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", output)
    assert status_of(lambda: print("5 ± 1", os.fsdecode(b"caf\xe9"))) == 0
    assert output.buffer.getvalue() == b"5 \\xb1 1 caf\\udce9\n"


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OSError(errno.EDQUOT, "Disk quota exceeded", "a.txt"), 1, "exceeded: a.txt. Free some"),
        (UnicodeEncodeError("ascii", "café/x", 3, 4, ""), 2, "'café/x'. Set PYTHONUTF8=1"),
        (MemoryError(), 1, "Out of memory"),
        (RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes."), 1, "Use smaller"),
    ],
)
def test_a_failure_of_the_machine_is_one_line(error, status, message, capsys, monkeypatch):
    def command():
        raise error

    monkeypatch.setattr(sys, "getfilesystemencoding", lambda: "ascii")
    assert status_of(command) == status
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_bug_keeps_its_traceback(tmp_path):
    with pytest.raises(FileNotFoundError):
        status_of((tmp_path / "absent").read_text)


DEAF = """
import ctypes, signal
from anyway_jax.cli import failures

def command():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print("Busy", flush=True)
    ctypes.CDLL(None).sleep(60)  # As in a compilation, Python gets no turn in this thread.

signal.signal(signal.SIGINT, lambda *_: None)  # In case one comes before the sleep has begun.
failures._PATIENCE_SECONDS = 0.01
failures.status_of(command)
"""


def test_a_second_ctrl_c_ends_a_command_that_cannot_hear_it():
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", DEAF], **options) as process:
        for expected in ("Busy", "Press Ctrl-C again"):
            assert expected in process.stdout.readline()
            process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == ("Interrupted.\n", 130)
