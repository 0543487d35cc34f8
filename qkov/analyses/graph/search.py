"""Ranking every edge, so that each start of the ranking stays near the whole model.

Gradients give a first ranking, as in EAP-IG (Hanna et al., arXiv 2403.17806). It judges each edge
with all the others present, and so the engine's search then mends it.
"""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.graph.run import GraphBatch, GraphRun, Plan
from qkov.analyses.graph.wiring import EdgeScores, Ranking, Wiring
from qkov.analyses.patching.measure import Batches
from qkov.engine.line import midpoints
from qkov.engine.search import Masks, MaskSearch, log_sizes, size_at
from qkov.inputs.tasks import Row
from qkov.measures.corpus import evenly_spread
from qkov.runtime.progress import progress

PerEdge = Float[Tensor, " edge"]

LEAST_ROWS = 12  # distinct ones, for some to be held out
HELD_OUT = 1 / 3
ROWS_IN_A_STEP = 8
LEAST_SHARES = 5  # points on the way from the contrast's embedding to the text's
BATCHES_BEFORE_A_SEARCH = 6  # whose gradients choose the edges that it starts from
# The search has so many edges in play at first, and so many from half way on.
FIRST_IN_PLAY = 2000
LAST_IN_PLAY = 500
STEPS_IN_A_ROUND = 10  # after which the edges in play are chosen again
# The sizes of the graphs that it tries, which are at most half of the edges in play.
SMALLEST = 24
LARGEST = 300
LEARNING_RATE = 0.25


def split(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """Rows to search on, the example among them, and others to score on.

    Rows with the same text stay together, and so do those that swap a text and its contrast.
    """
    pairs = {(tuple(row.text), tuple(row.contrast)) for row in rows}
    mirror_of = {text: min(text, contrast) for text, contrast in pairs if (contrast, text) in pairs}
    kinds = [mirror_of.get(tuple(row.text), tuple(row.text)) for row in rows]
    _, *others = dict.fromkeys(kinds)
    n_held = round(HELD_OUT * (1 + len(others))) if 1 + len(others) >= LEAST_ROWS else 0
    held = set(random.Random(0).sample(others, n_held))
    searched = [row for row, kind in zip(rows, kinds, strict=True) if kind not in held]
    held_out = [row for row, kind in zip(rows, kinds, strict=True) if kind in held]
    return searched, held_out


def between_texts(
    batches: Batches[GraphBatch], label: str, most: int
) -> Iterator[tuple[GraphBatch, list[float]]]:
    """At most so many batches, among which the shares of the way from 0 to 1 are dealt out."""
    places = evenly_spread(len(batches), most)
    shares = midpoints(len(places) * math.ceil(LEAST_SHARES / len(places)))
    random.Random(0).shuffle(shares)
    for turn, place in enumerate(progress(label, places, "batch")):
        yield batches[place], shares[turn :: len(places)]


def edge_gradients(
    wiring: Wiring, batches: Iterable[tuple[GraphBatch, list[float]]], whole_change: bool
) -> EdgeScores:
    """Each sender's change, times the lead's mean gradient in the receiver's input.

    The mean is over each batch's shares of the way from contrast to text. With the sender's
    `whole_change` this is EAP-IG, in which the embedding's edges sum to the gap. With its change at
    that point, it is the gradient in the edge's mask, which the search then follows.
    """
    plan = Plan(wiring, wiring.full)
    masks = wiring.full.float()
    total = torch.zeros_like(masks)
    for batch, shares in batches:
        carried = GraphRun(batch, plan, masks).changes if whole_change else None
        for share in shares:
            run = GraphRun(batch, plan, masks, share, with_gradients=True)
            total += run.gradients(torch.ones(len(batch.rows)), carried).masks / len(shares)
    return total


def _miss_gradient(batch: GraphBatch, plan: Plan, places: Ranking, masks: Masks) -> Masks:
    """Of the rows' summed distance from the whole model's leads, for a graph of one size."""
    matrix = torch.zeros_like(plan.graph, dtype=torch.float32)
    matrix.view(-1)[places] = masks[0]
    run = GraphRun(batch, plan, matrix, with_gradients=True)
    return run.gradients((run.leads - batch.text_leads).sign()).masks.view(1, -1)[:, places]


def _searched(
    wiring: Wiring,
    candidates: Ranking,
    start: PerEdge,
    batches: Batches[GraphBatch],
    steps: int,
    label: str,
) -> PerEdge:
    search = MaskSearch(start, steps, LEARNING_RATE)
    generator = random.Random(0)
    to_come: list[int] = []
    for step in progress(f"{label}: search", range(steps), "step"):
        if step % STEPS_IN_A_ROUND == 0:
            in_play = search.in_play(FIRST_IN_PLAY, LAST_IN_PLAY)
            plan = Plan(wiring, wiring.graph(candidates[in_play]))
        to_come = to_come or generator.sample(range(len(batches)), len(batches))
        largest = min(LARGEST, len(in_play) / 2)
        size = size_at(step, min(SMALLEST, largest / 8), largest)
        batch = batches[to_come.pop()]
        search.step(in_play, [size], partial(_miss_gradient, batch, plan, candidates[in_play]))
    return search.scores


def rank_edges(wiring: Wiring, batches: Batches[GraphBatch], steps: int, label: str) -> Ranking:
    """With no steps, it is by EAP-IG alone."""
    if not steps:
        at_every_share = zip(
            progress(f"{label}: gradients", batches, "batch"), repeat(midpoints(LEAST_SHARES))
        )
        return wiring.ranking(log_sizes(edge_gradients(wiring, at_every_share, whole_change=True)))
    between = between_texts(batches, f"{label}: gradients", BATCHES_BEFORE_A_SEARCH)
    scores = log_sizes(edge_gradients(wiring, between, whole_change=False))
    candidates = wiring.ranking(scores)[:FIRST_IN_PLAY]
    found = _searched(wiring, candidates, scores.view(-1)[candidates], batches, steps, label)
    scores += found.min() - scores.max() - 1  # the others follow, in their first order
    scores.view(-1)[candidates] = found
    return wiring.ranking(scores)
