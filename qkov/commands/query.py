"""qkov query"""

from __future__ import annotations

import csv
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from qkov.commands.chosen_model import open_model
from qkov.inputs.pairs import Choice, read_pairs
from qkov.report.tokens import visible
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:  # slow to import, so they wait until the arguments have been checked
    import pandas as pd

    from qkov.api import Circuits
    from qkov.store.run import Run

DEFAULT_K = 10
TOKEN_COLUMNS = {"source", "token"}
ABOUT_OUTPUTS = ["direct_share", "row_trust"]
BEFORE_A_FORMULA = (
    r"^(?=\s*[=+@'-]|[\t\r])"  # the start of what a spreadsheet would not take as text
)


def _choice(source_column: str | None, output_column: str | None) -> Choice | None:
    def column(flag: str) -> str | int:
        return int(flag) if flag.isdecimal() else flag

    if source_column is None and output_column is None:
        return None
    if source_column is None or output_column is None:
        raise QkovError("Give both --source-column and --output-column, or neither.")
    return column(source_column), column(output_column)


def _read_words(path: Path, header: bool | None, choice: Choice | None) -> list[tuple[str, str]]:
    """A file's pairs, as the words stand in a sentence: after a space."""
    file = read_pairs(path, header, choice)
    if choice and not file.has_chosen_columns:
        raise QkovError(
            f"{path} lacks one of the columns {choice}. Give --source-column and --output-column "
            "as headings, or as numbers from 1."
        )
    first_row = ", ".join(map(visible, file.header or file.pairs[0]))
    reading = "a header; --no-header keeps it" if file.header else "a pair; --header skips it"
    print(f"{path}: the first row ({first_row}) is read as {reading}.", file=sys.stderr)
    return [(f" {source}", f" {output}") for source, output in file.pairs]


def _score_pairs(
    circuits: Circuits, path: Path, words: list[tuple[str, str]], heads: str | list[str]
) -> pd.DataFrame:
    """A row for each head and pair, the best head first."""
    single_tokens = []
    for pair in words:
        spellings = [circuits.pieces(word) for word in pair]
        if all(len(pieces) == 1 for pieces in spellings):
            single_tokens.append(pair)
        else:
            cuts = ["|".join(map(visible, pieces)) for pieces in spellings]
            reason = f"since a word is several tokens: {' and '.join(cuts)}"
            print(f"Left out, {reason}", file=sys.stderr)
    if not single_tokens:
        raise QkovError(f"{path}: no pair is two single tokens in this model. Use commoner words.")
    by_head = circuits.relation(single_tokens, heads)
    return by_head.merge(circuits.score_pairs(single_tokens, heads))


def _of_first_heads(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    place_of_head = rows.groupby(["layer", "head"], sort=False).ngroup()
    return rows[place_of_head < count]


def _summed_over_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    pairs = pairs.assign(reciprocal=1 / pairs["rank"], top_10=pairs["rank"] <= 10)
    same_within_a_head = ["layer", "head", "accuracy", "reversed", "chance", "margin", "verdict"]
    by_head = pairs.fillna({"verdict": ""}).groupby(same_within_a_head, as_index=False, sort=False)
    return by_head.agg(
        mean_reciprocal_rank=("reciprocal", "mean"),
        median_rank=("rank", "median"),
        in_top_10=("top_10", "mean"),
        mean_score=("score", "mean"),
    )


def _is_trust_current(run: Run) -> bool:
    """`roles` copies it from `describe` and `paths`, which measured it on some factors."""
    from qkov.freshness import was_made_from

    origin = run.about("roles/heads")
    measures = (run.data / "describe", run.data / "paths")
    return (
        (origin["model"], origin["params"]["factor"]) == (run.arch.source, run.factors["params"])
        and was_made_from(run.data / "roles", *measures)
        and all(was_made_from(folder, run.data / "factor") for folder in measures)
    )


def _with_trust(rows: pd.DataFrame, fitted: bool) -> pd.DataFrame:
    """How far each row's table holds in the running model, once the stages have measured that."""
    from qkov.store.run import Run

    run = Run()
    if not (run.data / "roles/heads.parquet").is_file():
        return rows
    if not _is_trust_current(run):
        print("Trust is left out, since it is out of date. Run `dvc repro`.", file=sys.stderr)
        return rows
    heads = rows[["layer", "head"]].merge(run.table("roles/heads"), how="left")
    qk_trust = heads["trust" if fitted else "qk_trust"]
    trust = heads["ov_trust"].where(rows["circuit"] == "ov", qk_trust)
    return rows.assign(trust=trust, **{column: heads[column] for column in ABOUT_OUTPUTS})


def _csv(table: pd.DataFrame) -> str:
    """A spreadsheet would take a token such as "=" for a formula, but not after an apostrophe."""
    for column in TOKEN_COLUMNS & set(table):
        table[column] = table[column].str.replace(BEFORE_A_FORMULA, "'", regex=True)
    return table.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)


