"""qkov serve"""

import errno
import os
import re
import socket
import webbrowser
from threading import Thread
from typing import Annotated

from typer import Option

from qkov.commands.chosen_model import ModelOption, RevisionOption, open_model
from qkov.runtime.errors import QkovError

LOOPBACK = "127.0.0.1"
USUAL_PORT = 8642
HOST_IN_ADDRESS = re.compile(r"(?:https?://)?([\w.-]+)(?::\d+)?(?:/.*)?")


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
        raise QkovError(
            f"Port {port} {problem}. Choose another with --port, or any free one with --port 0."
        ) from None


def _host_name(given: str) -> str:
    """A whole address may be given."""
    if match := HOST_IN_ADDRESS.fullmatch(given.lower()):
        return match[1]
    raise QkovError(f"--allow-host is {given!r}. Give one host's name, such as hub.example.org.")


def _open_in_browser(address: str) -> None:
    """Never in a text browser, which runs no scripts, and would take the terminal over."""
    os.environ.pop("TERM", None)  # without it, `webbrowser` looks for none
    Thread(target=webbrowser.open, args=[address], daemon=True).start()  # it may wait for $BROWSER


def serve(
    model: ModelOption = None,
    revision: RevisionOption = None,
    chat: Annotated[bool, Option("--chat", help="Open the live page on a chat.")] = False,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = USUAL_PORT,
    browser: Annotated[bool, Option(help="Whether to open the page in a browser.")] = True,
    allow_host: Annotated[
        list[str] | None,
        Option(help="The host name of a proxy that leads here, such as JupyterHub's."),
    ] = None,
) -> None:
    """Open the explorer with a live page, on this machine only: type a text, change the model."""
    proxies = [_host_name(host) for host in allow_host or []]
    with _listener(port) as listener:
        from qkov.api.explanation import model_title
        from qkov.report.figures.graph.shapes import text_width
        from qkov.server.app import application, run

        circuits = open_model(model, revision)
        if chat:
            circuits._vocabulary.required_template("--chat")
        # So that the first visitor waits neither for the model nor for the figures' font.
        circuits.explain([0, 1])
        text_width(LOOPBACK, size=1)
        app = application(circuits, proxies)
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/#live{'&chat=1' * chat}"
        print(f"Until Ctrl-C, {model_title(circuits._arch)} is live at {address}", flush=True)
        if browser:
            _open_in_browser(address)
        run(app, listener)
