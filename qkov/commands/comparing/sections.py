"""A comparison in words and small tables."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from qkov.commands.comparing import figures, overview
from qkov.commands.comparing.blocks import Block, Heading, Picture, Quote, Table, first_rows
from qkov.commands.comparing.comparison import Comparison, Details
from qkov.commands.comparing.heads import LEAST_MOVE
from qkov.commands.comparing.prompts import PromptChange
from qkov.commands.comparing.rows import RowChanges, Tally
from qkov.core.run import records
from qkov.report.markdown import counted, listing, number, probability, signed
from qkov.report.tokens import LEGEND

COUNTS = ("Kept:", "Came:", "Went:", "Kept, new score:")
MOST_BARS = 16


def _heads(details: Details, top: int) -> Iterator[Block]:
    heads = details.heads
    yield Heading("Heads")
    if heads.counts.empty:
        yield "Neither model has heads."
        return
    if len(heads.roles) or not details.kin.heads_correspond:
        yield Table(("Main role", "Heads in A:", "Heads in B:"), records(heads.counts))
    if not details.kin.heads_correspond:
        return
    moved = heads.moved
    yield (
        f"{counted(len(heads.roles), 'head')} changed role, and "
        f"{counted(moved['name'].nunique(), 'head')} had a score move by {LEAST_MOVE} or more."
    )
    yield from first_rows(
        ("Head", "Roles in A", "Roles in B", "Evidence"), records(heads.roles), top
    )
    rows = [(r.name, r.score, number(r.a), number(r.b), signed(r.b - r.a)) for r in records(moved)]
    yield from first_rows(("Head", "Score", "A:", "B:", "Change:"), rows, top)
    if len(drawable := moved.dropna()):
        scores = heads.scores[heads.scores["score"].isin(drawable["score"])].dropna()
        yield Picture("scores", "Each head's scores in A and in B", figures.scores, (scores,))


def _counts(tally: Tally) -> list[str]:
    return [f"{count:,}" for count in vars(tally).values()]


def _rows(tables: list[RowChanges], quote: Quote, top: int) -> Iterator[Block]:
    changed = [one for one in tables if one.total.turnover or one.total.rescored]
    yield Heading("Table rows")
    if changed:
        yield Table(("Table", *COUNTS), [(one.title, *_counts(one.total)) for one in changed])
    if same := [one.title for one in tables if one not in changed]:
        yield f"The same in both runs: {listing(same)}."
    shares = []
    for one in (one for one in changed if one.total.turnover):
        yield Heading(one.title, 3)
        heads = [(name, tally) for name, tally in one.heads.items() if name and tally.turnover]
        if len({tuple(_counts(tally)) for _, tally in heads}) == 1 < len(heads):
            tally = heads[0][1]
            yield f"In each of {len(heads)} heads, {tally.came:,} came and {tally.went:,} went."
        else:
            heads.sort(key=lambda pair: -pair[1].turnover)
            yield from first_rows(("Head", *COUNTS), [(n, *_counts(t)) for n, t in heads], top)
        strongest = [
            (verb, row.head or "none", " → ".join(map(quote, row.tokens)), number(row.score))
            for verb, rows in (("came", one.came), ("went", one.went))
            for row in rows
        ]
        yield Table(("Strongest that", "Head", "Tokens, source first", "Score:"), strongest)
    for one in changed:
        shares += [(one.title, tally.turnover) for tally in one.heads.values()]
    if any(share for _, share in shares):
        frame = pd.DataFrame(shares, columns=["table", "turnover"])
        yield Picture("rows", "The share of rows that came or went", figures.turnover, (frame,))


def _prompt(one: PromptChange, quote: Quote, top: int) -> Iterator[Block]:
    def both(key: str, show: Any) -> list[str]:
        return [show(getattr(row, key)) for row in (one.a, one.b)]

    def text(value: str) -> str:
        return quote(value, False) if value else "not set"

    facts = [(key.capitalize(), *both(key, text)) for key in one.edited]
    facts.append(("Likeliest token", *both("top_token", quote)))
    for key in ("contrast", "versus"):
        if getattr(one.a, key) or getattr(one.b, key):
            facts.append((f"Probability, {key}", *both(f"{key}_probability", probability)))
    yield Heading(quote(one.name, False), 3)
    yield Table(("", "A", "B"), facts)
    if one.skipped:
        yield f"Pushes are not compared, because {one.skipped}."
    rows = [(r.name, signed(r.a), signed(r.b), signed(r.b - r.a)) for r in records(one.pushes)]
    yield from first_rows(("Push from", "A:", "B:", "Change:"), rows, top)


def _status(one: PromptChange, quote: Quote) -> str:
    if not (one.a and one.b):
        return "only in A" if one.a else "only in B"
    renamed = [f"was {quote(one.a.prompt, False)}"] * (one.a.prompt != one.b.prompt)
    return ", ".join(renamed + [f"{key} edited" for key in one.edited])


def _prompts(prompts: list[PromptChange], quote: Quote, top: int) -> Iterator[Block]:
    changed = [one for one in prompts if one.changed]
    yield Heading("Prompts")
    if not changed:
        yield "No probability or push moved." if prompts else "Neither run has prompts."
        return
    rows = [
        (
            quote(one.name, False),
            quote((one.b or one.a).answer),
            *(probability(row and row.probability) for row in (one.a, one.b)),
            _status(one, quote),
        )
        for one in changed
    ]
    yield Table(("Prompt", "Answer", "Probability in A:", "Probability in B:", "Note"), rows)
    if same := len(prompts) - len(changed):
        yield f"{counted(same, 'other prompt')} did not change."
    paired = [one for one in changed if one.a and one.b]
    paired.sort(key=lambda one: -one.pushes["moved"].max() if len(one.pushes) else 0)
    for n, one in enumerate(paired[: top or None], start=1):
        yield from _prompt(one, quote, top)
        if len(one.pushes):
            data = (one.pushes.head(MOST_BARS), one.name)
            yield Picture(f"pushes_{n}", "The pushes that moved most", figures.pushes, data)
    if 0 < top < len(paired):
        yield f"`--top 0` shows the pushes of {counted(len(paired) - top, 'more prompt')}."


def blocks(found: Comparison, quote: Quote, top: int) -> Iterator[Block]:
    a, b, details = found.a, found.b, found.details
    yield Heading(f"From {quote(a.name, False)} (A) to {quote(b.name, False)} (B)", 1)
    for run in {a.name: a, b.name: b}.values():
        yield from overview.cautions(run, quote)
    if details:
        yield from overview.models(found, details, quote)
    yield from overview.parameters(found, quote)
    yield from overview.metrics(found, quote)
    if details:
        yield from _heads(details, top)
        yield from _rows(details.rows, quote, top)
        yield from _prompts(details.prompts, quote, top)
        if details.others:
            names = (quote(name.removesuffix(".parquet")) for name in details.others)
            yield Heading("Other outputs")
            yield f"These tables under data/ differ too: {listing(names, 30)}."
        yield LEGEND
