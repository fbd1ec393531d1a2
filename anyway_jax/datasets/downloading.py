"""Fetching official archives. A file gets its name only once its checksum is right."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path

from anyway_jax import atomic, locks
from anyway_jax.errors import InputError
from anyway_jax.progress import Advance, notice, progress

_PAUSES = (0.5, 2.0)
_TIMEOUT_SECONDS = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Remote:
    """An official archive: its name on disk, its address, its length and its checksum."""

    name: str
    url: str
    size: int
    sha256: str


class _FailedAttemptError(Exception):
    pass


def fetch(dataset: str, remotes: Sequence[Remote], folder: Path) -> None:
    """Downloads into `folder` those of the archives that are not there yet."""
    try:
        atomic.require_writable(folder, dataset)
    except InputError as error:
        raise InputError(f"{error} ANYWAY_DATA_DIR sets where data sets go.") from error
    waiting = f"Waiting for another run that is downloading {dataset}."
    with locks.held(folder / ".download.lock", waiting=waiting):
        for remote in remotes:
            for leftover in folder.glob(f".{remote.name}.*.tmp"):
                leftover.unlink()
            if not (folder / remote.name).exists():
                _fetch_with_retries(dataset, remote, folder)


def _fetch_with_retries(dataset: str, remote: Remote, folder: Path) -> None:
    notice(f"Downloading {remote.url} ({remote.size / 1e6:.0f} MB) to {folder}")
    for pause in (*_PAUSES, None):
        try:
            with atomic.replacing(folder / remote.name) as scratch:
                _transfer(remote, scratch)
                _verify(remote, scratch)
            return
        except _FailedAttemptError as failure:
            if pause is None:
                raise InputError(
                    f"{dataset} is not in {folder}, and downloading {remote.url} failed: "
                    f"{failure}. Run `anyway-jax download {dataset}` where there is a network, "
                    "with ANYWAY_DATA_DIR set to a folder that this machine can read."
                ) from failure
            time.sleep(pause)


class _Bar:
    """Our progress display behind the tqdm interface that pooch calls. It counts kilobytes."""

    def __init__(self, advance: Advance, size: int) -> None:
        self.total = size
        self._advance, self._left = advance, size // 1024

    def update(self, received: int) -> None:
        step = min(received // 1024, self._left)
        self._left -= step
        self._advance(step)

    def reset(self) -> None:
        """The display only ever moves forward."""

    def close(self) -> None:
        """The display is closed by its owner."""


def _transfer(remote: Remote, target: Path) -> None:
    import pooch
    import requests

    with progress(f"{remote.name} (kB)", remote.size // 1024) as advance:
        downloader = pooch.HTTPDownloader(
            progressbar=_Bar(advance, remote.size), chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS
        )
        try:
            downloader(remote.url, str(target), None)
        except requests.HTTPError as error:
            status = error.response.status_code if error.response is not None else "an error"
            raise _FailedAttemptError(f"the server answered {status}") from error
        except (requests.ConnectionError, requests.Timeout) as error:
            raise _FailedAttemptError("the server cannot be reached") from error
        except requests.RequestException as error:
            raise _FailedAttemptError("the transfer was cut short") from error
        except OSError as error:
            raise InputError(f"Cannot write in {target.parent}: {error.strerror}.") from error


def _verify(remote: Remote, path: Path) -> None:
    import pooch

    if pooch.file_hash(str(path)) == remote.sha256:
        return
    with path.open("rb") as file:
        if file.read(256).lstrip().startswith(b"<"):
            raise _FailedAttemptError("the server sent a web page instead")
    if path.stat().st_size < remote.size:
        raise _FailedAttemptError("the transfer was cut short")
    raise _FailedAttemptError("its checksum is not the official one")
