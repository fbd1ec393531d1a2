import pytest
import threadpoolctl

from tests.encoders.tiny_networks import write_dinov2


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    """A tiny network in a folder. Every test shares its one compilation."""
    return str(write_dinov2(tmp_path_factory.mktemp("network"), width=64, patch=224, grid=1))


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYWAY_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """On such small matrices, BLAS's other threads only spin."""
    with threadpoolctl.threadpool_limits(1):
        yield
