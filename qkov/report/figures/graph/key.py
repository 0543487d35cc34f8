"""The key and the caption under a graph's figure."""

from collections.abc import Iterator
from typing import Protocol

import pandas as pd

from qkov.report.figures.graph import looks
from qkov.report.figures.graph.labels import SMALL_SIZE
from qkov.report.figures.graph.parts import Box, Link
from qkov.report.figures.graph.shapes import (
    FAINT,
    LINE_HEIGHT,
    Lettering,
    Shape,
    text_width,
    wrapped,
)
from qkov.report.markdown import counted, listing, number

INPUT_NAMES = {"Q": "queries", "K": "keys", "V": "values", "": "an MLP or the logits"}
SAMPLE_LENGTH = 28
SAMPLE_WIDTH = 1.6
SPACE = 5
FILLED = 0.94  # of a line: letters come out a little wider once they are fitted to pixels


class Summary(Protocol):
    """A row of graph/summary."""

    held_out: int
    searched: int
    all_edges: int
    edges: int
    kept: float
    answer: str
    versus: str


def key(links: list[Link], has_readers: bool, x: float, y: float) -> Iterator[Shape]:
    """A line of samples, for the kinds of link that the figure has."""
    inputs = {link.input for link in links}
    meanings: dict[str | None, str] = {
        into: f"into {name}" for into, name in INPUT_NAMES.items() if into in inputs
    }
    if has_readers:
        meanings[None] = "the token that heads read"
    for into, meaning in meanings.items():
        sample = [(x, y), (x + SAMPLE_LENGTH, y)]
        if into is None:
            yield from looks.reading_line(sample)
        else:
            yield from looks.link_lines([(sample, SAMPLE_WIDTH)], into)
            yield from looks.link_end(sample, SAMPLE_WIDTH, into)
        x += SAMPLE_LENGTH + SPACE + (looks.PORT_RADIUS if into else 0)
        yield Lettering(meaning, x, y, SMALL_SIZE, centred=False)
        x += text_width(meaning, SMALL_SIZE) + 2 * SPACE


def caption(
    summary: Summary, nodes: pd.DataFrame, edges: pd.DataFrame, boxes: list[Box], links: list[Link]
) -> str:
    """What the graph keeps, what the numbers are, and all that the figure leaves out."""
    if summary.held_out:
        rows = f"{counted(summary.held_out, 'row')} that the search never saw"
    else:
        rows = "the rows that chose it"
    sentences = [
        f"The graph has {summary.edges:,} of the model's {counted(summary.all_edges, 'edge')}, "
        f"and keeps {number(summary.kept, '.0%')} of the gap on {rows}."
    ]
    if any(box.effects for box in boxes):
        sentences.append(
            "Under a name is the share of the gap that returns with its output on that token "
            "alone, in the whole model, where later heads may undo it. "
            "A link is wider where more is at stake in its edges."
        )
    box_of = {name: box for box in boxes for name in box.names}
    edges = edges[edges["in_graph"]]
    within = sum(
        sender in box_of and box_of[sender] == box_of.get(receiver)
        for sender, receiver in zip(edges["sender"], edges["receiver"], strict=True)
    )
    weaker = len(edges) - within - sum(link.edges for link in links)
    unseen = [name for name in nodes["node"] if name not in box_of]
    left_out = []
    if within:
        left_out.append(f"{counted(within, 'edge')} within boxes")
    if weaker:
        left_out.append(counted(weaker, "weaker edge"))
    if unseen:
        left_out.append(f"{counted(len(unseen), 'weaker node')} ({listing(unseen)})")
    if left_out:
        sentences.append(f"Not drawn: {listing(left_out)}.")
    return " ".join(sentences)


def paragraph(text: str, x: float, top: float, width: float) -> list[Lettering]:
    return [
        Lettering(
            line, x, top - number * LINE_HEIGHT * SMALL_SIZE, SMALL_SIZE, FAINT, centred=False
        )
        for number, line in enumerate(wrapped(text, SMALL_SIZE, FILLED * width))
    ]
