"""The real `qkov serve`, in a process of its own."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

from tests.projects import ROOT, environment

SERVE = [sys.executable, "-m", "qkov", "serve", "--no-browser"]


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
def serving(folder, *flags):
    env = environment(PYTHONPATH=str(ROOT), QKOV_CACHE=str(folder.parent / "served-cache"))
    command = [*SERVE, "--port", "0", *flags]
    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            port = re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1]
            yield Server(process, int(port))
        finally:
            process.kill()
