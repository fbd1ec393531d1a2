"""Weights, checkpoints and logs, when they are damaged and when the disk is full."""

import errno
import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event, SessionLog

from anyway_jax import InputError, RunError, Spec
from anyway_jax.runs.weights import Weights, read_weights, write_weights
from anyway_jax.training.checkpoints import Checkpoints, first_snapshot
from anyway_jax.training.metrics_log import MetricsLog, read_metrics
from anyway_jax.training.state import TrainState


def snapshot(step, name="kernel", dtype=np.float32):
    values = np.random.default_rng(step).random(5000).astype(dtype)
    counters = {"seed": np.uint32(0), "step": np.int32(step), "status": np.int32(0)}
    return first_snapshot(TrainState(variables={name: values}, opt_state=(), **counters))


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content.replace(b'"step":"7"', b'"step":"6"'),
    ],
)
def test_damaged_weights_are_refused(tmp_path, damage):
    path, arrays = tmp_path / "weights.safetensors", snapshot(0).state.variables
    weights = Weights(arrays=arrays, spec=Spec(input_shape=(3,)), step=7)
    write_weights(path, weights)
    assert read_weights(path).digest == weights.digest
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"is damaged \(its checksum does not match"):
        read_weights(path)


@pytest.mark.parametrize("part", ["arrays", "notes"])
def test_a_checkpoint_that_reads_well_but_has_changed_is_set_aside(tmp_path, part, capsys):
    folder = tmp_path / "checkpoints"
    for step in (1, 2):
        Checkpoints(folder).save(snapshot(step), [{"loss": 0.25}])
    if part == "arrays":
        (folder / "2/arrays").rename(tmp_path / "away")
        shutil.copytree(folder / "1/arrays", folder / "2/arrays")
    else:
        notes = folder / "2/notes/metadata"
        notes.write_text(notes.read_text().replace("0.25", "0.75"))
    restored, window = Checkpoints(folder).restore(snapshot(0))
    assert "Checkpoint 2 is damaged" in capsys.readouterr().err
    assert (restored.state.step, window) == (1, [{"loss": 0.25}])


def test_another_learner_does_not_make_a_checkpoint_look_damaged(tmp_path):
    Checkpoints(tmp_path).save(snapshot(1), [])
    assert Checkpoints(tmp_path).restore(snapshot(0, dtype=np.float64))[0].state.step == 1
    with pytest.raises(InputError, match="lacks state/variables/bias, which this learner needs"):
        Checkpoints(tmp_path).restore(snapshot(0, name="bias"))


def test_a_folder_that_orbax_cannot_name_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="not read as UTF-8"):
        Checkpoints(tmp_path / os.fsdecode(b"caf\xe9"))


FAILING = """
import resource, sys
from pathlib import Path
from anyway_jax.cli.failures import status_of
from anyway_jax.cli.failures import silence_orbax
from tests.training.test_stored_files import Checkpoints, snapshot

silence_orbax()
folder = Path(sys.argv[1])
Checkpoints(folder).save(snapshot(1), [])
for path in folder.glob("1/arrays/d/*"):
    path.write_bytes(bytes(path.stat().st_size))
assert status_of(lambda: Checkpoints(folder).restore(snapshot(0))) == 2
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
assert status_of(lambda: Checkpoints(folder).save(snapshot(2), [])) == 1
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
def test_a_damaged_checkpoint_and_a_failed_save_are_one_line_each(tmp_path):
    command = [sys.executable, "-c", FAILING, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    damaged, unsaved = done.stderr.splitlines()
    assert "No checkpoint in" in damaged and "File too large. Earlier checkpoints" in unsaved
    assert max(len(damaged), len(unsaved)) < 300 + len(str(tmp_path))
    assert Checkpoints(tmp_path).steps() == [1]
    Checkpoints(tmp_path).save(snapshot(3), [])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "3"]


def test_the_curves_are_those_of_the_log_and_drop_what_is_made_again(tmp_path):
    log = MetricsLog(tmp_path, resumed_at=4)
    log.write(6, "val", {"score": 0.5})
    log.close()
    [path] = (tmp_path / "tensorboard").glob("events.out.tfevents.*")
    content, events = path.read_bytes(), []
    while content:  # A TFRecord: 8 bytes of length, 4 of checksum, the event, and 4 of checksum.
        (length,) = struct.unpack("<Q", content[:8])
        events.append(Event.FromString(content[12 : 12 + length]))
        content = content[16 + length :]
    _, start, point = events
    assert (start.step, start.session_log.status) == (5, SessionLog.START)
    [value] = point.summary.value
    assert (point.step, value.tag, value.simple_value) == (6, "val/score", 0.5)


def test_a_full_disk_on_resuming_or_logging_is_named_and_keeps_the_log(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    log = MetricsLog(tmp_path, resumed_at=0)
    log.write(1, "train", {"loss": 2.0})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match=r"log of step 2 .*No space left on device\. Free some"):
        log.write(2, "train", {"loss": 1.0})
    log.close()
    with pytest.raises(RunError, match=r"metrics\.jsonl: No space left on device\. Free some"):
        MetricsLog(tmp_path, resumed_at=1)
    assert [row["loss"] for row in read_metrics(tmp_path / "metrics.jsonl")] == [2.0, 1.0]


def test_a_damaged_line_of_the_log_is_mentioned_but_one_cut_short_by_a_kill_is_not(
    tmp_path, capsys
):
    path, line = tmp_path / "metrics.jsonl", json.dumps({"format": 1, "step": 1})
    path.write_text(f"\0\0\0\n{line}\n{line[:9]}")
    assert len(read_metrics(path)) == 1
    [warning] = capsys.readouterr().err.splitlines()
    assert "line 1 of" in warning
