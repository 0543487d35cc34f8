"""The real `qkov serve` in a process of its own, its application in a thread, and a proxy."""

import asyncio
import json
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple

from aiohttp import web

from qkov.server.app import application
from tests.projects import ROOT, environment

SERVE = [sys.executable, "-m", "qkov", "serve"]


class Server(NamedTuple):
    process: subprocess.Popen
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def send(self, path, question=None, **headers):
        """The status, and the body."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        body = None if question is None else json.dumps(question)
        connection.request("GET" if body is None else "POST", path, body, headers)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    def ask(self, route, **question):
        status, body = self.send(f"/api/{route}", question)
        assert status == 200, body
        return json.loads(body)


@contextmanager
def serving(folder, *flags, **settings):
    env = environment(
        PYTHONPATH=str(ROOT), QKOV_CACHE=str(folder.parent / "served-cache"), **settings
    )
    command = [*SERVE, "--port", "0", *flags]
    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            port = re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1]
            yield Server(process, int(port))
        finally:
            process.kill()


@contextmanager
def served(circuits):
    """For tests of its pages, which need not wait for Python to start."""
    loop = asyncio.new_event_loop()
    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def wait_for(work):
        asyncio.run_coroutine_threadsafe(work, loop).result()

    runner = web.AppRunner(application(circuits), handler_cancellation=True, shutdown_timeout=1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        wait_for(runner.setup())
        wait_for(web.SockSite(runner, listener).start())
        try:
            yield Server(None, listener.getsockname()[1])
        finally:
            wait_for(runner.cleanup())
            loop.call_soon_threadsafe(loop.stop)


@contextmanager
def proxying(server, prefix, keeps_host):
    """Gives the port of a proxy that takes `prefix` off each path, as JupyterHub's does."""

    class Forward(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            if not keeps_host:
                del self.headers["Host"]
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            connection = HTTPConnection("127.0.0.1", server.port, timeout=120)
            connection.request(self.command, self.path[len(prefix) :], body, dict(self.headers))
            with connection.getresponse() as response:
                self.send_response_only(response.status)
                for header in response.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.read())

        do_GET = do_POST = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as proxy:
        Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield proxy.server_port
        finally:
            proxy.shutdown()
