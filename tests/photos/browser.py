"""The label command in a process of its own, and a headless browser to open its page."""

import contextlib
import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
MAIN = "import sys; from anyway_jax.cli import main; sys.exit(main())"


@contextlib.contextmanager
def serving(*arguments):
    """Yields the process and the page's address."""
    command = [sys.executable, "-c", MAIN, "label", "--no-browser", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            found = next(filter(None, (re.search(r"http://\S+", line) for line in server.stdout)))
            yield server, found[0]
        finally:
            server.kill()


@contextlib.contextmanager
def chromium():
    names = (os.environ.get("ANYWAY_BROWSER"), "chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, filter(None, names))), None)
    if path is None:
        missing_program("Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


def missing_program(name):
    """.ci/run installs the programs, so there a missing one is a failure."""
    (pytest.fail if os.environ.get("ANYWAY_CI") else pytest.skip)(f"needs {name}")
