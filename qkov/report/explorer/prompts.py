"""What the page of a prompt shows. The live page and `qkov explain --html` show the same."""

from collections.abc import Collection, Iterator

import pandas as pd

from qkov.measures.traces import Verdict
from qkov.report import explained
from qkov.report.explained import Tables
from qkov.report.explorer.figures import figure_shapes
from qkov.report.explorer.neurons import with_responses
from qkov.report.explorer.values import JsObject, plain, rounded
from qkov.report.figures.graph.trace import trace_drawing
from qkov.report.markdown import words_and_tokens
from qkov.report.tokens import visible
from qkov.report.trace.sentence import estimates_note, sentence
from qkov.report.trace.tables import TraceTables, stored_traces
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


def _parts(tables: Tables, changed: Collection[str]) -> JsObject:
    parts = tables["parts"]
    return {
        "pushing": plain(explained.most_pushing(parts)),
        "needed": plain(explained.most_needed(parts)),
        "changed": plain(parts[parts["component"].isin(changed)]),
        "heads": plain(explained.with_tokens(tables, "head", explained.HEADS_SHOWN)),
        "neurons": plain(explained.with_tokens(tables, "neuron", explained.NEURONS_SHOWN)),
    }


def trace_page(tables: TraceTables) -> JsObject:
    """Its sentence is a list of words and tokens in turn."""
    is_drawn = tables.summary.verdict == Verdict.CARRIED
    return {
        "summary": plain(tables.trace)[0],
        "sentence": words_and_tokens(sentence(tables)),
        "estimates": estimates_note(tables),
        "words": plain(tables.words.assign(shade=tables.shades)),
        "steps": plain(tables.steps),
        "mattering": plain(tables.mattering),
        "figure": figure_shapes(trace_drawing(tables)) if is_drawn else None,
    }


def prompt_page(
    tables: Tables, trace: TraceTables | None = None, changed: Collection[str] = ()
) -> JsObject:
    """The parts that were `changed` have rows, however weak they now are."""
    tokens = {part: rows.tolist() for part, rows in tables["tokens"].groupby("part")["token"]}
    on_text = tables["attribution"]
    totals = on_text["push"].astype(float).groupby(on_text["component"]).sum()
    page: JsObject = {
        "summary": summaries(tables["summary"])[0],
        "tokens": tokens,
        "template": explained.template_positions(tables),
        "totals": dict(zip(totals.index, rounded(totals, DIGITS), strict=True)),
        "text": _grids(on_text, len(tokens["text"])),
        "parts": _parts(tables, changed),
        "predictions": plain(tables["predictions"]),
        "lens": plain(tables["lens"]),
        "trace": trace_page(trace) if trace else None,
    }
    if "contrast" in tokens:
        page["contrast"] = _grids(tables["contrast_attribution"], len(tokens["contrast"]))
    return page


def prompt_pages(run: Run) -> Iterator[tuple[str, JsObject]]:
    tables = {name: run.table(f"prompts/{name}") for name in TABLES}
    tables["parts"] = with_responses(run, tables["parts"], "component")
    traces = {
        prompt: trace._replace(trace_neurons=with_responses(run, trace.trace_neurons, "component"))
        for prompt, trace in stored_traces(run.table).items()
    }
    for number, prompt in enumerate(tables["summary"]["prompt"]):
        own = {name: rows[rows["prompt"] == prompt] for name, rows in tables.items()}
        yield f"prompt-{number}", prompt_page(own, traces.get(prompt))