def _print_table(title: str, table: pd.DataFrame) -> None:
    from qkov.store.run import head_names

    shown = table.assign(head=head_names(table)).drop(columns=["layer", "circuit"], errors="ignore")
    for column in TOKEN_COLUMNS & set(shown):
        shown[column] = shown[column].map(visible)
    print(f"\n{title}")
    print(shown.to_string(index=False, float_format="{:.2f}".format))


def _print_entries(model: str, entries: pd.DataFrame) -> None:
    for circuit, rows in entries.groupby("circuit", sort=False):
        if circuit == "qk":
            title = "QK entries, where token is the destination"
            rows = rows.drop(columns=ABOUT_OUTPUTS, errors="ignore")
        else:
            title = "OV entries, where token is the output"
        _print_table(f"{model}: {title}", rows)


def _query_neurons(neuron: str | None, token: str | int, k: int, negative: bool, form: str) -> None:
    """One neuron, or those that write a token. This needs no project."""
    import pandas as pd

    from qkov.report.explained import tables_as_text

    circuits = open_model(None)
    if neuron is None:
        table = circuits.neurons(**{"lowering" if negative else "raising": token}, k=k)  # type: ignore[arg-type]
        title, shown = "Neurons, by the direct path", table[["component", "weight", "responds_to"]]
    else:
        profile = circuits.neuron(neuron)
        triggers = profile.triggers().head(k)
        cut = ["|".join(tokens) for tokens in triggers["tokens"]]
        title, shown = "Triggers", triggers[["activation", "fires", "origin"]].assign(tokens=cut)
        lists = [profile.reads, profile.writes.assign(table="writes")]
        table = pd.concat(lists).assign(trust=profile.trust)
    if form == "json":
        print(table.to_json(orient="records", double_precision=7))
    elif form == "csv":
        print(_csv(table), end="")
    else:
        cells = shown.fillna("").map(
            lambda cell: (
                f"{cell:.2f}" if isinstance(cell, float) else visible(str(cell), spaces=False)
            )
        )
        print(f"Model: {visible(circuits.model, spaces=False)}")
        print(f"{profile!r}\n\n" if neuron else "", tables_as_text([{title: cells}]), sep="")


def _as_id(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise QkovError(f"With --ids the token must be a whole number, and it is {text!r}.")
    return int(text)


def query(
    source: Annotated[str | None, Option(help="Who attends to it, and what does it raise?")] = None,
    dest: Annotated[
        str | None, Option("--dest", "--destination", help="What does it attend to?")
    ] = None,
    output: Annotated[str | None, Option(help="What raises it?")] = None,
    pairs: Annotated[Path | None, Option(help="A file of source,output words to score.")] = None,
    neuron: Annotated[
        str | None, Option(help="MLP10N2326: what it reads and writes, and what makes it fire.")
    ] = None,
    raising: Annotated[str | None, Option(help="Which neurons raise this token?")] = None,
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
    source_column: Annotated[
        str | None, Option(help="The pairs' first words: a heading, or a number from 1.")
    ] = None,
    output_column: Annotated[str | None, Option(help="Their second words, likewise.")] = None,
    as_json: Annotated[bool, Option("--json", help="A list of rows, for scripts.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="The same rows as CSV.")] = False,
) -> None:
    """Ask the stored circuits about any token."""
    questions = [
        given for given in (source, dest, output, pairs, neuron, raising) if given is not None
    ]
    if len(questions) != 1:
        raise QkovError("Give one of --source, --dest, --output, --pairs, --neuron and --raising.")
    text = source or dest or output or raising or ""
    token = _as_id(text) if ids else text
    if as_json and as_csv:
        raise QkovError("Give --json or --csv, not both.")
    most = DEFAULT_K if k is None else k
    if pairs and (negative or most < 1):
        raise QkovError("--pairs shows the best -k heads: k must be 1 or more, with no --negative.")
    heads = "all" if not head or head == ["all"] else head
    choice = _choice(source_column, output_column)
    if choice and not pairs:
        raise QkovError("--source-column and --output-column go with --pairs.")
    words = _read_words(pairs, header, choice) if pairs else []

    from qkov.api import Circuits

    if neuron is not None or raising is not None:
        if head or per_head or fitted:
            raise QkovError("--head, --per-head and --fitted are for heads, and not for neurons.")
        form = "json" if as_json else "csv" if as_csv else "text"
        return _query_neurons(neuron, token, most, negative, form)
    circuits = Circuits()
    if pairs:
        table = _score_pairs(circuits, pairs, words, heads)
        if k is not None:
            table = _of_first_heads(table, k)
    elif output is not None:
        table = circuits.by_output(token, heads, most, negative=negative, per_head=per_head)
        table = _with_trust(table, fitted)
    else:
        look_up = circuits.by_source if source else circuits.by_destination
        table = look_up(token, heads, most, negative=negative, per_head=per_head, fitted=fitted)
        table = _with_trust(table, fitted)

    model = visible(circuits.model, spaces=False)
    if as_json:
        print(table.to_json(orient="records", double_precision=7))
    elif as_csv:
        print(_csv(table), end="")
    elif pairs:
        title = f"{model}: heads whose OV circuit takes each first word to the second"
        _print_table(title, _summed_over_pairs(table).head(most))
    else:
        _print_entries(model, table)
