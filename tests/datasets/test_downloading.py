import dataclasses
import hashlib
import http.server
import socket
import threading

import pytest

from anyway_jax import InputError
from anyway_jax.datasets import download, loading, selection
from tests.datasets.samples import class_files, data_dir, load, numbers, pack, write

FILES = class_files([f"CUB_200_2011/images/{number:03}.Bird" for number in range(1, 201)], 1)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        fault = server.faults.pop(0) if server.faults else None
        body = {
            "page": b"\n<!DOCTYPE html><title>Sign in</title>",
            "short": server.content[:100],
            "other": server.content[::-1],
        }.get(fault, server.content)
        self.send_response(503 if fault == "busy" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:100] if fault == "dropped" else body)

    def log_message(self, *_):
        pass


def serve_cub_from(port, content, monkeypatch):
    remote = selection.Remote(
        name="cub.zip",
        url=f"http://127.0.0.1:{port}/cub.zip",
        sha256=hashlib.sha256(content).hexdigest(),
    )
    reader = dataclasses.replace(loading._READERS["cub"], remotes=(remote,))
    monkeypatch.setitem(loading._READERS, "cub", reader)
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content = pack(tmp_path / "cub.zip", FILES).read_bytes()
        server.faults, server.requests = [], 0
        serve_cub_from(server.server_port, server.content, monkeypatch)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def kept():
    files = (path for path in (data_dir() / "cub").rglob("*") if path.is_file())
    return [path.name for path in files if path.suffix != ".lock"]


def test_loading_downloads_once(server):
    assert numbers(load(None, "val", "cub"))["002.Bird"] == [1]
    assert download("cub") == data_dir() / "cub"
    assert (server.requests, kept()) == (1, ["cub.zip"])
    (plain := data_dir() / "plain").touch()  # Others who share the folder can read both.
    assert (data_dir() / "cub" / "cub.zip").stat().st_mode == plain.stat().st_mode


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("page", "a web page"),
        ("short", "cut short"),
        ("dropped", "cut short"),
        ("other", "checksum"),
        ("busy", "answered 503"),
    ],
)
def test_a_bad_answer_is_never_kept_and_a_retry_succeeds(server, fault, message):
    server.faults = [fault] * 4
    with pytest.raises(InputError, match=message):
        download("cub")
    assert (server.requests, kept()) == (3, [])
    assert (download("cub") / "cub.zip").read_bytes() == server.content
    assert server.requests == 5


def test_offline_the_message_names_the_download_command(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        serve_cub_from(deaf.getsockname()[1], b"", monkeypatch)
        with pytest.raises(InputError, match=r"cannot be reached.*`anyway-jax download cub`"):
            load(None, "val", "cub")


def test_what_a_killed_download_left_is_cleared(server):
    write(data_dir() / "cub", {".download/tmp0123abcd": b"half"})
    download("cub")
    assert kept() == ["cub.zip"]


def test_a_users_copy_is_checked_by_contents_and_never_replaced(server):
    repacked = dict(reversed(FILES.items()))
    archive = pack(data_dir() / "cub/cub.zip", repacked)
    assert archive.read_bytes() != server.content
    assert download("cub") == archive.parent
    archive.unlink()
    del repacked["CUB_200_2011/images/004.Bird/00.png"]
    write(archive.parent, repacked)
    with pytest.raises(InputError, match="test split has no images of class 004"):
        download("cub")
    assert server.requests == 0


def test_an_unwritable_data_folder_is_named(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYWAY_DATA_DIR", str(tmp_path / "cub.zip"))
    with pytest.raises(InputError, match=r"Cannot write cub.*ANYWAY_DATA_DIR"):
        download("cub")


@pytest.mark.usefixtures("no_locks")
def test_a_file_system_without_locks_takes_a_download(server):
    download("cub")
    assert kept() == ["cub.zip"]
