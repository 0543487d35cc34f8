"""The start of a comparison: how far to trust it, then parameters and metrics."""

import json
from collections.abc import Iterator
from typing import Any

from qkov.commands.comparing.blocks import Block, Caution, Heading, Quote, Table
from qkov.commands.comparing.comparison import Comparison, Details
from qkov.commands.comparing.snapshot import METRICS, WORKSPACE, Snapshot
from qkov.commands.comparing.values import ABSENT, changes
from qkov.report.markdown import listing


def cautions(run: Snapshot, quote: Quote) -> Iterator[Block]:
    name = quote(run.name, False)
    if run.pending and (edits := changes(run.params, run.pending)):
        keys = listing(quote(one.key, False) for one in edits)
        fix = " Run `dvc repro`." if run.name == WORKSPACE else ""
        yield Caution(
            f"{name}: params.yaml has changed since the outputs were made ({keys}). "
            f"The parameters and results below are the old ones.{fix}"
        )
    yield from (Caution(f"{name} {warning}") for warning in run.warnings)
    if run.missing:
        yield Caution(
            f"The tables of {name} are missing, so only what git holds is compared: parameters "
            "and metrics. Heads, table rows and pushes are not."
        )
    if not run.metrics:
        yield Caution(f"{name} has no {METRICS}, so metrics are not compared.")


def models(found: Comparison, details: Details, quote: Quote) -> Iterator[Block]:
    kin, tokens = details.kin, details.tokens
    if not kin.same_model:
        a, b = (quote(run.arch.source["name"], False) for run in (found.a, found.b))
        start = f"The models differ: A is {a}, and B is {b}{' with other files' * (a == b)}."
        if kin.heads_correspond:
            yield f"{start} Heads are compared one to one, because {kin.reason}."
        else:
            yield (
                f"{start} Not compared: single heads' roles, scores, table rows and pushes, "
                f"because {kin.reason}."
            )
    if not tokens.same:
        yield (
            f"The vocabularies differ: A has {tokens.sizes[0]:,} tokens, B has "
            f"{tokens.sizes[1]:,}, and {tokens.common:,} are in both. Rows are matched by their "
            "tokens' text. Losses are per token, so they do not compare."
        )


def parameters(found: Comparison, quote: Quote) -> Iterator[Block]:
    def show(value: Any) -> str:
        if value is ABSENT:
            return "not set"
        if isinstance(value, str):
            return quote(value, False)
        return quote(json.dumps(value, ensure_ascii=False, default=str), False)

    differing = changes(found.a.params, found.b.params)
    rows = [(quote(one.key, False), show(one.a), show(one.b)) for one in differing]
    yield Heading("Parameters")
    yield Table(("Parameter", "A", "B"), rows) if rows else "No parameter differs."


def metrics(found: Comparison, quote: Quote) -> Iterator[Block]:
    def cells(a: Any, b: Any) -> list[str]:
        known = [isinstance(x, int | float) for x in (a, b)]
        shown = [f"{x:g}" if number else "n/a" for x, number in zip((a, b), known, strict=True)]
        return [*shown, f"{b - a:+.3g}" if all(known) else ""]

    if found.a.metrics and found.b.metrics:
        differing = changes(found.a.metrics, found.b.metrics)
        rows = [(quote(one.key, False), *cells(one.a, one.b)) for one in differing]
        yield Heading("Metrics")
        yield Table(("Metric", "A:", "B:", "Change:"), rows) if rows else "No metric differs."
