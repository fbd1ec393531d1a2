"""The page's server. It listens on this machine alone, and answers only to the launch's address."""

import asyncio
import contextlib
import functools
import json
import secrets
import socket
import webbrowser
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from aiohttp import web

from anyway_jax.errors import InputError, RunError
from anyway_jax.photos.app.arrivals import Arrivals
from anyway_jax.photos.app.session import Session
from anyway_jax.photos.embedding.images import as_jpeg
from anyway_jax.photos.model.distances import sums_by
from anyway_jax.photos.model.scorer import unit
from anyway_jax.photos.outputs.delivery import Outputs
from anyway_jax.photos.outputs.replacing import explaining_paths

HOST = "127.0.0.1"

_STATIC = {path.name: path for path in (Path(__file__).parent / "static").iterdir()}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_SIDES = {"small": 256, "medium": 1024, "full": 12_000}
_FORM = ("want-folders", "folders", "link", "xmp", "want-table", "table")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@contextlib.contextmanager
def listening(port: int) -> Iterator[socket.socket]:
    """A socket on the loopback address. Port 0 is any free one."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Cannot use port {port}: {error.strerror}. Leave --port out.") from None
    with listener:
        yield listener


def serve(
    session: Session, arrivals: Arrivals, listener: socket.socket, *, open_browser: bool
) -> None:
    """Serves the page until Ctrl-C."""
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    address = f"http://{HOST}:{port}/{token}/"

    async def announce(app: web.Application) -> None:
        print(f"Sort your photos at {address}\nEach answer is saved. Ctrl-C ends this.", flush=True)
        if open_browser:
            asyncio.get_running_loop().run_in_executor(None, webbrowser.open, address)

    app = make_app(session, arrivals, token, port)
    app.on_startup.append(announce)
    web.run_app(app, sock=listener, print=None, access_log=None, handler_cancellation=False)


def make_app(session: Session, arrivals: Arrivals, token: str, port: int) -> web.Application:
    """Every address starts with the token, which no other page or user of this machine knows."""
    hosts = {f"{name}:{port}".removesuffix(":80") for name in (HOST, "localhost")}

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        own = origin == f"http://{host}" or (origin is None and request.method in ("GET", "HEAD"))
        given = request.match_info.get("token", "").encode(errors="replace")
        if host not in hosts or not own or not secrets.compare_digest(given, token.encode()):
            raise web.HTTPForbidden(text="Open the address that anyway-jax label printed.")
        try:
            response = await handler(request)
        except (InputError, RunError, OSError) as error:
            response = web.json_response({"error": str(error)}, status=400)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    routes = _Routes(session, arrivals)
    app = web.Application(middlewares=[guard], client_max_size=64 * 2**20)
    app.cleanup_ctx.append(routes.embedding)
    app.add_routes(
        [
            web.get("/{token}/pile", routes.pile),
            web.get("/{token}/state", routes.state),
            web.post("/{token}/change", routes.change),
            web.post("/{token}/plan", routes.plan),
            web.get("/{token}/progress", routes.progress),
            web.get("/{token}/embedded", routes.embedded),
            web.post("/{token}/finish", routes.finish),
            web.get(r"/{token}/photo/{row:[0-9]{1,9}}/{size}", routes.photo),
            web.get("/{token}/{name:[^/]*}", routes.static),
        ]
    )
    return app


class _Routes:
    def __init__(self, session: Session, arrivals: Arrivals) -> None:
        self._session, self._arrivals = session, arrivals
        self._worker = ThreadPoolExecutor(1, "session")  # One change at a time, in order.
        self._decoders = ThreadPoolExecutor(2, "photos")
        self._thumbnail = functools.lru_cache(maxsize=8192)(as_jpeg)
        self._progress = 0, 0

    async def embedding(self, app: web.Application) -> AsyncIterator[None]:
        self._arrivals.start()
        yield
        self._arrivals.stop()

    async def static(self, request: web.Request) -> web.Response:
        path = _STATIC.get(request.match_info["name"] or "index.html")
        if path is None:
            raise web.HTTPNotFound
        return web.Response(text=path.read_text("utf-8"), content_type=_TYPES[path.suffix])

    async def pile(self, request: web.Request) -> web.Response:
        shown, home = self._session.shown, self._session.path.absolute()
        tree = shown.tree
        centres = unit(sums_by(tree.points, tree.groups))
        typicality = np.einsum("nd,nd->n", tree.points, centres[tree.groups])
        return web.json_response(
            {
                "names": [str(path) for path in shown.photos.paths],
                "in_pile": shown.in_pile,
                "waiting": shown.photos.waiting,
                "typicality": np.rint(1e4 * typicality).astype(int).tolist(),
                "model": home.name,
                "outputs": {
                    "folders": str(home.with_name("sorted")),
                    "table": str(home.with_name("sorted.csv")),
                    "want-folders": True,
                },
                "skipped": shown.photos.skipped,
            }
        )

    async def state(self, request: web.Request) -> web.Response:
        def unless_seen() -> dict[str, Any] | None:
            self._session.follow_files()
            self._session.grow(self._arrivals.pile())
            seen = request.query.get("seen") == str(self._session.revision)
            return None if seen else self._session.state()

        return await self._answer(unless_seen)

    async def change(self, request: web.Request) -> web.Response:
        actions = (await _body(request)).get("actions")
        if not isinstance(actions, list) or not all(isinstance(one, dict) for one in actions):
            raise InputError("The request holds no list of actions.")

        def apply() -> dict[str, Any]:
            refused = self._session.change(actions)
            return self._session.state() | {"refused": refused}

        return await self._answer(apply)

    async def plan(self, request: web.Request) -> web.Response:
        outputs = _outputs(await _body(request))
        return await self._answer(lambda: self._session.plan(outputs))

    async def finish(self, request: web.Request) -> web.Response:
        body = await _body(request)
        outputs, shown = _outputs(body), str(body.pop("plan", ""))

        def advance(done: int, total: int) -> None:
            self._progress = done, total

        def write() -> dict[str, Any]:
            advance(0, 0)
            self._session.remember({name: body.get(name) for name in _FORM})
            lines, complete = self._session.finish(outputs, shown, advance)
            return {"lines": lines, "complete": complete}

        return await self._answer(write)

    async def progress(self, request: web.Request) -> web.Response:
        return web.json_response(self._progress)

    async def embedded(self, request: web.Request) -> web.Response:
        return web.json_response([self._arrivals.done, len(self._arrivals.found.images)])

    async def photo(self, request: web.Request) -> web.Response:
        photos, row = self._session.shown.photos, int(request.match_info["row"])
        size = request.match_info["size"]
        if row >= len(photos.paths) or size not in _SIDES:
            raise web.HTTPNotFound

        def decode() -> bytes:
            if request.transport is None:  # It was scrolled away while it waited.
                return b""
            if size == "small":
                return self._thumbnail(photos.paths[row], _SIDES[size], photos.boxes[row])
            box = None if size == "full" else photos.boxes[row]
            return as_jpeg(photos.paths[row], _SIDES[size], box, quality=90)

        content = await asyncio.get_running_loop().run_in_executor(self._decoders, decode)
        headers = {"Cache-Control": "private, max-age=86400"}
        return web.Response(body=content, content_type="image/jpeg", headers=headers)

    async def _answer(self, work: Callable[[], Any]) -> web.Response:
        @explaining_paths()
        def as_text() -> str:
            return json.dumps(work(), separators=(",", ":"))

        text = await asyncio.get_running_loop().run_in_executor(self._worker, as_text)
        return web.json_response(text=text)


def _outputs(form: dict[str, Any]) -> Outputs:
    def path(name: str) -> Path | None:
        if not form.get(f"want-{name}"):
            return None
        text = str(form.get(name) or "").strip()
        if not text or "\0" in text:
            raise InputError(f"Type a path for the {name}, or untick that box.")
        return Path(text).expanduser()

    link, xmp = bool(form.get("link") and form.get("want-folders")), bool(form.get("xmp"))
    return Outputs(table=path("table"), folders=path("folders"), link=link, xmp=xmp)


async def _body(request: web.Request) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(body := await request.json(), dict):
            return body
    raise InputError("The request is no JSON object.")
