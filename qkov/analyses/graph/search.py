"""Ranking every edge, so that each start of the ranking stays near the whole model.

Gradients give a first ranking, as in EAP-IG (Hanna et al., arXiv 2403.17806). It judges each edge
with all the others present, and so a search then mends it. Each step draws the graph's size anew,
which is the idea of MAttr (arXiv 2609.25518).
"""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.graph.run import GraphBatch, GraphRun, Plan
from qkov.analyses.graph.wiring import EdgeScores, Ranking, Wiring
from qkov.analyses.patching.measure import Batches
from qkov.engine.line import midpoints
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
SHARPEST = 2  # the scores' factor inside the sigmoid, which grows to this by half way
# Of the steps. Later ones run whole edges, since a crowd of faint ones can stand in for a real one.
SOFT_SHARE = 0.3
GOLDEN_RATIO = (1 + 5**0.5) / 2  # whose multiples spread evenly, wherever they are cut off
BISECTIONS = 30
SATURATED = 20  # a sigmoid's argument, at which it is 0 or 1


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


def soft_top(scores: PerEdge, size: float) -> PerEdge:
    """sigmoid(score - t), with t such that they sum to `size`. The gradient allows for t."""
    fixed = scores.detach()
    low = fixed.min() - SATURATED
    high = fixed.max() + SATURATED
    for _ in range(BISECTIONS):
        threshold = (low + high) / 2
        is_too_low = (fixed - threshold).sigmoid().sum() > size
        low = torch.where(is_too_low, threshold, low)
        high = torch.where(is_too_low, high, threshold)
    masks = (fixed - threshold).sigmoid()
    slopes = (masks * (1 - masks)).clamp(min=torch.finfo().tiny)
    drift = (scores - fixed) @ slopes / slopes.sum()  # 0, with the threshold's gradient
    return (scores - threshold - drift).sigmoid()


def _hard_top(masks: PerEdge, size: float) -> PerEdge:
    return torch.zeros_like(masks).index_fill(0, masks.topk(round(size)).indices, 1)


def _size_at(step: int, n_in_play: int) -> float:
    """Evenly spread on a log scale."""
    largest = min(LARGEST, n_in_play / 2)
    smallest = min(SMALLEST, largest / 8)
    return float(smallest * (largest / smallest) ** (step * GOLDEN_RATIO % 1))


def _miss_slopes(batch: GraphBatch, plan: Plan, places: Ranking, masks: PerEdge) -> PerEdge:
    """Of the rows' summed distance from the whole model's leads. Adam needs no scale."""
    matrix = torch.zeros_like(plan.graph, dtype=torch.float32)
    matrix.view(-1)[places] = masks
    run = GraphRun(batch, plan, matrix, with_gradients=True)
    return run.gradients((run.leads - batch.text_leads).sign()).masks.view(-1)[places]


def _searched(
    wiring: Wiring,
    candidates: Ranking,
    start: PerEdge,
    batches: Batches[GraphBatch],
    steps: int,
    label: str,
) -> PerEdge:
    """The candidates' mean scores over the later half of the steps.

    The last step's would do worse: a few large edges keep crossing each size, to and fro.
    """
    scores = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([scores], lr=LEARNING_RATE)
    generator = random.Random(0)
    to_come: list[int] = []
    later_scores = torch.zeros_like(start)
    for step in progress(f"{label}: search", range(steps), "step"):
        settled = min(1, 2 * step / steps)
        if step % STEPS_IN_A_ROUND == 0:
            narrowed = (LAST_IN_PLAY / FIRST_IN_PLAY) ** settled
            in_play = scores.argsort(descending=True)[: round(FIRST_IN_PLAY * narrowed)]
            plan = Plan(wiring, wiring.graph(candidates[in_play]))
        to_come = to_come or generator.sample(range(len(batches)), len(batches))
        size = _size_at(step, len(in_play))
        with torch.enable_grad():
            masks = soft_top(scores[in_play] * SHARPEST**settled, size)
        run_with = masks.detach() if step < SOFT_SHARE * steps else _hard_top(masks, size)
        slopes = _miss_slopes(batches[to_come.pop()], plan, candidates[in_play], run_with)
        optimiser.zero_grad()
        masks.backward(slopes)
        optimiser.step()
        if step >= steps // 2:
            later_scores += scores.detach()
    return later_scores / (steps - steps // 2)


def _log_sizes(scores: EdgeScores) -> EdgeScores:
    return scores.abs().clamp(min=torch.finfo().tiny).log()


def rank_edges(wiring: Wiring, batches: Batches[GraphBatch], steps: int, label: str) -> Ranking:
    """With no steps, it is by EAP-IG alone."""
    if not steps:
        at_every_share = zip(
            progress(f"{label}: gradients", batches, "batch"), repeat(midpoints(LEAST_SHARES))
        )
        return wiring.ranking(_log_sizes(edge_gradients(wiring, at_every_share, whole_change=True)))
    between = between_texts(batches, f"{label}: gradients", BATCHES_BEFORE_A_SEARCH)
    scores = _log_sizes(edge_gradients(wiring, between, whole_change=False))
    candidates = wiring.ranking(scores)[:FIRST_IN_PLAY]
    found = _searched(wiring, candidates, scores.view(-1)[candidates], batches, steps, label)
    scores += found.min() - scores.max() - 1  # the others follow, in their first order
    scores.view(-1)[candidates] = found
    return wiring.ranking(scores)
