"""The trained models inside the package. Each is a run folder without its checkpoints."""

import os
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "weights"


def names() -> list[str]:
    """Every shipped model."""
    return sorted(path.parent.name for path in FOLDER.glob("*/config.json"))


def folder_of(run: str | os.PathLike[str]) -> Path | None:
    """The shipped model of that name, if there is one and the user has no such folder.

    The user's folder comes first, so that a model shipped later cannot hide an existing run.
    """
    if isinstance(run, str) and run in names() and not Path(run).is_dir():
        return FOLDER / run
    return None
