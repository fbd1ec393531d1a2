import errno
import socket

import pytest


@pytest.fixture(autouse=True)
def _own_folders(tmp_path_factory, monkeypatch):
    """These tests look at what is cached and downloaded, so each starts with neither."""
    monkeypatch.setenv("ANYWAY_DATA_DIR", str(tmp_path_factory.mktemp("data")))
    monkeypatch.setenv("ANYWAY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """A reader that turns to the network by mistake fails before it looks a host up."""
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"tried to reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def no_locks(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", flock)
