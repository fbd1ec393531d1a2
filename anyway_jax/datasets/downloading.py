"""Fetching official archives. A file gets its name only once its checksum is right."""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path

from anyway_jax import atomic, locks
from anyway_jax.errors import InputError

_RETRIES = 2
_TIMEOUT_SECONDS = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Remote:
    """An official archive: its name on disk, its address and its checksum."""

    name: str
    url: str
    sha256: str


def fetch(dataset: str, remotes: Sequence[Remote], folder: Path) -> None:
    """Downloads into `folder` those of the archives that are not there yet."""
    try:
        atomic.require_writable(folder, dataset)
    except InputError as error:
        raise InputError(f"{error} ANYWAY_DATA_DIR sets where data sets go.") from error
    waiting = f"Waiting for another run that is downloading {dataset}."
    with locks.held(folder / ".download.lock", waiting=waiting):
        # Hidden, so that what a kill leaves of a file does not pass for the user's own copy.
        unfinished = folder / ".download"
        shutil.rmtree(unfinished, ignore_errors=True)
        for remote in remotes:
            if not (folder / remote.name).exists():
                with atomic.replacing(folder / remote.name) as scratch:
                    _checked_download(dataset, remote, unfinished).replace(scratch)
                unfinished.rmdir()


def _checked_download(dataset: str, remote: Remote, folder: Path) -> Path:
    import pooch
    import requests

    archives = pooch.Pooch(
        folder, "", {remote.name: remote.sha256}, {remote.name: remote.url}, _RETRIES
    )
    downloader = pooch.HTTPDownloader(
        progressbar=True, chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS
    )
    try:
        return Path(archives.fetch(remote.name, downloader=downloader))
    except requests.HTTPError as error:
        cause = f"the server answered {getattr(error.response, 'status_code', 'an error')}"
    except (requests.ConnectionError, requests.Timeout):
        cause = "the server cannot be reached"
    except requests.RequestException:
        cause = "the transfer was cut short"
    except ValueError:
        cause = "its checksum is not the official one, as when it is cut short or is a web page"
    except OSError as error:
        raise InputError(f"Cannot write in {folder.parent}: {error.strerror}.") from error
    raise InputError(
        f"{dataset} is not in {folder.parent}, and downloading {remote.url} failed: {cause}. "
        f"Run `anyway-jax download {dataset}` where there is a network, with ANYWAY_DATA_DIR set "
        "to a folder that this machine can read."
    )
