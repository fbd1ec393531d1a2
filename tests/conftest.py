import os
from pathlib import Path

# Tests spend their time compiling tiny programs, so machine code need not be optimised.
os.environ["XLA_FLAGS"] = (
    os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
).strip()
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import hypothesis
import jax
import pytest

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
        yield


@pytest.fixture(scope="session")
def real_data():
    """Finds a file or folder under the ANYWAY_DATA_DIR that pytest was given, or skips."""

    def find(name):
        if not REAL_DATA or not (Path(REAL_DATA) / name).exists():
            pytest.skip(f"needs {name} under ANYWAY_DATA_DIR")
        return Path(REAL_DATA) / name

    return find
