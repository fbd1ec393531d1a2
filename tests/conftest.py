import gc
import os
import subprocess
import sys
from pathlib import Path

import hypothesis
import jax
import pytest

# Tests spend their time compiling tiny programs, so they ask for quick compilation, not quick code.
UNOPTIMISED = "--xla_backend_optimization_level=0"
QUICK_CODEGEN = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"


def xla_accepts(flag):
    """XLA aborts the process at a flag that it no longer knows."""
    probe = [sys.executable, "-c", "import jax; jax.devices('cpu')"]
    environment = {**os.environ, "XLA_FLAGS": flag}
    return subprocess.run(probe, env=environment, capture_output=True).returncode == 0


os.environ.setdefault("JAX_PLATFORMS", "cpu")
if UNOPTIMISED not in (flags := os.environ.get("XLA_FLAGS", "")):
    flags += f" {UNOPTIMISED} {QUICK_CODEGEN if xla_accepts(QUICK_CODEGEN) else ''}"
    os.environ["XLA_FLAGS"] = flags.strip()

jax.config.update("jax_platforms", os.environ["JAX_PLATFORMS"])
if os.environ["JAX_PLATFORMS"] != "cpu":  # As launch/accelerator.sh --tests sets it.
    jax.config.update("jax_default_matmul_precision", "highest")  # The tolerances are float32's.
# Tracing is quicker without source locations, and with fewer passes of the garbage collector.
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000, 20, 100)
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

REAL_DATA = os.environ.get("ANYWAY_DATA_DIR")


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    """Keeps every test away from the user's own data and cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANYWAY_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        patch.setenv("ANYWAY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        # Tests, and the processes that they start, share what they compile.
        compiled = os.environ.get("ANYWAY_TEST_CACHE") or str(tmp_path_factory.mktemp("compiled"))
        for name, value in (
            ("compilation_cache_dir", compiled),
            ("persistent_cache_min_compile_time_secs", 0.1),
        ):
            patch.setenv(f"JAX_{name.upper()}", str(value))
            jax.config.update(f"jax_{name}", value)
        yield


@pytest.fixture
def optimised_children(monkeypatch):
    """For a test whose child processes run a full-size model, which crawls when unoptimised."""
    flags = os.environ["XLA_FLAGS"].replace(UNOPTIMISED, "--xla_backend_optimization_level=1")
    monkeypatch.setenv("XLA_FLAGS", flags)


@pytest.fixture(scope="session")
def real_data():
    """Finds a file or folder under the ANYWAY_DATA_DIR that pytest was given, or skips."""

    def find(name):
        if not REAL_DATA or not (Path(REAL_DATA) / name).exists():
            pytest.skip(f"needs {name} under ANYWAY_DATA_DIR")
        return Path(REAL_DATA) / name

    return find


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Class folders that no test changes."""
    from tests import tiny

    return tiny.write_folder(tmp_path_factory.mktemp("tiny_data"))


@pytest.fixture(scope="session")
def tiny_run(tiny_data, tmp_path_factory):
    """An uninterrupted run of `tiny.config`, which no test changes."""
    import anyway_jax
    from tests import tiny

    return anyway_jax.train(tiny.config(tiny_data), tmp_path_factory.mktemp("tiny_run"))
