"""Where each node of a graph stands, what it reads there, and whether its OV table shows why."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from qkov.analyses.graph.places import ByPlace, Place, marked_positions, named_places
from qkov.analyses.graph.run import GraphBatch, GraphRun, Plan
from qkov.analyses.graph.search import between_texts
from qkov.analyses.graph.wiring import Wiring
from qkov.analyses.patching.batch import padded
from qkov.analyses.patching.batches import Batches, grouped
from qkov.circuits.components import End, Head, Node
from qkov.circuits.factors import Factors
from qkov.inputs.tasks import Row
from qkov.measures.resting import is_resting, stream_lengths
from qkov.models.run.model import Model

STANDS_OUT = 10  # an output is among so many of the most raised in its row, or the most lowered


class TableRow(NamedTuple):
    table_source: str
    table_output: str
    table_rank: int  # negative from the lowest


def standing(
    wiring: Wiring, plan: Plan, batches: Batches[GraphBatch], example: Row, label: str
) -> dict[Node, Place]:
    """Where each node's output matters most within the graph: its change, times the slope there."""
    senders = [wiring.senders[place] for place in plan.senders.tolist()]
    by_place = {sender: ByPlace(example) for sender in senders}
    masks = plan.graph.float()
    for batch, shares in between_texts(batches, f"{label}: places", len(batches)):
        whole_changes = GraphRun(batch, plan, masks).changes
        runs = (GraphRun(batch, plan, masks, share, with_slopes=True) for share in shares)
        slopes = sum(run.slopes(torch.ones(len(batch.rows))).changes for run in runs)
        sizes = (whole_changes * slopes).sum(-1).abs().tolist()
        for sender, by_row in zip(senders, sizes, strict=True):
            by_place[sender].add_tails(batch.rows, by_row)
    return {
        sender: by_place[sender].strongest_in_tail()
        for sender in senders
        if not isinstance(sender, End)
    }


def reading(
    model: Model, stands: dict[Head, Place], rows: Sequence[Row]
) -> dict[Head, list[Place]]:
    """What each head attends to from where it stands, the most first. The first row is the example.

    A resting token counts only where the task marks it, as a name that starts a text with no BOS.
    """
    example = rows[0]
    by_place = {head: ByPlace(example) for head in stands}
    for group in grouped(rows):
        trace = model.trace(padded([row.text for row in group]), "stream", "pattern")
        lengths = stream_lengths(trace)
        for number, row in enumerate(group):
            places = named_places(row)
            is_text = ~is_resting(lengths[:, number, : len(row.text)])
            is_text[marked_positions(row)] = True
            if row is example:
                sources = is_text.nonzero().squeeze(1).tolist()
            for head, place in stands.items():
                if place.name in places:
                    pattern = trace.pattern[head.layer][number, head.head]
                    attention = pattern[places[place.name], : len(row.text)]
                    by_place[head].add(places, (attention * is_text).tolist())
    return {
        head: by_place[head].ranked(at for at in sources if at <= stand.position)
        for head, stand in stands.items()
    }


def table_row(
    factors: Factors, head: Head, source: int, example: Row, helps: bool
) -> TableRow | None:
    """The entry of the source's OV row that accounts for the head's push, if one stands out.

    A head helps by raising the answer or lowering its rival, and opposes by the reverse.
    """
    entries = factors.ov(head).rows([source])[0]
    raised, lowered = (example.answer, example.versus)[:: 1 if helps else -1]
    highest = raised[int(entries[raised].argmax())]
    lowest = lowered[int(entries[lowered].argmin())]
    ranks = {
        highest: 1 + int((entries > entries[highest]).sum()),
        lowest: -1 - int((entries < entries[lowest]).sum()),
    }
    output = min(ranks, key=lambda token: abs(ranks[token]))
    if abs(ranks[output]) > STANDS_OUT or entries[raised].mean() <= entries[lowered].mean():
        return None
    labels = factors.vocabulary.labels
    return TableRow(labels[source], labels[output], ranks[output])
