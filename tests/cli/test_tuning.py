import os
import platform
import subprocess
import sys
import types

import jax
import pytest

from anyway_jax.cli import tuning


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
    monkeypatch.setattr(tuning, "_ask_for_huge_pages", lambda libc: None)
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
        ("MALLOC_ARENA_MAX", "2", "jax_num_cpu_devices"),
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


FAULTS_ON_REUSE = """
import resource, threading
from anyway_jax.cli.tuning import tune_allocator

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 2**27
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

untuned = min(faults(), faults())
tune_allocator()
threading.Thread(target=lambda: print(untuned, min(faults(), faults()))).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_large_block_that_a_thread_frees_is_reused_without_page_faults():
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    output = subprocess.check_output([sys.executable, "-c", FAULTS_ON_REUSE], env=environment)
    untuned, tuned = map(int, output.split())
    assert tuned < 10 < untuned
