"""Handing the runs to a Slurm array, with one element for each chain of them."""

import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from anyway_jax.errors import InputError

_DEFAULTS = ("--job-name=anyway-jax", "--requeue", "--open-mode=append", "--signal=TERM@180")


def submit(arguments: Sequence[str], elements: Sequence[int], workdir: Path, options: str) -> str:
    """Submits `anyway-jax reproduce ARGUMENTS --element=N` for each N. Returns what sbatch says.

    An element that is pre-empted, or nears its time limit, saves a checkpoint.
    """
    logs = workdir.absolute() / "slurm"
    logs.mkdir(parents=True, exist_ok=True)
    command = shlex.join([sys.executable, "-m", "anyway_jax.cli", "reproduce", *arguments])
    # In some releases of Slurm, srun does not inherit sbatch's --cpus-per-task.
    cores = 'SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"'
    script = f'#!/bin/sh\nexport {cores}\nexec srun {command} --element="$SLURM_ARRAY_TASK_ID"\n'
    array = f"--array={','.join(map(str, elements))}"
    try:
        sbatch = ["sbatch", *_DEFAULTS, array, f"--output={logs}/%A_%a.log", *shlex.split(options)]
        done = subprocess.run(sbatch, input=script, capture_output=True, text=True)
    except FileNotFoundError:
        raise InputError("There is no sbatch here. Run this on the cluster's login node.") from None
    except ValueError as error:
        raise InputError(f"--slurm cannot be read as options for sbatch: {error}.") from None
    if done.returncode:
        raise InputError(f"sbatch refused the array: {done.stderr.strip()} See --slurm.")
    return done.stdout.strip()
