"""What a prompt's page shows."""

from collections.abc import Iterator
from typing import Any

from qkov.core.run import Run
from qkov.report.explorer.values import plain, rounded
from qkov.report.tokens import visible


def prompt_list(run: Run) -> list[dict[str, Any]]:
    """The summary's rows, with their sentences as the report shows them."""
    rows = plain(run.table("prompts/summary"))
    sentences = ("prompt", "text", "contrast")
    return [
        row | {"shown": {key: visible(row[key], False) for key in sentences if row[key]}}
        for row in rows
    ]


def prompt_pages(run: Run) -> Iterator[dict[str, Any]]:
    """In the summary's order. `attention` and `push` are by head, then by position."""
    tokens, parts = run.table("prompts/tokens"), run.table("prompts/attribution")
    for name in run.table("prompts/summary")["prompt"]:
        pieces = tokens[tokens["prompt"] == name].groupby("part")["token_id"]
        ids = {part: rows.tolist() for part, rows in pieces}
        own = parts[parts["prompt"] == name]
        heads = own[own["component"] == "head"].sort_values(["layer", "head", "position"])
        totals = own["push"].astype(float).groupby(own["component"]).sum()
        yield {
            "tokens": ids,
            "totals": dict(zip(totals.index, rounded(totals, 5), strict=True)),
            **{
                column: rounded(heads[column].to_numpy().reshape(-1, len(ids["text"])), 5)
                for column in ("attention", "push")
            },
        }
