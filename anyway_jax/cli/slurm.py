"""Which of a node's GPUs a task of a Slurm job takes.

JAX by itself gives task i the GPU i. That leaves GPUs idle when there are fewer tasks, and names a
GPU that does not exist when Slurm shows each task only its own.
"""

import re
from collections.abc import Mapping

from anyway_jax.errors import InputError
from anyway_jax.progress import notice


def own_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """This task's places among the GPUs that it sees. None leaves the choice to JAX."""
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
