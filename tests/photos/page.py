"""`anyway-jax label` in this process, and the requests that its page sends."""

import asyncio
import contextlib
import http.client
import io
import json
import re
import threading
import urllib.parse
from pathlib import Path
from unittest import mock

from aiohttp import web

from anyway_jax import cli
from tests.photos.sorting import Killed

_KILLED = 599


class RefusedError(Exception):
    """What the page shows as an error."""


class Page:
    """One start of the command, with photos and classes called by their names.

    Attributes:
        address: What the command printed.
        host, port: Where it listens.
        saving: While this is held, no action is saved.
    """

    def __init__(self, arguments, delay=0):
        self._delay, self.saving = delay, threading.Lock()
        with (
            mock.patch.object(web, "run_app", self._run_app),
            mock.patch("sys.stdout", io.StringIO()) as out,
        ):
            assert cli.main(["label", "--no-browser", *arguments.split()]) == 0
        self.address = re.search(r"http://\S+", out.getvalue())[0]
        pile = self.ask("pile")
        self.paths = list(map(Path, pile["names"]))
        self.pile = self.paths[: pile["in_pile"]]

    def _run_app(self, app, sock, **_):
        """Serves in a thread, and returns at once."""

        @web.middleware
        async def between(request, handler):
            with contextlib.ExitStack() as stack, contextlib.suppress(Killed):
                if request.path.endswith("/change"):
                    await asyncio.sleep(self._delay)
                    await asyncio.to_thread(stack.enter_context, self.saving)
                return await handler(request)
            return web.Response(status=_KILLED)

        self.host, self.port = sock.getsockname()
        app.middlewares.append(between)
        self._loop, self._runner = asyncio.new_event_loop(), web.AppRunner(app, shutdown_timeout=1)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._wait_for(self._runner.setup())
        self._wait_for(web.SockSite(self._runner, sock.dup()).start())

    def _wait_for(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def close(self):
        self._wait_for(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def request(self, path, body=None, **headers):
        """The status and the content. A header of None is left out."""
        address = urllib.parse.urlsplit(urllib.parse.urljoin(self.address, path))
        own = {"Origin": f"http://{address.netloc}"}
        sent = {name: value for name, value in (own | headers).items() if value}
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        with contextlib.closing(http.client.HTTPConnection(address.netloc)) as connection:
            connection.request(method, address.path, content, sent)
            response = connection.getresponse()
            return response.status, response.read()

    def ask(self, path, body=None):
        status, content = self.request(path, body)
        if status == _KILLED:
            raise Killed
        if status == 400:
            raise RefusedError(json.loads(content)["error"])
        assert status == 200, content
        return json.loads(content)

    def state(self):
        return self.ask("change", {"actions": []})

    def change(self, *actions):
        """Why each action was refused that was, by its position."""
        refused = self.ask("change", {"actions": actions})["refused"]
        return {int(position): why for position, why in refused.items()}

    def finish(self, table=None, folders=None, link=False, xmp=False):
        """Has the plan shown and written. Returns the report, and whether all was written."""
        form = {"link": link, "xmp": xmp}
        for name, path in {"table": table, "folders": folders}.items():
            form |= {f"want-{name}": True, name: str(path)} if path else {}
        done = self.ask("finish", form | {"plan": self.ask("plan", form)["id"]})
        return "\n".join(done["lines"]), done["complete"]

    @property
    def classes(self):
        return {one["name"]: one["id"] for one in self.state()["classes"]}

    def do(self, kind, of=None, **fields):
        action = {"do": kind, **fields} | ({"class": self.classes[of]} if of else {})
        assert self.change(action) == {}
        return self

    def label(self, photo, name):
        return self.do("label", rows=[[path.stem for path in self.paths].index(photo)], name=name)
