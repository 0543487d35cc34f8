"""qkov serve"""

import errno
import socket
import webbrowser
from typing import Annotated

from typer import Option

from qkov.commands.chosen_model import ModelOption, open_model
from qkov.runtime.errors import QkovError

LOOPBACK = "127.0.0.1"
USUAL_PORT = 8642


def _listener(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
        raise QkovError(
            f"Port {port} {problem}. Choose another with --port, or any free one with --port 0."
        ) from None


def serve(
    model: ModelOption = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = USUAL_PORT,
    browser: Annotated[bool, Option(help="Whether to open the page in a browser.")] = True,
) -> None:
    """Open the explorer with a live page, on this machine only: type a text, change the model."""
    with _listener(port) as listener:
        from qkov.server.app import application, run

        circuits = open_model(model)
        circuits.explain([0, 1])  # so that the first visitor does not wait for it to load
        app = application(circuits)
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/#live"
        print(f"Until Ctrl-C, {circuits.model} is live at {address}", flush=True)
        if browser:
            webbrowser.open(address)
        run(app, listener)
