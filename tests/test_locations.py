"""A path that cannot be looked at is never called missing."""

import errno
import os
from pathlib import Path

import pytest

from anyway_jax import cli
from anyway_jax.locations import visible

LONG = "x" * 300


@pytest.fixture
def silent_pathlib(monkeypatch, tmp_path):
    """Pathlib as from Python 3.14, on any version."""
    monkeypatch.chdir(tmp_path)
    for name in ("exists", "is_dir", "is_file"):
        ask = getattr(os.path, name.replace("_", ""))
        monkeypatch.setattr(Path, name, lambda self, ask=ask, **_: ask(self))


@pytest.mark.usefixtures("silent_pathlib")
@pytest.mark.parametrize(
    "line",
    [
        f"train --config={LONG}.py",
        f"evaluate {LONG}",
        f"export {LONG} --out=o",
        f"report {LONG} --out=o",
        f"fit {LONG} --model=m",
        f"fit . --model={LONG}",
        f"predict . --model={LONG} --out=o.csv",
        f"score . --model={LONG}",
    ],
    ids=lambda line: line.replace(LONG, "LONG"),
)
def test_a_command_names_the_cause(line, capsys):
    assert cli.main(line.split()) in (1, 2)
    assert os.strerror(errno.ENAMETOOLONG) in capsys.readouterr().err


def test_a_path_that_is_only_missing_passes(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    for name in ("nothing", "file/inside", "loop", "nul\0"):
        assert not visible(tmp_path / name).exists()
