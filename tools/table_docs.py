"""Write the declared tables into docs/tables.md, between its two marks."""

from collections.abc import Iterator
from pathlib import Path

from qkov.catalogue import tables
from qkov.store.table import ENTRIES, HEAD, PAIR, Columns, Table

PAGE = Path("docs/tables.md")
START = "<!-- `make docs` writes from here -->"
END = "<!-- to here -->"
GROUPS = {"head": HEAD, "pair": PAIR, "entries": ENTRIES}  # of columns, each described only once


def _listed(columns: Columns) -> Iterator[str]:
    yield from ("", "| Column | Meaning |", "|---|---|")
    for name, (_, meaning) in columns.items():
        yield f"| `{name}` | {meaning} |"


def _section(table: Table) -> Iterator[str]:
    groups = [name for name, group in GROUPS.items() if group.items() <= table.columns.items()]
    summary = table.about
    if groups:
        summary += " Has " + " and ".join(f"*{name}*" for name in groups) + "."
    yield from ("", f"### `{table.name}`", "", summary)
    described = {column for name in groups for column in GROUPS[name]}
    others = {name: column for name, column in table.columns.items() if name not in described}
    if others:
        yield from _listed(others)


def _lines() -> Iterator[str]:
    for name, columns in GROUPS.items():
        yield from ("", f"The columns *{name}*:")
        yield from _listed(columns)
    for table in tables():
        yield from _section(table)


def refreshed(page: str) -> str:
    before, _, _ = page.partition(START)
    _, _, after = page.partition(END)
    return "\n".join([before + START, *_lines(), "", END + after])


if __name__ == "__main__":
    PAGE.write_bytes(refreshed(PAGE.read_text("utf-8")).encode())
