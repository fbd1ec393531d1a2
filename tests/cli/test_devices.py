"""Joining a job, against a stand-in for JAX's distributed runtime; and the compilation cache."""

import os
import signal
import types

import jax
import pytest
from absl import flags

from anyway_jax import InputError
from anyway_jax.cli import devices
from anyway_jax.cli.devices import own_gpus
from anyway_jax.cli.photo_flags import define_photo_flags
from anyway_jax.tuning import cache_compilations

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def task(number, seen, layout, **more):
    names = {"SLURM_LOCALID": str(number), "SLURM_STEP_TASKS_PER_NODE": layout}
    return {"CUDA_VISIBLE_DEVICES": seen, **names, **more}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (task(1, "0,1", "2(x2)"), [1]),
        (task(0, "0,1,2,3", "1(x2)", SLURM_GPUS_ON_NODE="4"), [0, 1, 2, 3]),
        (task(1, "4,5,6,7", "2(x3),1"), [2, 3]),
        (task(3, "3", "4", SLURM_GPUS_PER_TASK="1"), [0]),
        (task(1, "0,1", "2", SLURM_GPUS_PER_TASK="a100:2"), [0, 1]),
        (task(1, "0", "2", SLURM_GPUS_ON_NODE="2"), [0]),
        (task(1, "0,1", "2", SLURM_GPUS_PER_TASK="1"), [1]),
        (task(1, "0,1", "2", JAX_LOCAL_DEVICE_IDS="0"), None),
        (task(1, "", "2"), None),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, None),
    ],
)
def test_a_nodes_gpus_are_divided_among_its_tasks(environment, expected):
    assert own_gpus(environment) == expected


def test_idle_gpus_are_mentioned_and_too_few_are_refused(capsys):
    assert own_gpus(task(0, "0,1,2,3", "3")) == [0]
    assert "leave 1 of this node's 4 GPUs idle" in capsys.readouterr().err
    with pytest.raises(InputError, match="2 tasks, but only 1 GPUs"):
        own_gpus(task(0, "0", "2", SLURM_GPUS_ON_NODE="1"))


def test_a_jax_without_the_preemption_option_joins_and_leaves_us_sigterm(monkeypatch):
    calls, before = [], signal.getsignal(signal.SIGTERM)

    def initialize(**options):
        calls.append(options["local_device_ids"])
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    distributed = types.SimpleNamespace(initialize=initialize)
    monkeypatch.setattr(devices, "jax", types.SimpleNamespace(config=None, distributed=distributed))
    for name, value in task(1, "0,1,2,3", "2").items():
        monkeypatch.setenv(name, value)
    devices._join_job("auto", None, None)
    assert (calls, signal.getsignal(signal.SIGTERM)) == ([[2, 3]], before)


def test_compiled_programs_go_to_the_cache_unless_jax_has_a_place(monkeypatch, tmp_path):
    made = {}
    monkeypatch.setattr(jax.config, "update", made.__setitem__)
    monkeypatch.setenv("ANYWAY_CACHE_DIR", str(tmp_path))
    cache_compilations()
    assert not made
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    cache_compilations()
    assert made["jax_compilation_cache_dir"] == str(tmp_path / "compiled")


@pytest.mark.parametrize(("own", "expected"), [({}, "false"), ({PREALLOCATE: "true"}, "true")])
def test_the_photo_commands_take_only_the_gpu_memory_that_they_need(monkeypatch, own, expected):
    monkeypatch.setattr(os, "environ", own)
    define_photo_flags(flags.FlagValues(), fits=False)
    assert own[PREALLOCATE] == expected
