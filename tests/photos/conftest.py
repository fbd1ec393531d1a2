import contextlib
import os
import threading
from pathlib import Path

import pytest
import threadpoolctl

from anyway_jax import FewShotClassifier, cli
from anyway_jax.photos.app import arrivals
from anyway_jax.photos.embedding import images
from tests.encoders.tiny_networks import write_dinov2
from tests.photos.commands import CLASSES
from tests.photos.page import Page
from tests.photos.pictures import picture, save_pictures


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


@pytest.fixture
def command(network, tmp_path, monkeypatch, capsys):
    """Runs a command line among some photos, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    for name in (
        "fit",
        "label",
        "predict",
        "score",
    ):  # It would change settings for the whole process.
        monkeypatch.setattr(f"anyway_jax.cli.{name}.start_devices", lambda flags: None)
    for kind, name in enumerate(CLASSES):
        save_pictures(Path("labelled", name), kind, range(7))
    for kind in range(4):
        save_pictures(Path("pile", "day 1", "más"), kind, range(20, 26), ".PNG")

    def run(line):
        status = cli.main([word.replace("NETWORK", network) for word in line.split()])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def serve(command, network):
    """Starts `anyway-jax label` with these arguments, until the test ends."""
    with contextlib.ExitStack() as stack:

        def start(arguments, delay=0):
            page = Page(f"{arguments} --encoder={network}", delay)
            return stack.enter_context(contextlib.closing(page))

        yield start


@pytest.fixture
def page(serve):
    """Starts it on the pile, with these folders and tables of labels."""
    return lambda *labelled: serve(" --labelled=".join(["pile --model=m", *labelled]))


@pytest.fixture
def any_model(command, network):
    """Writes the model file `m`, for a test in which the classes are no matter."""
    FewShotClassifier(network, reject_rate=0).fit([picture(0, 0)], ["a"]).save("m")


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def held_back(monkeypatch):
    """The page opens on about eight photos, and the others are embedded once this is set."""
    event, embed = threading.Event(), images._embed_batch

    def when_set(*arguments):
        assert threading.current_thread() is threading.main_thread() or event.wait(60)
        return embed(*arguments)

    monkeypatch.setattr(arrivals, "SAMPLE", 8)
    monkeypatch.setattr(arrivals, "SECONDS", 0)
    monkeypatch.setattr(images, "BATCH", 4)
    monkeypatch.setattr(images, "_embed_batch", when_set)
    yield event
    event.set()
