"""What a prompt's page shows."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from qkov.report.explorer.values import plain, rounded
from qkov.report.tokens import visible
from qkov.store.run import Run


def prompt_list(run: Run) -> list[dict[str, Any]]:
    """The summary's rows, with their sentences as the report shows them."""
    rows = plain(run.table("prompts/summary"))
    sentences = ("prompt", "text", "contrast")
    return [
        row | {"shown": {key: visible(row[key], False) for key in sentences if row[key]}}
        for row in rows
    ]


def _grids(parts: pd.DataFrame, length: int) -> dict[str, Any]:
    """By head, then by position."""
    heads = parts[parts["component"] == "head"].sort_values(["layer", "head", "position"])
    return {x: rounded(heads[x].to_numpy().reshape(-1, length), 5) for x in ("attention", "push")}


def prompt_pages(run: Run) -> Iterator[dict[str, Any]]:
    """In the summary's order."""
    tables = [run.table(f"prompts/{x}") for x in ("tokens", "attribution", "contrast_attribution")]
    for name in run.table("prompts/summary")["prompt"]:
        tokens, on_text, on_contrast = (table[table["prompt"] == name] for table in tables)
        ids = {part: rows.tolist() for part, rows in tokens.groupby("part")["token_id"]}
        totals = on_text["push"].astype(float).groupby(on_text["component"]).sum()
        sides = {"text": on_text, "contrast": on_contrast}
        yield {
            "tokens": ids,
            "totals": dict(zip(totals.index, rounded(totals, 5), strict=True)),
            **{part: _grids(rows, len(ids[part])) for part, rows in sides.items() if part in ids},
        }
