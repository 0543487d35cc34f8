"""The live page's trace of a short text and of a long one, beside a script in TransformerLens."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.inputs import MODEL
from benchmarks.lines import Line
from benchmarks.live import ask, serving
from benchmarks.processes import ROOT, Measured, Timed, command, measure, timed
from qkov.api import Circuits

SHORT = "When Tom and Susan went to the park today, Tom gave the ball to"  # 16 tokens, with BOS
CONTRAST = SHORT.replace("Susan", "Linda")
LONG = Path(__file__).with_name("passage.txt")  # 320 tokens, whose answer rests on the twelfth
LONG_ANSWER = "uer"
PEER = "each head at each position*"
MOST_SECONDS = {"words": 4, "trace": 12}
MOST_GROWTH = 10


def in_python(text: str, answer: str | None) -> Timed:
    circuits = Circuits()
    circuits.explain(SHORT, effects=False)
    return timed(lambda: circuits.trace(text, answer).verdict)


def lines(quick: bool) -> Iterator[Line]:
    if quick:
        yield Line("A trace", PEER, Measured(), None, "faster", None, note="no quick size")
        return
    script = [sys.executable, "-m", "benchmarks.bare_trace", str(MODEL), SHORT, CONTRAST]
    ran = command(script, PYTHONPATH=str(ROOT))
    theirs = json.loads(ran.answer.splitlines()[-1])
    peer = Measured(theirs["seconds"], ran.peak)

    with serving() as (port, server):  # asked as the page asks, each after the last has answered
        routes = ("explain", *MOST_SECONDS)
        timings = {route: timed(partial(ask, port, route, text=SHORT)) for route in routes}
        memory = server.memory_info().rss
    waited = timings["explain"][0]
    for route, most in MOST_SECONDS.items():
        seconds, page = timings[route]
        waited += seconds
        heads = [step["component"] for step in page["steps"] if step["in_trace"]]
        agrees = theirs["best"] in heads if route == "trace" else None
        note = f"at most {most} s: {'met' if waited <= most else 'MISSED'}"
        work = f"Server: {route}, {len(page['summary']['tokens'])} tokens"
        yield Line(work, PEER, Measured(waited, memory), peer, "faster", None, agrees, note)

    short = measure(in_python, SHORT, None)
    long = measure(in_python, LONG.read_text("utf-8"), LONG_ANSWER)
    note = f"the verdicts are {long.answer!r} and {short.answer!r}"
    yield Line("Trace, 320 tokens", "16 tokens", long, short, "time", MOST_GROWTH, note=note)
