"""A graph's tables, written by hand after the IOI paper (Wang et al., arXiv 2211.00593)."""

import re

import pandas as pd

from qkov.analyses.graph.schema import EDGES, NODES, SUMMARY, TOKENS

TEXT = re.findall(r"<s>| ?\w+|,", "<s>When John and Mary went to the shops, John gave the bag to")
FIRST_JOHN, AND, MARY, SECOND_JOHN, LAST = 2, 3, 4, 10, 14
PLACES = {
    FIRST_JOHN: "the earlier copy of the repeated name",
    AND: "the token after the earlier copy",
    MARY: "the answer",
    SECOND_JOHN: "the changed token",
    LAST: "the last token",
}
GROUPS = [  # each node's effect, where they stand, and what they read
    ({"L0H1": 0.11, "L3H0": 0.3}, SECOND_JOHN, FIRST_JOHN),
    ({"MLP0": 0.8}, SECOND_JOHN, None),
    ({"MLP3": 0.06}, SECOND_JOHN, None),
    ({"MLP4": 0.08}, SECOND_JOHN, None),
    ({"L4H4": 0.004}, SECOND_JOHN, SECOND_JOHN),
    ({"L5H5": 0.45, "L6H9": 0.2}, SECOND_JOHN, AND),
    ({"L7H9": 0.2, "L8H6": 0.35, "L8H10": 0.3}, LAST, SECOND_JOHN),
    ({"L9H6": 0.2, "L9H9": 0.4, "L10H0": 0.25}, LAST, MARY),
    ({"L10H7": -0.4, "L11H10": -0.2}, LAST, MARY),
]
WIRES = """
    embedding MLP0 - .8, embedding L0H1 Q .1, embedding L3H0 Q .03, MLP0 L3H0 Q .3,
    L0H1 MLP0 - .01, L3H0 MLP3 - .06, MLP3 MLP4 - .02, MLP0 MLP4 - .05, MLP4 L5H5 Q .1,
    MLP0 L5H5 Q .3, L3H0 L5H5 Q .1, L3H0 L6H9 Q .1, MLP0 L4H4 V .004, L4H4 L5H5 Q .004,
    L3H0 L7H9 V .1, L5H5 L8H6 V .3, L5H5 L8H10 V .2, L6H9 L7H9 V .2, L5H5 L8H6 K .04,
    L7H9 L9H9 Q .2, L8H6 L9H9 Q .2, L8H10 L9H6 Q .2, L8H6 L10H0 Q .2, L8H6 L10H7 Q -.05,
    L9H9 L10H7 Q -.3, L9H6 L11H10 Q -.2, L9H9 logits - .8, L9H6 logits - .3, L10H0 logits - .25,
    L8H10 logits - .08, L10H7 logits - -.4, L11H10 logits - -.2
"""


def _frame(table, rows):
    """With the declared types, and nulls for the columns that the figure does not read."""
    rows = [dict.fromkeys(table.columns) | {"task": "ioi"} | row for row in rows]
    return table.rows(pd.DataFrame(rows, columns=list(table.columns))).data.to_pandas()


def ioi_graph(filler=0):
    """The tokens, nodes, edges and summary. `filler` more tokens follow " went"."""

    def moved(position):
        return position + filler if position > MARY else position

    text = [*TEXT[: MARY + 2], *[" on"] * filler, *TEXT[MARY + 2 :]]
    tokens = [
        {"position": n, "token": token, "contrast": " Mary" if n == moved(SECOND_JOHN) else token}
        for n, token in enumerate(text)
    ]
    nodes = [
        {
            "node": node,
            "effect": effect,
            "in_graph_effect": effect,
            "position_effect": effect,
            "helps": effect > 0,
            "group": group,
        }
        | {"position": moved(position), "position_name": PLACES[position]}
        | ({"source": moved(source), "source_name": PLACES[source]} if source else {})
        | ({"attention": 0.5 + abs(effect)} if source else {})
        for group, (effects, position, source) in enumerate(GROUPS)
        for node, effect in effects.items()
    ]
    edges = [
        {"sender": sender, "receiver": receiver, "input": into.strip("-")}
        | {"effect": float(effect), "in_graph": True}
        for sender, receiver, into, effect in map(str.split, WIRES.split(","))
    ]
    summary = {"searched": 96, "held_out": 48, "all_edges": 32491, "edges": len(edges)}
    summary |= {"kept": 0.87, "miss": 0.24, "answer": " Mary", "versus": " John"}
    tables = {TOKENS: tokens, NODES: nodes, EDGES: edges, SUMMARY: [summary]}
    return [_frame(table, rows) for table, rows in tables.items()]
