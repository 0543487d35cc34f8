"""A comparison on the terminal: its markdown, as rich lays it out."""

from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, TableElement
from rich.table import Table

from qkov.commands.comparing.comparison import Comparison
from qkov.commands.comparing.document import as_markdown


class _FoldedTable(TableElement):
    """A table whose long words go on to the next line, where rich's own would cut them short."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements = Markdown.elements | {"table_open": _FoldedTable}


def print_comparison(comparison: Comparison, top: int) -> None:
    Console().print(_Markdown(as_markdown(comparison, top)))
