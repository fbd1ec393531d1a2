"""The trained models inside the package. Each is a run folder without its checkpoints."""

import os
from pathlib import Path

from anyway_jax import migrations

FOLDER = Path(__file__).parent.parent / "weights"

_UNLISTED = "variadic-omniglot-small"
"""Here only because `amaml-unlimited-omniglot` and users' stored runs start from it."""


def names() -> list[str]:
    """The shipped models, one for each purpose."""
    return sorted({path.parent.name for path in FOLDER.glob("*/config.json")} - {_UNLISTED})


def folder_of(run: str | os.PathLike[str]) -> Path | None:
    """The shipped model of that name, if there is one and the user has no such folder.

    The user's folder comes first, so that a model shipped later cannot hide an existing run.
    """
    if not isinstance(run, str):
        return None
    name = migrations.shipped_model(run)
    return FOLDER / name if name in (*names(), _UNLISTED) and not Path(run).is_dir() else None
