"""A comparison on the terminal. Everything goes in as Text, which rich never reads as markup."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from qkov.commands.comparing.blocks import Caution, Heading, Table
from qkov.commands.comparing.comparison import Comparison
from qkov.commands.comparing.sections import blocks
from qkov.report.tokens import visible


def _table(table: Table) -> RichTable:
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in table.header:
        right = title.endswith(":")
        shown.add_column(
            Text(title.rstrip(":")), justify="right" if right else "left", overflow="fold"
        )
    for row in table.rows:
        shown.add_row(*(Text(str(cell)) for cell in row))
    return shown


def print_comparison(found: Comparison, top: int) -> None:
    console = Console()
    for block in blocks(found, visible, top):
        match block:
            case Heading(text, level):
                console.print(Text(text, "bold underline" if level < 3 else "bold"))
            case Caution(text):
                console.print(Text(f"Warning: {text}", "yellow"), soft_wrap=True)
            case Table():
                console.print(_table(block))
            case str():
                console.print(Text(block), soft_wrap=True)
            case _:
                continue
        console.print()
