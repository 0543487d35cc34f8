"""A comparison's markdown on the terminal. It goes in as Text, which rich never reads as markup."""

import html
import re

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from qkov.commands.comparing.comparison import Comparison
from qkov.commands.comparing.document import as_markdown

CODE = re.compile(r"`([^`]*)`|<code>(.*?)</code>")  # the two forms that `tokens.code` writes
WARNING = "> **Warning:**"


def _literal(span: re.Match[str]) -> str:
    in_backticks, in_html = span.groups()
    return in_backticks or html.unescape(in_html or "")


def _plain(markdown: str, style: str = "") -> Text:
    return Text(CODE.sub(_literal, markdown), style)


def _cells(line: str) -> list[str]:
    inner = line.removeprefix("|").removesuffix("|")
    return [cell.strip() for cell in inner.split("|")]


def _table(block: str) -> Table:
    header, rules, *rows = map(_cells, block.split("\n"))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title, rule in zip(header, rules, strict=True):
        table.add_column(_plain(title), justify="right" if ":" in rule else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    return table


def _heading(block: str) -> Text:
    hashes, title = block.split(" ", maxsplit=1)
    return _plain(title, "bold underline" if hashes in ("#", "##") else "bold")


def print_comparison(comparison: Comparison, top: int) -> None:
    console = Console()
    for block in as_markdown(comparison, top).strip().split("\n\n"):
        if block.startswith("|"):
            console.print(_table(block))
        elif block.startswith("#"):
            console.print(_heading(block))
        elif block.startswith(WARNING):
            warning = "Warning:" + block.removeprefix(WARNING)
            console.print(_plain(warning, "yellow"), soft_wrap=True)
        else:
            console.print(_plain(block), soft_wrap=True)
        console.print()
