"""What a prompt's page shows."""

import pandas as pd

from qkov.report.explorer.values import Record, plain, rounded
from qkov.report.tokens import visible
from qkov.store.run import Run

SENTENCES = ("prompt", "text", "contrast")  # the columns that hold the user's words
DIGITS = 5  # the page sums over heads and positions, so it needs more than it shows


def prompt_list(run: Run) -> list[Record]:
    """The summary's rows, with their sentences as the report shows them."""
    rows = plain(run.table("prompts/summary"))
    for row in rows:
        row["shown"] = {key: visible(str(row[key]), spaces=False) for key in SENTENCES if row[key]}
    return rows


def _prompt_rows(run: Run, table: str, prompt: str) -> pd.DataFrame:
    rows = run.table(f"prompts/{table}")
    return rows[rows["prompt"] == prompt]


def _grids(attribution: pd.DataFrame, length: int) -> Record:
    """Attention and pushes, by head and then by position."""
    heads = attribution[attribution["component"] == "head"]
    heads = heads.sort_values(["layer", "head", "position"])
    return {
        column: rounded(heads[column].to_numpy().reshape(-1, length), DIGITS)
        for column in ("attention", "push")
    }


def prompt_page(run: Run, prompt: str) -> Record:
    tokens = _prompt_rows(run, "tokens", prompt)
    ids = {part: column.tolist() for part, column in tokens.groupby("part")["token_id"]}
    on_text = _prompt_rows(run, "attribution", prompt)
    totals = on_text["push"].astype(float).groupby(on_text["component"]).sum()
    page: Record = {
        "tokens": ids,
        "totals": dict(zip(totals.index, rounded(totals, DIGITS), strict=True)),
        "text": _grids(on_text, len(ids["text"])),
    }
    if "contrast" in ids:
        on_contrast = _prompt_rows(run, "contrast_attribution", prompt)
        page["contrast"] = _grids(on_contrast, len(ids["contrast"]))
    return page
