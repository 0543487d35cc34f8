"""Write the declared tables into docs/tables.md, between its two marks."""

from collections.abc import Iterator
from pathlib import Path

from qkov.catalogue import tables
from qkov.store.table import ENTRIES, HEAD, PAIR, Columns

PAGE = Path("docs/tables.md")
START, END = "<!-- `make docs` writes from here -->", "<!-- to here -->"
GROUPS = {"head": HEAD, "pair": PAIR, "entries": ENTRIES}


def _listed(columns: Columns) -> Iterator[str]:
    yield from ("", "| Column | Meaning |", "|---|---|")
    yield from (f"| `{name}` | {meaning} |" for name, (_, meaning) in columns.items())


def _lines() -> Iterator[str]:
    for name, columns in GROUPS.items():
        yield from ("", f"The columns *{name}*:", *_listed(columns))
    for table in tables():
        shared = {k: group for k, group in GROUPS.items() if group.items() <= table.columns.items()}
        own = {k: x for k, x in table.columns.items() if not any(k in g for g in shared.values())}
        has = f" Has {' and '.join(f'*{name}*' for name in shared)}." if shared else ""
        yield from ("", f"### `{table.name}`", "", table.about + has)
        yield from _listed(own) if own else ()


def refreshed(page: str) -> str:
    before, after = page.partition(START)[0], page.partition(END)[2]
    return "\n".join([before + START, *_lines(), "", END + after])


if __name__ == "__main__":
    PAGE.write_bytes(refreshed(PAGE.read_text("utf-8")).encode())
