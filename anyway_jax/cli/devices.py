"""Choosing the platform and joining other hosts, before JAX starts."""

import os
import re
import signal
from collections.abc import Mapping

import jax
from absl import flags as absl_flags

from anyway_jax import parallel, progress
from anyway_jax.cli.failures import silence_orbax
from anyway_jax.errors import InputError
from anyway_jax.progress import notice
from anyway_jax.tuning import cache_compilations, tune_process

_EXTRAS = {"gpu": "cuda", "tpu": "tpu"}
_HEARTBEAT_SECONDS = 60


def define_device_flags(flags: absl_flags.FlagValues) -> None:
    """Adds `--platform`, and the flags of a job with several processes."""
    absl_flags.DEFINE_enum(
        "platform",
        None,
        ["cpu", "gpu", "tpu"],
        "cpu, gpu or tpu; fails rather than fall back. Default: the best one found.",
        flag_values=flags,
    )
    absl_flags.DEFINE_string(
        "coordinator",
        None,
        'For several hosts: "auto" under Slurm or on a TPU pod, else HOST:PORT of process 0.',
        flag_values=flags,
    )
    for name, text in (("processes", "How many there are"), ("process_id", "This one, from 0")):
        absl_flags.DEFINE_integer(name, None, f"{text}, with HOST:PORT.", flag_values=flags)


def start_devices(flags: absl_flags.FlagValues) -> None:
    """Sets the process up for speed, and says which devices it will use."""
    tune_process()
    cache_compilations()
    silence_orbax()
    if flags.platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    _join_job(flags.coordinator, flags.processes, flags.process_id)
    if flags.platform and jax.default_backend() != flags.platform:
        raise InputError(
            f"--platform={flags.platform}, but JAX finds only {jax.default_backend()} devices. "
            f"Check the driver, and run: pip install '.[{_EXTRAS.get(flags.platform)}]'"
        )
    if not parallel.is_leader():
        progress.silence()
    hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    progress.notice(f"Devices: {jax.device_count()} x {jax.devices()[0].device_kind}{hosts}")


def _join_job(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    if coordinator is None and processes is None and process_id is None:
        return
    # The training loop answers SIGTERM itself, by saving. Before 0.8.2, JAX cannot be told to leave
    # that signal alone, so it is taken back.
    if hasattr(jax.config, "jax_enable_preemption_service"):
        jax.config.update("jax_enable_preemption_service", False)
    handler = signal.getsignal(signal.SIGTERM)
    if coordinator == "auto":
        _join_cluster()
    else:
        _join_address(coordinator, processes, process_id)
    signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)


def _join_cluster() -> None:
    gpus = own_gpus(os.environ)
    try:
        jax.distributed.initialize(
            local_device_ids=gpus, heartbeat_timeout_seconds=_HEARTBEAT_SECONDS
        )
    except (ValueError, KeyError) as error:
        raise InputError(
            f"--coordinator=auto found no Slurm job step or TPU pod ({error}). "
            "Start it with srun, or give HOST:PORT, --processes and --process_id."
        ) from error


def _join_address(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    host, _, port = (coordinator or "").rpartition(":")
    if not (host and port.isdecimal()) or process_id not in range(processes or 0):
        raise InputError(
            "Several processes need --coordinator=HOST:PORT, --processes=N, "
            "and a --process_id from 0 to N - 1."
        )
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        # A job on one machine should not listen to the network.
        coordinator_bind_address=coordinator if host in ("127.0.0.1", "localhost") else None,
    )


def own_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """This task's places among the GPUs that it sees. None leaves the choice to JAX.

    JAX by itself gives Slurm's task i the GPU i. That leaves GPUs idle when there are fewer tasks,
    and names a GPU that does not exist when Slurm shows each task only its own.
    """
    seen = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    chosen = "JAX_LOCAL_DEVICE_IDS" in environment
    if chosen or "SLURM_LOCALID" not in environment or seen in (None, "", "-1", "NoDevFiles"):
        return None
    gpus = len(str(seen).split(","))
    per_task = _count(environment.get("SLURM_GPUS_PER_TASK", "0"))
    if gpus <= per_task or gpus < _count(environment.get("SLURM_GPUS_ON_NODE", "0")):
        return list(range(gpus))  # Slurm has divided them already.

    # As in "4(x2),3". The fullest node decides, since all processes need equally many devices.
    layout = environment.get("SLURM_STEP_TASKS_PER_NODE") or environment["SLURM_TASKS_PER_NODE"]
    tasks = max(int(part.partition("(")[0]) for part in layout.split(","))
    share, idle = divmod(gpus, tasks)
    remedy = "Make --gpus-per-node a multiple of --ntasks-per-node."
    if not share:
        raise InputError(f"A node has {tasks} tasks, but only {gpus} GPUs for them. {remedy}")
    task = int(environment["SLURM_LOCALID"])
    if idle and not task:
        notice(f"Warning: {tasks} tasks leave {idle} of this node's {gpus} GPUs idle. {remedy}")
    return list(range(task * share, (task + 1) * share))


def _count(gpus: str) -> int:
    """Reads "2", and with a type, "a100:2"."""
    return sum(int(number) for number in re.findall(r"(?:^|[:,=])(\d+)(?=,|$)", gpus))
