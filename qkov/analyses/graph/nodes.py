"""The part that each node of a found graph plays.

1. It *stands* where its output matters most within the graph, by gradients.
2. A head *reads* the place that it attends to most from there.
3. It is tested twice: patched alone in the whole model, and left out of the graph.
4. If it writes to the logits, a row of its OV table may show why.

A place in a row is named by what it is, so that rows of different shapes can be averaged.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool
from torch import Tensor

from qkov.analyses.graph.run import GraphBatch, GraphRun, Plan
from qkov.analyses.graph.search import between_texts
from qkov.analyses.graph.wiring import Edge, Wiring
from qkov.analyses.patching.batch import PatchBatch, padded
from qkov.analyses.patching.measure import Batches, Measurements, grouped
from qkov.circuits.components import End, Head, Node
from qkov.circuits.factors import Factors
from qkov.engine.edits import Edit
from qkov.engine.effects import strongest
from qkov.engine.readout import signed_rank
from qkov.inputs.tasks import Row
from qkov.measures.resting import is_resting, stream_lengths
from qkov.models.run.model import Model
from qkov.models.run.shapes import Positions

LAST = "the last token"
MOST_CHANGED = 8  # changed tokens that are named
NEAR_ENOUGH = 0.7  # of a position's best name's value. The first name to reach it says most
LEAST_ATTENTION = 0.05  # on a source, before its row of the OV table is quoted
QUOTED_RANKS = 10  # an output is among so many of the most raised in its row, or the most lowered
LARGE_EFFECT = 0.1  # of the gap, from which a part that the graph lacks is named
WORTH_RUNNING = 0.02  # a head's estimate or its direct share, from which its effect may be large


class Place(NamedTuple):
    name: str
    position: int  # in the first row
    mean: float  # over the rows


def _landmarks(row: Row) -> Iterator[tuple[str, int]]:
    """The changed tokens, and the first copies of them and of the answers."""
    pairs = enumerate(zip(row.text, row.contrast, strict=True))
    changed = [position for position, (token, other) in pairs if token != other]
    for number, position in enumerate(changed[:MOST_CHANGED], start=1):
        name = "the changed token" if len(changed) == 1 else f"changed token {number}"
        yield name, position
        first_copy = row.text.index(row.text[position])
        if first_copy < position:
            yield f"the earlier copy of {name}", first_copy
    for name, tokens in (("the answer", row.answer), ("its rival", row.versus)):
        # Any member of a large set may turn up, in another place in each row.
        if len(tokens) == 1 and tokens[0] in row.text:
            yield f"the earlier copy of {name}", row.text.index(tokens[0])


def marked_positions(row: Row) -> list[int]:
    """The positions that the task itself singles out."""
    return [len(row.text) - 1, *(position for _, position in (*_landmarks(row), *row.slots))]


def at_place(rows: Sequence[Row], positions: Positions, name: str) -> Bool[Tensor, "row pos"]:
    """Which of each row's `positions` is the named place. A row may have none."""
    return positions == torch.tensor([named_places(row).get(name, -1) for row in rows])[:, None]


def named_places(row: Row) -> dict[str, int]:
    """Every position has a name or more. The most telling come first."""
    last = len(row.text) - 1
    landmarks = dict(_landmarks(row))
    places = {LAST: last} | landmarks
    places |= {f"the token after {name}": at + 1 for name, at in landmarks.items() if at < last}
    places |= {f"the slot {{{name}}}": position for name, position in row.slots}
    places |= {f"the token {back} before the last": last - back for back in range(1, last + 1)}
    places |= {f"the token at position {position}": position for position in range(last)}
    return places


