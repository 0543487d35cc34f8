"""Each node's part in a task, in words. It is made from the stored columns alone."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from qkov.analyses.graph.nodes import LAST
from qkov.analyses.graph.schema import EDGES, NODES, TOKENS
from qkov.circuits.components import End
from qkov.circuits.vocabulary import in_words, quote
from qkov.store.run import records
from qkov.store.table import Rows

MOST_NAMED = 3  # of the nodes that it feeds
LEAST_PART = 0.2  # of its strongest edge's effect, for another edge to be named
CLEAR_EFFECT = 0.02  # in either test, to be said to help or to oppose
INPUTS = {"Q": "the queries of ", "K": "the keys of ", "V": "the values of ", "": ""}
VERDICTS = {True: "It helps", False: "It opposes the answer", None: "Its two tests disagree"}

NodeRow = Any  # of graph/nodes


def _stands(node: NodeRow, tokens: Sequence[str]) -> str:
    name = node.position_name
    return LAST if name == LAST else f"{name} ({quote(tokens[node.position])})"


def _reads(node: NodeRow, tokens: Sequence[str]) -> str:
    if pd.isna(node.source):
        return ""
    if node.source_name == node.position_name:
        return f"reads that token itself ({node.attention:.0%}), and "
    return (
        f"reads {node.source_name} ({quote(tokens[int(node.source)])}, {node.attention:.0%}), and "
    )


def _feeds(edges: pd.DataFrame) -> str:
    """Whom a node feeds, from its own edges in the graph."""
    sizes = edges["effect"].abs().nlargest(MOST_NAMED)
    named = edges.loc[sizes.index[sizes >= LEAST_PART * sizes.max()]]
    by_input: dict[str, list[str]] = {}
    for edge in records(named):
        name = "the logits" if edge.receiver == End.LOGITS else edge.receiver
        by_input.setdefault(edge.input, []).append(name)
    if not by_input:
        return "acts through the norm that its layer's heads share"
    fed = [INPUTS[kind] + in_words(names) for kind, names in by_input.items()]
    if n_more := len(set(edges["receiver"]) - set(named["receiver"])):
        fed.append(f"{n_more} more")
    return f"feeds {', and '.join(fed)}"


def _verdict(node: NodeRow) -> str:
    tests = (node.effect, node.in_graph_effect, node.position_effect)
    if max(map(abs, tests)) < CLEAR_EFFECT:
        return "By itself it matters little."
    in_model, in_graph, at_position = (f"{share:+z.2f}" for share in tests)
    is_spread = abs(node.effect - node.position_effect) >= CLEAR_EFFECT
    there = f" ({at_position} on that token alone)" if is_spread else ""
    numbers = f"{in_model} of the gap in the model{there}, and {in_graph} in the graph"
    return f"{VERDICTS[node.helps]}: {numbers}."


def sentence(node: NodeRow, edges: pd.DataFrame, tokens: Sequence[str]) -> str:
    """`edges` are the node's own in the graph, and `tokens` the first row's."""
    said = f"On {_stands(node, tokens)}, {_reads(node, tokens)}{_feeds(edges)}. {_verdict(node)}"
    if pd.isna(node.table_rank):
        return said
    verb = "raises" if node.table_rank > 0 else "lowers"
    return f"{said} In its OV table, {quote(node.table_source)} {verb} {quote(node.table_output)}."


def with_sentences(tables: list[Rows]) -> list[Rows]:
    """One task's tables, with the nodes' sentences filled in."""
    frames = {rows.table: rows.data.to_pandas() for rows in tables}
    edges = frames[EDGES].query("in_graph")
    tokens = frames[TOKENS]["token"].tolist()
    nodes = frames[NODES]
    said = [sentence(node, edges[edges["sender"] == node.node], tokens) for node in records(nodes)]
    return [
        NODES.rows(nodes.assign(sentence=said)) if rows.table is NODES else rows for rows in tables
    ]
