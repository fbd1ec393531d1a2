"""The launch scripts, against stand-ins for the programs that they call."""

import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs shell scripts")
LAUNCH = Path(__file__).parents[1] / "launch"


@pytest.fixture
def shell(tmp_path):
    """Runs a script with stand-in programs, and returns its status and what they were asked."""
    (tmp_path / "bin").mkdir()
    calls = tmp_path / "calls"

    def run(script, *words, programs, **variables):
        calls.write_text("")
        for name, body in programs.items():
            (tmp_path / "bin" / name).write_text(
                f'#!/usr/bin/env bash\necho "{name} $*" >>"{calls}"\n{body}\n'
            )
            (tmp_path / "bin" / name).chmod(0o755)
        path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
        environment = {"PATH": path, "ANYWAY_VENV": str(tmp_path), **variables}
        status = subprocess.run(
            ["bash", LAUNCH / script, *words], env=environment, cwd=tmp_path, timeout=60
        ).returncode
        return status, calls.read_text()

    return run


def test_run_installs_the_accelerators_extra_once_and_passes_arguments_on(shell):
    programs = {"python": "", "nvidia-smi": "echo 'GPU 0: some card'"}
    status, calls = shell("run.sh", "--config.seed=3", programs=programs)
    assert status == 0
    assert "[cuda]" in calls
    assert calls.endswith("configs/amaml.py --config.seed=3\n")
    assert "pip" not in shell("run.sh", programs=programs)[1]


def test_the_accelerator_script_takes_the_device_that_it_finds(shell):
    programs = {"python": "", "nvidia-smi": "echo 'GPU 0: a'"}
    status, calls = shell("accelerator.sh", "--minutes=5", programs=programs)
    assert status == 0 and "[cuda]" in calls
    assert "accelerator.py --platform=gpu --minutes=5\n" in calls
    programs["python"] = 'echo "on ${JAX_PLATFORMS:-any}" >>"$ANYWAY_VENV/calls"'
    assert shell("accelerator.sh", "--tests", programs=programs)[1].endswith("on cuda,cpu\n")
    assert shell("accelerator.sh", programs={"nvidia-smi": ""})[0] == 2


def test_slurms_tasks_get_the_cores_that_the_job_asked_for(shell):
    programs = {"srun": 'echo "$SRUN_CPUS_PER_TASK cores" >>"$ANYWAY_VENV/calls"'}
    job = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "6"}
    assert shell("slurm.sh", programs=programs, **job)[1].endswith("6 cores\n")


def test_slurm_gives_each_seed_a_folder_and_requeues_at_the_time_limit(shell):
    job = {
        "SLURM_JOB_ID": "7",
        "SLURM_ARRAY_JOB_ID": "7",
        "SLURM_ARRAY_TASK_ID": "2",
        "SLURM_NTASKS": "4",
    }
    programs = {"srun": "", "scancel": "touch told", "scontrol": ""}
    status, calls = shell("slurm.sh", "--config=amaml", programs=programs, **job)
    assert status == 0
    assert calls.endswith(
        "--workdir=runs/slurm/7/seed2 --config=amaml --config.seed=2 --coordinator=auto\n"
    )

    programs["srun"] = (
        "rm -f told; sleep 0.2; kill -USR1 $PPID; until [ -e told ]; do sleep 0.05; done; exit 143"
    )
    status, calls = shell("slurm.sh", "--config=amaml", programs=programs, **job)
    assert status == 143
    assert calls.endswith("scancel --signal=TERM 7_2\nscontrol requeue 7_2\n")
    status, calls = shell("slurm.sh", "--config=amaml", programs=programs, SLURM_JOB_ID="9")
    assert calls.endswith("requeue 9\n") and "--coordinator" not in calls


def test_tpu_script_runs_on_every_worker_with_our_settings(shell):
    status, calls = shell(
        "tpu_vm.sh",
        *("pod", "zone", "--config.eval.ways=(3,5)"),
        programs={"git": "", "gcloud": ""},
        ANYWAY_DATA_DIR="/my data",
        ANYWAY_PYTHON="python3.13",
    )
    assert status == 0
    assert calls.count("--worker=all") == 2
    settings = r"ANYWAY_DATA_DIR=/my\ data ANYWAY_PYTHON=python3.13"
    assert rf"&& {settings} launch/tpu_worker.sh --config.eval.ways=\(3\,5\)" in calls


@pytest.mark.parametrize("installed", [None, "python3.13"])
def test_a_tpu_worker_finds_a_new_enough_python_or_fetches_one(shell, installed):
    too_old = 'case "$*" in -c*|*"pip --version") exit 1;; *"python find"*) echo fetched;; esac'
    programs = dict.fromkeys(
        ["python", "python3", *(f"python3.{n}" for n in range(11, 15))], too_old
    )
    programs |= {installed or "fetched": "", "nvidia-smi": ""}
    status, calls = shell("tpu_worker.sh", "--config=bande", programs=programs)
    assert status == 0
    assert f"{installed or 'fetched'} -m venv" in calls
    assert ("uv python install" in calls) == (installed is None)
    assert calls.endswith("--platform=tpu --coordinator=auto --config=bande\n")
