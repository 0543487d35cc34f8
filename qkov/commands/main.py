"""The commands, gathered. Each imports its heavy libraries only once it runs."""

import io
import sys
import warnings

import typer

from qkov.commands.check import check
from qkov.commands.compare import compare
from qkov.commands.explain import TextCommand, explain
from qkov.commands.init import init
from qkov.commands.query import query
from qkov.commands.serve import serve
from qkov.commands.sweep import sweep
from qkov.commands.train import train
from qkov.runtime.errors import plain_errors

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def qkov() -> None:
    """Explain what a transformer predicts, and read what its heads do from their weights."""


app.command(cls=TextCommand)(explain)
for command in (serve, init, check, query, compare, sweep, train):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a token's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    # A warning is for the user, so it comes without a file's name and a line of code.
    warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
    with plain_errors():
        app(prog_name="qkov")
