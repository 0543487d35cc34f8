"""`qkov explain` and the server of the live page, beside a script in TransformerLens."""

import json
import math
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from typing import Any

import psutil

from benchmarks.inputs import MODEL
from benchmarks.lines import Line
from benchmarks.processes import ROOT, Measured, command, timed

TEXT = (  # 32 tokens in GPT-2, with BOS
    "When John and Mary went to the shops on a cold morning in the middle of winter, they bought "
    "some bread and milk, and John gave the bag to"
)
QKOV = [sys.executable, "-m", "qkov"]
PEER = "bare TransformerLens script"
MOST_SECONDS = {"command": 15, "first": 1, "effects": 5}
REPEATS = 3


def ask(port: int, route: str, **question: str) -> Any:
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", f"/api/{route}", json.dumps(question))
    with connection.getresponse() as response:
        return json.load(response)


@contextmanager
def serving() -> Iterator[tuple[int, psutil.Process]]:
    """The server's port, and its process."""
    words = [*QKOV, "serve", "--port", "0", "--no-browser"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            (port,) = re.findall(r":(\d+)/", server.stdout.readline())
            yield int(port), psutil.Process(server.pid)
        finally:
            server.kill()


def _served() -> dict[str, Measured]:
    with serving() as (port, server):
        timings = {
            name: timed(partial(ask, port, route, text=TEXT), REPEATS)
            for name, route in {"first": "explain", "effects": "effects"}.items()
        }
        memory = server.memory_info().rss
    return {name: Measured(seconds, memory, page) for name, (seconds, page) in timings.items()}


def lines(quick: bool) -> Iterator[Line]:
    if quick:
        yield Line("qkov explain", PEER, Measured(), None, "faster", None, note="no quick size")
        return
    ours = command([*QKOV, "explain", TEXT, "--json", "--no-trace"])
    script = [sys.executable, "-m", "benchmarks.bare_explain", str(MODEL), TEXT]
    peer = command(script, PYTHONPATH=str(ROOT))
    theirs = json.loads(peer.answer.splitlines()[-1])

    def line(work: str, limit: str, own: Measured, other: Measured, p: float, parts: Any) -> Line:
        push = max(part["push"] for part in parts if part["kind"] in ("head", "mlp"))
        pairs = ((p, theirs["probability"]), (push, theirs["push"]))
        agrees = all(math.isclose(*pair, rel_tol=1e-3) for pair in pairs)
        verdict = "met" if own.seconds <= MOST_SECONDS[limit] else "MISSED"
        note = f"at most {MOST_SECONDS[limit]} s: {verdict}"
        return Line(work, PEER, own, other, "faster", None, agrees, note)

    printed = json.loads(ours.answer)
    work = f"explain --no-trace, {len(printed['tokens'])} tokens"
    yield line(work, "command", ours, peer, printed["probability"], printed["parts"])
    titles = {"first": "Server: pushes, attention", "effects": "Server: effects"}
    for name, served in _served().items():
        page = served.answer
        found = (page["summary"]["probability"], page["parts"]["pushing"])
        yield line(titles[name], name, served, Measured(theirs[name], peer.peak), *found)
