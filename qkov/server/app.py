"""The routes, and who may call them."""

import asyncio
import re
import socket
import warnings
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from pydantic import ValidationError

from qkov.api import Circuits
from qkov.api.input_notes import InputWarning
from qkov.runtime.errors import QkovError, is_out_of_memory
from qkov.server.answers import QUICK, SLOW, Question
from qkov.server.files import served_files

OWN_NAMES = ("127.0.0.1", "localhost")
PROXY = "Behind a proxy, start it with --allow-host and the proxy's host name."
MOST_BYTES = 2**16  # of a question
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # or another site could load data/ as scripts
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def _without_port(host: str) -> str:
    return host.lower().partition(":")[0]


def _only_own_page(proxies: Collection[str]) -> Middleware:
    """Any site that the user visits can send requests here, under its own name or under ours.

    The port is not checked, so that ssh may forward another. A proxy sends its own name as the
    host, or ours, and its page is the origin either way.
    """

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if _without_port(host) not in (*OWN_NAMES, *proxies):
            raise web.HTTPForbidden(text=f"Open this server as {' or '.join(OWN_NAMES)}. {PROXY}")
        origin = request.headers.get("Origin", f"http://{host}")
        is_proxy = _without_port(re.sub("^https?://", "", origin)) in proxies
        if origin != f"http://{host}" and not is_proxy:
            raise web.HTTPForbidden(text=f"Only the server's own page may call it. {PROXY}")
        return await handler(request)

    return check


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


async def _question(request: web.Request, kind: type[Question]) -> Question:
    try:
        return kind.model_validate_json(await request.read())
    except web.HTTPRequestEntityTooLarge:
        raise QkovError("The text is far too long for the live page. Shorten it.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "The request"
        raise QkovError(f"{where}: {problem['msg']}.") from None


def _answering(circuits: Circuits, kind: type[Question], lane: ThreadPoolExecutor) -> Handler:
    async def answer(request: web.Request) -> web.Response:
        try:
            question = await _question(request, kind)
            question.check(circuits)
            with ExitStack() as when_done:
                when_done.callback(question.call_off)  # which ends a trace that nobody waits for
                found = await asyncio.wrap_future(lane.submit(question.answer_from, circuits))
        except QkovError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise web.HTTPServiceUnavailable(text="Memory ran out. Shorten the text.") from None
            raise
        return web.json_response(found)

    return answer


def application(circuits: Circuits, proxies: Collection[str] = ()) -> web.Application:
    """`proxies` are the names of further hosts under which it may be opened."""
    files = served_files(circuits)

    async def give_file(request: web.Request) -> web.StreamResponse:
        file = files.get(request.match_info["name"])
        if file is None:
            raise web.HTTPNotFound(text="The explorer has no such file.")
        if isinstance(file, bytes):
            return web.Response(body=file, content_type="text/javascript")
        return web.FileResponse(file)

    app = web.Application(middlewares=[_only_own_page(proxies)], client_max_size=MOST_BYTES)
    app.on_response_prepare.append(_add_headers)
    for routes in (QUICK, SLOW):
        lane = ThreadPoolExecutor(max_workers=1)  # so memory does not grow with those that wait
        for route, kind in routes.items():
            app.router.add_post(f"/api/{route}", _answering(circuits, kind, lane))
    app.router.add_get("/{name:.*}", give_file)
    return app


def run(app: web.Application, listener: socket.socket) -> None:
    """Until Ctrl-C. A question whose page has moved on loses its place in the queue."""
    warnings.simplefilter("ignore", InputWarning)  # the page shows them
    web.run_app(app, sock=listener, print=None, handler_cancellation=True, shutdown_timeout=1)
