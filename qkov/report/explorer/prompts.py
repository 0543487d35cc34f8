"""What the page of a prompt shows. The live page and `qkov explain --html` show the same."""

from collections.abc import Iterator

import pandas as pd

from qkov.report import explained
from qkov.report.explained import Tables
from qkov.report.explorer.values import JsObject, plain, rounded
from qkov.report.tokens import visible
from qkov.store.run import Run

SENTENCES = ("prompt", "text", "contrast")  # the columns that hold the user's words
DIGITS = 5  # the page sums over heads and positions, so it needs more than it shows
TABLES = (
    "summary",
    "tokens",
    "attribution",
    "contrast_attribution",
    "predictions",
    "parts",
    "lens",
)


def summaries(summary: pd.DataFrame) -> list[JsObject]:
    """With their sentences as the report shows them."""
    rows = plain(summary)
    for row in rows:
        row["shown"] = {
            key: visible(str(row[key]), spaces=False) for key in SENTENCES if row.get(key)
        }
    return rows


def _grids(attribution: pd.DataFrame, length: int) -> JsObject:
    """Attention and pushes, by head and then by position."""
    heads = attribution[attribution["component"] == "head"]
    heads = heads.sort_values(["layer", "head", "position"])
    return {
        column: rounded(heads[column].to_numpy().reshape(-1, length), DIGITS)
        for column in ("attention", "push")
    }


def _parts(tables: Tables) -> JsObject:
    parts = tables["parts"]
    return {
        "pushing": plain(explained.most_pushing(parts)),
        "needed": plain(explained.most_needed(parts)),
        "heads": plain(explained.with_tokens(tables, "head", explained.HEADS_SHOWN)),
        "neurons": plain(explained.with_tokens(tables, "neuron", explained.NEURONS_SHOWN)),
    }


def prompt_page(tables: Tables) -> JsObject:
    tokens = {part: rows.tolist() for part, rows in tables["tokens"].groupby("part")["token"]}
    on_text = tables["attribution"]
    totals = on_text["push"].astype(float).groupby(on_text["component"]).sum()
    page: JsObject = {
        "summary": summaries(tables["summary"])[0],
        "tokens": tokens,
        "totals": dict(zip(totals.index, rounded(totals, DIGITS), strict=True)),
        "text": _grids(on_text, len(tokens["text"])),
        "parts": _parts(tables),
        "predictions": plain(tables["predictions"]),
        "lens": plain(tables["lens"]),
    }
    if "contrast" in tokens:
        page["contrast"] = _grids(tables["contrast_attribution"], len(tokens["contrast"]))
    return page


def prompt_pages(run: Run) -> Iterator[tuple[str, JsObject]]:
    tables = {name: run.table(f"prompts/{name}") for name in TABLES}
    for number, prompt in enumerate(tables["summary"]["prompt"]):
        own = {name: rows[rows["prompt"] == prompt] for name, rows in tables.items()}
        yield f"prompt-{number}", prompt_page(own)
