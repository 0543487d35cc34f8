"""A node's part in a task, in words. Each clause is a number from the graph's runs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from qkov.analyses.graph.parts import TableRow
from qkov.analyses.graph.places import LAST, Place
from qkov.analyses.graph.wiring import Edge
from qkov.circuits.components import End
from qkov.circuits.vocabulary import quote

MOST_NAMED = 3  # of the nodes that it feeds
LEAST_PART = 0.2  # of its strongest edge's effect, for another edge to be named
CLEAR_EFFECT = 0.02  # in either test, to be said to help or to oppose
INPUTS = {"Q": "the queries of ", "K": "the keys of ", "V": "the values of ", "": ""}
VERDICTS = {True: "It helps", False: "It opposes the answer", None: "Its two tests disagree"}


class NodeTests(NamedTuple):
    """Shares of the gap. The first two can disagree.

    In the model, later heads may undo a node's work. In the graph, it has only some of its edges.
    """

    in_model: float  # that returns with its output alone
    in_graph: float  # that the graph loses without it
    at_position: float  # that returns with its output where it stands, and nowhere else

    @property
    def helps(self) -> bool | None:
        """None if the two tests, as they are shown, differ in sign."""
        if round(self.in_model, 2) * round(self.in_graph, 2) < 0:
            return None
        return self.in_model + self.in_graph > 0


def _listed(words: Sequence[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def _named(place: Place, tokens: Sequence[str]) -> str:
    return LAST if place.name == LAST else f"{place.name} ({quote(tokens[place.position])})"


def _reads(stands: Place, source: Place, tokens: Sequence[str]) -> str:
    if source.name == stands.name:
        return f"reads that token itself ({source.mean:.0%})"
    return f"reads {source.name} ({quote(tokens[source.position])}, {source.mean:.0%})"


def _feeds(edges: Mapping[Edge, float]) -> str:
    """From the effect of each of the node's edges."""
    strongest = sorted(edges, key=lambda edge: -abs(edges[edge]))[:MOST_NAMED]
    by_input: dict[str, list[str]] = {}
    for edge in strongest:
        if abs(edges[edge]) >= LEAST_PART * abs(edges[strongest[0]]):
            name = "the logits" if edge.receiver is End.LOGITS else str(edge.receiver)
            by_input.setdefault(edge.input, []).append(name)
    if not by_input:
        return "acts through the norm that its layer's heads share"
    return "feeds " + ", and ".join(INPUTS[kind] + _listed(by_input[kind]) for kind in by_input)


def _verdict(tests: NodeTests) -> str:
    if max(map(abs, tests)) < CLEAR_EFFECT:
        return "By itself it matters little."
    in_model, in_graph, at_position = (f"{share:+z.2f}" for share in tests)
    is_spread = abs(tests.in_model - tests.at_position) >= CLEAR_EFFECT
    there = f" ({at_position} on that token alone)" if is_spread else ""
    numbers = f"{in_model} of the gap in the model{there}, and {in_graph} in the graph"
    return f"{VERDICTS[tests.helps]}: {numbers}."


def _quoted(row: TableRow) -> str:
    verb = "raises" if row.table_rank > 0 else "lowers"
    return f"In its OV table, {quote(row.table_source)} {verb} {quote(row.table_output)}."


def sentence(
    stands: Place,
    source: Place | None,
    edges: Mapping[Edge, float],
    tests: NodeTests,
    table_row: TableRow | None,
    tokens: Sequence[str],
) -> str:
    """`tokens` are the first row's."""
    reads = f"{_reads(stands, source, tokens)}, and " if source else ""
    sentences = [f"On {_named(stands, tokens)}, {reads}{_feeds(edges)}.", _verdict(tests)]
    if table_row:
        sentences.append(_quoted(table_row))
    return " ".join(sentences)
