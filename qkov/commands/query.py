"""qkov query"""

import csv
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from qkov.inputs.pairs import read_pairs
from qkov.report.tokens import visible
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:
    import pandas as pd

    from qkov.api import Circuits


def _pairs(
    circuits: "Circuits", path: Path, header: bool | None, heads: str | list[str]
) -> "pd.DataFrame":
    """Words are read as they stand in a sentence, after a space."""
    file = read_pairs(path, header)
    first = ", ".join(map(visible, file.header or file.pairs[0]))
    reading = "a header; --no-header keeps it" if file.header else "a pair; --header skips it"
    print(f"{path}: the first row ({first}) is read as {reading}.", file=sys.stderr)
    whole = []
    for a, b in file.pairs:
        pieces = [circuits.pieces(f" {word}") for word in (a, b)]
        if max(map(len, pieces)) == 1:
            whole.append((f" {a}", f" {b}"))
        else:
            cut = " and ".join("|".join(map(visible, word)) for word in pieces)
            print(f"Left out, since a word is several tokens: {cut}", file=sys.stderr)
    if not whole:
        raise QkovError(f"{path}: no pair is two single tokens in this model. Use commoner words.")
    return circuits.relation(whole, heads).merge(circuits.score_pairs(whole, heads))


def _by_head(pairs: "pd.DataFrame") -> "pd.DataFrame":
    pairs = pairs.assign(reciprocal=1 / pairs["rank"], top_10=pairs["rank"] <= 10)
    controls = ["layer", "head", "accuracy", "reversed", "chance", "margin", "verdict"]
    return (
        pairs.fillna({"verdict": ""})
        .groupby(controls, as_index=False, sort=False)
        .agg(
            mean_reciprocal_rank=("reciprocal", "mean"),
            median_rank=("rank", "median"),
            in_top_10=("top_10", "mean"),
            mean_score=("score", "mean"),
        )
    )


def _csv(table: "pd.DataFrame") -> str:
    """A spreadsheet would take a token such as "=" for a formula, but not after an apostrophe."""
    for column in {"source", "token"} & set(table):
        table[column] = table[column].str.replace(r"^(?=\s*[=+@'-]|[\t\r])", "'", regex=True)
    return table.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)


def _with_trust(rows: "pd.DataFrame", fitted: bool) -> "pd.DataFrame":
    """How far each row's table holds in the running model, once the stages have measured that."""
    from qkov.store.run import Run

    run = Run()
    if not (run.data / "roles/heads.parquet").is_file():
        return rows
    if run.about("roles/heads")["model"] != run.arch.source:
        return rows
    heads = rows[["layer", "head"]].merge(run.table("roles/heads"), how="left")
    on_qk = heads.get("trust" if fitted else "qk_trust")
    trust = heads["ov_trust"].where(rows["circuit"] == "ov", on_qk)
    return rows.assign(trust=trust, direct_share=heads.get("direct_share"))


def _print(title: str, table: "pd.DataFrame") -> None:
    from qkov.store.run import head_names

    shown = table.assign(head=head_names(table)).drop(columns=["layer", "circuit"], errors="ignore")
    for column in {"source", "token"} & set(shown):
        shown[column] = shown[column].map(visible)
    print(f"\n{title}\n{shown.to_string(index=False, float_format='{:.2f}'.format)}")


def query(
    source: Annotated[str | None, Option(help="Who attends to it, and what does it raise?")] = None,
    dest: Annotated[
        str | None, Option("--dest", "--destination", help="What does it attend to?")
    ] = None,
    output: Annotated[str | None, Option(help="What raises it?")] = None,
    pairs: Annotated[Path | None, Option(help="A file of source,output words to score.")] = None,
    head: Annotated[
        list[str] | None, Option(help="L9H9. Repeat it for more; all by default.")
    ] = None,
    k: Annotated[
        int | None,
        Option("-k", "--top-k", help="How many entries, or heads for --pairs: 10 by default."),
    ] = None,
    negative: Annotated[bool, Option("--negative", help="The most negative entries.")] = False,
    per_head: Annotated[bool, Option("--per-head", help="k for each head, not in all.")] = False,
    fitted: Annotated[bool, Option("--fitted", help="Rank destinations by lift.")] = False,
    ids: Annotated[bool, Option("--ids", help="The token is given by its id.")] = False,
    header: Annotated[bool | None, Option(help="Whether the pairs file has a header.")] = None,
    as_json: Annotated[bool, Option("--json", help="A list of rows, for scripts.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="The same rows as CSV.")] = False,
) -> None:
    """Ask the stored circuits about any token."""
    if sum(given is not None for given in (source, dest, output, pairs)) != 1:
        raise QkovError("Give one of --source, --dest, --output and --pairs.")
    text = source or dest or output or ""
    if ids and not (text.isascii() and text.isdigit()):
        raise QkovError(f"With --ids the token must be a whole number, and it is {text!r}.")
    if as_json and as_csv:
        raise QkovError("Give --json or --csv, not both.")
    most = 10 if k is None else k
    if pairs and (negative or most < 1):
        raise QkovError("--pairs shows the best -k heads: k must be 1 or more, with no --negative.")
    from qkov.api import Circuits

    circuits, heads = Circuits(), "all" if not head or head == ["all"] else head
    if pairs:
        table = _pairs(circuits, pairs, header, heads)
        if k is not None:
            table = table[table.groupby(["layer", "head"], sort=False).ngroup() < k]
    else:
        ask: Callable[..., pd.DataFrame] = circuits.by_output
        if output is None:
            ask = partial(circuits.by_source if source else circuits.by_destination, fitted=fitted)
        table = ask(int(text) if ids else text, heads, most, negative=negative, per_head=per_head)
        table = _with_trust(table, fitted)
    model = visible(circuits.model, spaces=False)
    if as_json:
        print(table.to_json(orient="records", double_precision=7))
    elif as_csv:
        print(_csv(table), end="")
    elif pairs:
        _print(
            f"{model}: heads whose OV circuit takes each first word to the second",
            _by_head(table).head(most),
        )
    else:
        for circuit, rows in table.groupby("circuit", sort=False):
            token = "the destination" if circuit == "qk" else "the output"
            rows = rows.drop(columns=["direct_share"] if circuit == "qk" else [], errors="ignore")
            _print(f"{model}: {str(circuit).upper()} entries, where token is {token}", rows)
