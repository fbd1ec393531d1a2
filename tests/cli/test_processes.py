"""Real processes: signals, kills, several devices and several hosts."""

import json
import os
import signal
import socket
import subprocess
import sys

import chex
import pytest

import anyway_jax
from tests import tiny

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")

PATIENCE = 240
"""Seconds after which a test gives up on a process. It bounds a hang; it measures no speed."""

SIGNALLING = """
import os, signal, sys
from anyway_jax import cli
from anyway_jax.training.stepper import Stepper

def advance(self, state, start, stop, advance=Stepper.advance):
    if start == {step}:
        os.kill(os.getpid(), signal.{name})
    return advance(self, state, start, stop)

Stepper.advance = advance
sys.exit(cli.main(sys.argv[1:]))
"""


@pytest.fixture
def start():
    """Starts a command, which can be made to get a signal as a given step begins."""
    started = []

    def run(*words, devices=1, gets=None, at=None):
        program = (
            ["-c", SIGNALLING.format(name=gets.name, step=at), "train"]
            if gets
            else ["-m", "anyway_jax.main"]
        )
        environment = {
            **os.environ,
            "JAX_NUM_CPU_DEVICES": str(devices),
            "PYTHONHASHSEED": str(len(started)),
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(
            subprocess.Popen([sys.executable, *program, *words], env=environment, **pipes)
        )
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()


def finish(process):
    output = process.communicate(timeout=PATIENCE)[0]
    return process.returncode, output


def saved_steps(folder):
    names = (path.name for path in (folder / "checkpoints").iterdir())
    return sorted(int(name) for name in names if name.isdecimal())


def arguments(config, folder):
    return [
        f"--config={tiny.write_config(folder.with_suffix('.py'), config)}",
        f"--workdir={folder}",
    ]


def two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"


@pytest.mark.slow
def test_ctrl_c_sigterm_and_a_kill_all_resume_bit_for_bit(start, tiny_data, tiny_run, tmp_path):
    folder = tmp_path / "run"
    words = arguments(tiny.config(tiny_data), folder)
    for number, step in ((signal.SIGINT, 2), (signal.SIGTERM, 9)):
        status, output = finish(start(*words, gets=number, at=step))
        assert (status, f"saved at step {step + 1}" in output) == (128 + number, True), output
    assert finish(start(*words, gets=signal.SIGKILL, at=17))[0] == -signal.SIGKILL
    assert saved_steps(folder) == [3, 10]
    assert tiny.history(folder)[-1]["step"] == 16

    outcome = anyway_jax.train(tiny.config(tiny_data), folder)
    assert tiny.history(folder) == tiny.history(tiny_run.workdir)
    assert (outcome.model.digest, outcome.results) == (tiny_run.model.digest, tiny_run.results)


@pytest.mark.slow
def test_hosts_and_devices_give_one_devices_run_and_survive_a_kill(start, tiny_data, tmp_path):
    """Six steps in two processes, one of which dies, and the rest on four devices."""
    config = tiny.config(
        tiny_data,
        learner={"name": "protonet", "semantic_weight": 0.1},
        optimizer={"name": "sgd", "learning_rate": 0.1},
        train={"steps": 12, "meta_batch": 5, "checkpoint_seconds": 0},
        val__every=12,
    )
    folder = tmp_path / "run"
    words = arguments(config, folder)

    def job(*more, only_second=(), **second):
        shared = [*words, *more, *two_processes()]
        return start(*shared, "--process_id=0"), start(
            *shared, "--process_id=1", *only_second, **second
        )

    leader, _ = job(only_second=["--config.seed=1"])
    status, output = finish(leader)
    assert status != 0 and not folder.exists(), output

    leader, victim = job(gets=signal.SIGKILL, at=3)
    assert finish(victim)[0] == -signal.SIGKILL
    status, output = finish(leader)
    assert status != 0, output
    assert saved_steps(folder)[-1] == 3

    leader, follower = job(gets=signal.SIGTERM, at=5)
    (status, output), (_, quiet) = finish(leader), finish(follower)
    assert (status, "Resuming at step 3" in output, "2 processes" in output) == (143, True, True), (
        output
    )
    assert "Run folder" not in quiet
    assert saved_steps(folder)[-1] == 6

    process = start(*words, "--config.execution.stream=True", devices=4)
    alone = anyway_jax.train(config, tmp_path / "alone")
    status, output = finish(process)
    assert (status, "4 x cpu" in output, "Resuming at step 6" in output) == (0, True, True), output
    chex.assert_trees_all_close(
        anyway_jax.load(folder).variables, alone.model.variables, rtol=1e-4, atol=1e-5
    )
    for ours, theirs in zip(tiny.history(folder), tiny.history(alone.workdir), strict=True):
        assert ours.pop("split") == theirs.pop("split")
        assert ours == pytest.approx(theirs, rel=1e-4)
    assert (
        json.loads((folder / "results.json").read_bytes())["results"][0]["scores"]
        == alone.results[0]["scores"]
    )

    for process in job("--config.eval.seed=3"):
        status, output = finish(process)
        assert status == 0, output
    tested = json.loads((folder / "results.json").read_bytes())["results"][1:]
    assert [row["scores"] for row in tested] == [
        anyway_jax.evaluate(alone.workdir, {"eval.seed": 3})[0]["scores"]
    ]


@pytest.mark.slow
def test_two_hosts_share_one_episodes_images_and_make_one_devices_updates(
    start, tiny_data, tmp_path
):
    config = tiny.config(
        tiny_data,
        encoder={"name": "conv4", "channels": 4, "blocks": 1, "path": "native"},
        learner={"name": "maml", "outputs": 6, "inner_rate": 0.1},
        optimizer={"name": "sgd", "learning_rate": 0.1},
        train={"steps": 4, "meta_batch": 1, "ways": (2, 3), "shots": (1,)},
        val={"every": 4, "ways": (3,), "shots": (1,)},
        eval={"ways": (3,), "shots": (1,)},
    )
    words = [*arguments(config, tmp_path / "run"), *two_processes()]
    processes = [start(*words, f"--process_id={number}") for number in range(2)]
    alone = anyway_jax.train(config, tmp_path / "alone")
    for status, output in map(finish, processes):
        assert status == 0, output
    chex.assert_trees_all_close(
        anyway_jax.load(tmp_path / "run").variables, alone.model.variables, rtol=1e-4, atol=1e-5
    )


WITHOUT_EXTRAS = """
import sys
extras = "aiohttp flatbuffers h5py jinja2 lxml openpyxl pillow_heif"
sys.modules.update(dict.fromkeys(extras.split()))
from anyway_jax import cli

for words in (*([name, "--help"] for name in cli.COMMANDS), *map(str.split, sys.argv[1:])):
    assert cli.main(words) == 0, words
"""


@pytest.mark.slow
def test_a_plain_install_reports_fits_and_sorts(tiny_data, tiny_run, tmp_path):
    (tmp_path / "data").symlink_to(tiny_data)
    (tmp_path / "run").symlink_to(tiny_run.workdir)
    commands = (
        "report run --out=report --noepisodes",
        "fit data/val --encoder=run --model=model",
        "predict data/test --encoder=run --model=model --out=pile.csv --folders=sorted",
    )
    subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS, *commands], cwd=tmp_path, check=True)
    assert len(list((tmp_path / "sorted").rglob("*.png"))) == 48
