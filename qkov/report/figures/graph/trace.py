"""What a trace's figure shows: its steps, MLPs and neurons in boxes, and the way between them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from qkov.report.figures.graph.drawing import Wording, drawing
from qkov.report.figures.graph.parts import (
    EMBEDDING,
    LEAST_STRENGTH,
    LOGITS,
    Box,
    Link,
    attention_range,
    depth_of,
)
from qkov.report.figures.graph.shapes import Drawing
from qkov.report.figures.style import label
from qkov.report.markdown import counted, number
from qkov.report.trace.tables import TraceTables

OPPOSES = -0.05  # a share from which a part is drawn as opposing
MOST_MLPS = 5  # and neurons, together
Summary = Any  # the row of prompts/trace


def _box(kind: str, rows: pd.DataFrame, **more: Any) -> Box:
    depths = rows["component"].map(depth_of)
    rows = rows.loc[depths.sort_values(kind="stable").index]
    return Box(
        kind,
        names=tuple(rows["component"]),
        position=int(rows["position"].iloc[0]),
        depth=depth_of(rows["component"].iloc[rows["share"].abs().argmax()]),
        effects=tuple(rows["share"]),
        opposes=bool((rows["share"] <= OPPOSES).all()),
        **more,
    )


def _head_boxes(tables: TraceTables) -> list[Box]:
    """Less those that are negligible, unless all are."""
    boxes = []
    steps = tables.steps[tables.steps["in_trace"]]
    for _, group in steps.groupby(["position", "source", steps["share"] <= OPPOSES]):
        source = int(group["source"].iloc[0])
        reads = f"reads {label(tables.summary.tokens[source])} ({attention_range(group)})"
        boxes.append(_box("heads", group, source=source, reads=reads))
    return [box for box in boxes if sum(map(abs, box.effects)) >= LEAST_STRENGTH] or boxes


def _mlp_boxes(tables: TraceTables, heads: list[Box]) -> Iterator[Box]:
    """Those on one token share a box, unless a box of heads comes between them."""
    rows = tables.mattering.head(MOST_MLPS)
    n_below = [
        sum(box.position == position and box.depth < depth_of(name) for box in heads)
        for name, position in zip(rows["component"], rows["position"], strict=True)
    ]
    for _, group in rows.groupby(["position", np.array(n_below), rows["share"] <= OPPOSES]):
        yield _box("mlps", group)


def _links(boxes: list[Box], summary: Summary) -> list[Link]:
    """Into each box, from the nearest below it on the token that it reads, and into the top one."""
    embedding, *inner, logits = boxes

    def link(sender: Box, receiver: Box, own: Box) -> Link:
        shares = own.effects if own.kind == "heads" else [max(own.effects, key=abs)]
        return Link(sender, receiver, "", abs(sum(shares)), edges=1)

    def nearest(position: int, depth: float) -> Box | None:
        below = [box for box in inner if box.position == position and box.depth < depth]
        is_in_word = summary.start <= position < summary.end
        return below[-1] if below else embedding if is_in_word else None

    links = []
    for box in inner:
        sender = nearest(box.position if box.source is None else box.source, box.depth)
        if sender := sender or nearest(box.position, box.depth):
            links.append(link(sender, box, box))
    senders = {one.sender for one in links}
    on_last = [box for box in inner if box.position == logits.position]
    return links + [
        link(box, logits, box) for box in on_last if box.kind == "heads" or box not in senders
    ]


def _tokens(summary: Summary) -> pd.DataFrame:
    other = list(summary.tokens)
    other[int(summary.start) : int(summary.end)] = summary.replaced_tokens
    return pd.DataFrame({"position": range(len(other)), "token": summary.tokens, "contrast": other})


def _some(tokens: list[str]) -> str:
    return label(tokens[0]) + (f" and {len(tokens) - 1} more" if len(tokens) > 1 else "")


def _wording(summary: Summary, n_undrawn: int) -> Wording:
    if pd.notna(summary.target):
        outcome = "its activation"
    else:
        outcome = " over ".join(
            _some(some) for some in (summary.answer, summary.versus) if len(some)
        )
    rows = f"{counted(int(summary.held_out), 'replacement')} that the search never saw"
    rows = rows if summary.held_out else "the replacements that chose them"
    caption = (
        f"The heads give {number(summary.kept, '.0%')} of the word's drop, on {rows}. Under a head "
        "is what they lose without it. Under an MLP or a neuron is what the whole model loses when "
        "it is taken from a replacement. An arrow follows a token's stream, and is no tested edge."
    )
    if n_undrawn:
        caption += f" Not drawn: {counted(n_undrawn, 'weaker step')}."
    return Wording(outcome, "instead", {"": "the way that the word can take"}, caption)


def trace_drawing(tables: TraceTables) -> Drawing:
    summary = tables.summary
    tokens = _tokens(summary)
    heads = _head_boxes(tables)
    first_changed = int((tokens["token"] != tokens["contrast"]).argmax())
    top = summary.target if pd.notna(summary.target) else LOGITS
    boxes = [
        Box(EMBEDDING, (EMBEDDING,), first_changed, depth=-np.inf),
        *sorted([*heads, *_mlp_boxes(tables, heads)], key=lambda box: box.depth),
        Box(LOGITS, (top,), len(tokens) - 1, depth=np.inf),
    ]
    n_undrawn = int(summary.steps) - sum(len(box.names) for box in heads)
    links = sorted(_links(boxes, summary), key=lambda link: -link.effect)
    return drawing(tokens, boxes, links, _wording(summary, n_undrawn))