class ByPlace:
    """The mean over rows of a value that each position has. A row without the place counts 0."""

    def __init__(self, example: Row) -> None:
        self.example = named_places(example)
        self.tail = range(len(example.text))[-example.tail_length :]
        self.totals: dict[str, float] = defaultdict(float)
        self.n_rows = 0

    def add(self, places: dict[str, int], values: Sequence[float]) -> None:
        self.n_rows += 1
        for name in self.example.keys() & places.keys():
            self.totals[name] += values[places[name]]

    def add_tails(self, rows: Sequence[Row], values: Sequence[list[float]]) -> None:
        """Values for each row's positions from its first changed token on. Earlier ones have 0."""
        for row, in_tail in zip(rows, values, strict=True):
            self.add(named_places(row), [0.0] * (len(row.text) - len(in_tail)) + in_tail)

    def strongest_in_tail(self) -> Place:
        return self.ranked(self.tail)[0]

    def _place(self, position: int) -> Place:
        sizes = {
            name: abs(self.totals[name]) for name, at in self.example.items() if at == position
        }
        least = NEAR_ENOUGH * max(sizes.values())
        name = next(name for name, size in sizes.items() if size >= least)
        return Place(name, position, self.totals[name] / self.n_rows)

    def ranked(self, positions: Iterable[int]) -> list[Place]:
        """A place for each of these positions of the first row, from the largest in size down."""
        return sorted(map(self._place, positions), key=lambda place: -abs(place.mean))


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
        runs = (GraphRun(batch, plan, masks, share, with_gradients=True) for share in shares)
        slopes = sum(run.gradients(torch.ones(len(batch.rows))).changes for run in runs)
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
        recording = model.record(padded([row.text for row in group]), "stream", "pattern")
        lengths = stream_lengths(recording)
        for number, row in enumerate(group):
            places = named_places(row)
            is_text = ~is_resting(lengths[:, number, : len(row.text)])
            is_text[marked_positions(row)] = True
            if row is example:
                sources = is_text.nonzero().squeeze(1).tolist()
            for head, place in stands.items():
                if place.name in places:
                    pattern = recording.pattern[head.layer][number, head.head]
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
    ranks = {token: signed_rank(entries, entries[token]) for token in (highest, lowest)}
    ends = {highest: range(1, QUOTED_RANKS + 1), lowest: range(-QUOTED_RANKS, 0)}
    clear = [token for token in ranks if ranks[token] in ends[token]]
    if not clear or entries[raised].mean() <= entries[lowered].mean():
        return None
    output = min(clear, key=lambda token: abs(ranks[token]))
    labels = factors.vocabulary.labels
    return TableRow(labels[source], labels[output], ranks[output])


def verdict(in_model: float, in_graph: float) -> bool | None:
    """Whether a node helps, or None if its two tests, as they are shown, differ in sign.

    In the model, later heads may undo a node's work. In the graph, it has only some of its edges.
    """
    return None if round(in_model, 2) * round(in_graph, 2) < 0 else in_model + in_graph > 0


def left_out_rows(measured: Measurements, in_graph: Container[Node]) -> list[dict[str, object]]:
    """The heads and MLPs with a large effect in the whole model that the graph does without."""
    arch = measured.model.arch
    heads = [
        head
        for head, estimate in measured.estimates(arch.heads(), PatchBatch.output_patch).items()
        if max(abs(estimate.effect), abs(measured.direct_shares[head])) >= WORTH_RUNNING
    ]
    nodes: list[Node] = [*heads, *arch.mlps()]
    effects = measured.output_effects([node for node in nodes if node not in in_graph])
    large = {node: effect for node, (effect, *_) in effects.items() if abs(effect) >= LARGE_EFFECT}
    return [{"node": str(node), "effect": large[node]} for node in strongest(large)]


def node_rows(
    measured: Measurements,
    factors: Factors,
    read_on: Sequence[Row],
    stands: dict[Node, Place],
    in_graph: dict[Node, float],
    edges: Container[Edge],
) -> Iterator[dict[str, object]]:
    """`in_graph` has each node's effect within the graph. The sentences are left for later."""
    example = read_on[0]

    def patch_where_it_stands(batch: PatchBatch, node: Node) -> Edit:
        is_there = at_place(batch.rows, batch.positions, stands[node].name)
        return batch.output_patch(node).only_where(is_there)

    effects = measured.output_effects(list(stands))
    at_position = measured.patched("places", list(stands), patch_where_it_stands)
    heads = {node: place for node, place in stands.items() if isinstance(node, Head)}
    sources = reading(measured.model, heads, read_on)

    def quoted_row(head: Head) -> TableRow | None:
        """Only a head that writes to the logits acts by its table."""
        if Edge(head, End.LOGITS, "") not in edges or stands[head].name != LAST:
            return None
        is_positive = measured.direct_shares[head] > 0
        rows = (
            table_row(factors, head, example.text[source.position], example, is_positive)
            for source in sources[head]
            if source.mean >= LEAST_ATTENTION
        )
        return next(filter(None, rows), None)

    groups: dict[object, int] = {}
    for node, stand in stands.items():
        source = next(iter(sources[node]), None) if isinstance(node, Head) else None
        row = quoted_row(node) if isinstance(node, Head) else None
        helps = verdict(effects[node].effect, in_graph[node])
        # A head with no verdict joins the helpers only if its larger test is positive.
        side = effects[node].effect + in_graph[node] > 0 or helps
        part = (stand.position, source.position, side) if source else node
        yield {
            "node": str(node),
            "effect": effects[node].effect,
            "in_graph_effect": in_graph[node],
            "helps": helps,
            "position": stand.position,
            "position_name": stand.name,
            "position_effect": at_position[node].effect,
            "source": source.position if source else None,
            "source_name": source.name if source else None,
            "attention": source.mean if source else None,
            "group": groups.setdefault(part, len(groups)),
            **(row._asdict() if row else dict.fromkeys(TableRow._fields)),
            "sentence": None,
        }
