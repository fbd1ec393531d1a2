import os
import platform
import subprocess
import sys
import types

import jax
import pytest

from anyway_jax import tuning


@pytest.fixture
def changes(monkeypatch):
    """Records what would be set in a fresh glibc process on two cores, and sets nothing."""
    made = {}
    for name in list(os.environ):
        if name.startswith(("MALLOC_", "GLIBC_", "XLA_")):
            monkeypatch.delenv(name)
    config = types.SimpleNamespace(jax_num_cpu_devices=-1, update=made.__setitem__)
    libc = types.SimpleNamespace(mallopt=lambda *setting: made.update(allocator=True))
    monkeypatch.setattr(jax, "config", config)
    monkeypatch.setattr(tuning, "ctypes", types.SimpleNamespace(CDLL=lambda name: libc))
    monkeypatch.setattr(tuning.platform, "libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr(tuning, "_usable_cores", lambda: 2)
    return made


@pytest.mark.parametrize(("cores", "devices"), [(1, 1), (2, 2), (64, 4)])
def test_each_core_gets_a_device_up_to_four(changes, monkeypatch, cores, devices):
    monkeypatch.setattr(tuning, "_usable_cores", lambda: cores)
    tuning.tune_process()
    assert changes == {"allocator": True, "jax_num_cpu_devices": devices}


@pytest.mark.parametrize(
    ("name", "value", "changed"),
    [
        ("MALLOC_MMAP_MAX_", "2", "jax_num_cpu_devices"),
        ("GLIBC_TUNABLES", "glibc.malloc.trim_threshold=0", "jax_num_cpu_devices"),
        ("XLA_FLAGS", "--xla_force_host_platform_device_count=3", "allocator"),
    ],
)
def test_the_environment_wins(changes, monkeypatch, name, value, changed):
    monkeypatch.setenv(name, value)
    tuning.tune_process()
    assert list(changes) == [changed]


def test_a_chosen_number_of_devices_and_another_c_library_are_left_alone(changes, monkeypatch):
    jax.config.jax_num_cpu_devices = 1
    monkeypatch.setattr(tuning.platform, "libc_ver", lambda: ("", ""))
    tuning.tune_process()
    assert not changes


def test_a_backend_that_has_started_keeps_its_devices(monkeypatch):
    monkeypatch.setattr(tuning, "tune_allocator", lambda: None)
    devices = jax.devices()
    tuning.tune_process()
    assert jax.devices() == devices


FAULTS_OF_A_CALL = """
import resource
import jax, jax.numpy as jnp
from anyway_jax import compiling, tuning

def faults(program):
    counts = []
    for _ in range(8):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        program(x).block_until_ready()
        counts.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    return min(counts)

tuning.tune_allocator()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
x = jnp.ones((2800, 2))  # Three products of 31 MB each are held at once.
lowered = jax.jit(lambda x: (x @ x.T * (-x @ x.T) + x @ (x**2).T) @ x).lower(x)
print(faults(lowered.compile()), faults(compiling.compiled(lowered)))
compiling.compiled(jax.jit(lambda x: jnp.tanh(x @ x.T) @ x).lower(jnp.ones((5000, 2))))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_large_program_reuses_its_memory_without_page_faults_or_warnings():
    own = ("MALLOC_", "GLIBC_", "TF_CPP")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(own)}
    command = [sys.executable, "-c", FAULTS_OF_A_CALL]
    done = subprocess.run(command, env=environment, capture_output=True, check=True)
    in_one_block, in_small_heaps = map(int, done.stdout.split())
    assert in_small_heaps < 10 < in_one_block
    assert not done.stderr


def test_training_in_a_script_applies_the_settings_and_importing_does_not():
    script = """
import anyway_jax, jax
train, before = anyway_jax.train, jax.config.jax_num_cpu_devices
try:
    train({"no.such.key": 1})
except anyway_jax.InputError:
    print(before, jax.device_count())
"""
    output = subprocess.check_output([sys.executable, "-c", script])
    assert list(map(int, output.split())) == [-1, min(tuning._usable_cores(), 4)]
