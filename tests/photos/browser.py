"""The label command, a slow server in this process, and a headless browser to open its page."""

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import sys
import threading
import time

import pytest
from aiohttp import web
from playwright.sync_api import sync_playwright

from anyway_jax.photos.app.server import listening, make_app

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
def serving_slowly(session):
    """Yields the page's address, and a lock. While that is held, no action is saved."""
    change, gate, loop = session.change, threading.Lock(), asyncio.new_event_loop()

    def slowly(actions):
        time.sleep(0.2)
        with gate:
            return change(actions)

    session.change = slowly
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    with listening(0) as listener:
        port = listener.getsockname()[1]
        runner = web.AppRunner(make_app(session, "token", port), shutdown_timeout=1)
        run(runner.setup())
        run(web.SockSite(runner, listener).start())
        yield f"http://127.0.0.1:{port}/token/", gate
        run(runner.cleanup())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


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
