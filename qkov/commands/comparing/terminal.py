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


def _plain(markdown: str, style: str = "") -> Text:
    return Text(CODE.sub(lambda span: span[1] or html.unescape(span[2] or ""), markdown), style)


def _table(block: str) -> Table:
    lines = (line[1:-1].split("|") for line in block.split("\n"))
    header, rules, *rows = ([cell.strip() for cell in line] for line in lines)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title, rule in zip(header, rules, strict=True):
        table.add_column(_plain(title), justify="right" if ":" in rule else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    return table


def print_comparison(found: Comparison, top: int) -> None:
    console = Console()
    for block in as_markdown(found, top).strip().split("\n\n"):
        if block.startswith("|"):
            console.print(_table(block))
        elif block.startswith("#"):
            level, title = block.split(" ", 1)
            console.print(_plain(title, "bold underline" if len(level) < 3 else "bold"))
        elif block.startswith(WARNING):
            console.print(_plain(block.replace(WARNING, "Warning:", 1), "yellow"), soft_wrap=True)
        else:
            console.print(_plain(block), soft_wrap=True)
        console.print()
