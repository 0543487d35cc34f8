"""The commands, gathered. Each imports its heavy libraries only once it runs."""

import io
import sys

import typer

from qkov.cli.check import check
from qkov.cli.compare import compare
from qkov.cli.init import init
from qkov.cli.query import query
from qkov.cli.train import train
from qkov.errors import plain_errors

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def qkov() -> None:
    """Read what attention heads do from their weights."""


for command in (init, check, query, compare, train):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack a token's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    with plain_errors():
        app(prog_name="qkov")
