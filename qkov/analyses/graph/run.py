"""Running a graph on a few rows, and the lead's gradient in every edge's mask.

Each input reads the contrast's stream, plus the change in what its own edges' senders write. So
only changes are passed on, and a component with no edge does not run at all. The engine's trials
cannot do this, since there every part of a layer reads the same stream.

1. A `Plan` says which senders and receivers of each block a graph uses.
2. A `GraphRun` goes through those blocks in order. It sums each receiver's input from the masked
   changes, and has the `GraphBatch` compute the change in what the block then writes.
3. `GraphRun.gradients` goes back through the same blocks.
4. `scores` says how near some graphs come to the whole model, and `falls_without` what they need.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from qkov.analyses.graph.wiring import Block, Edge, Graph, Masks, Ranking, Wiring
from qkov.analyses.patching.batch import PatchBatch
from qkov.circuits.arrays import times
from qkov.circuits.components import Head, Mlp, Node
from qkov.engine.metrics import Scores
from qkov.inputs.tasks import Row
from qkov.models.run.model import Model
from qkov.models.run.shapes import HEAD_INPUTS, HeadInput, PerHead, Stream
from qkov.runtime.threads import one_to_a_core

Streams = Float[Tensor, "part row pos d_model"]  # one for each receiver, or for each sender
Places = Int[Tensor, " part"]
CURVE_SIZES = (0, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024)
TRIED_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 56, 64, 72, 80, 96, 112, 128, 160, 192)
SIZES_TOGETHER = 8  # in one pass, since batches that are not kept are made again for each


class BlockPlan(NamedTuple):
    """The part of a block that a graph uses."""

    block: Block
    receivers: Places  # within the block
    senders: Places  # within the block
    reads: slice  # of the plan's senders
    writes: slice


class Plan:
    """What has to run for a graph. Any masks within that graph can be run by it."""

    def __init__(self, wiring: Wiring, graph: Graph) -> None:
        self.graph = wiring.without_dead_ends(graph)
        is_fed = self.graph.any(1)
        is_read = self.graph.any(0)
        is_read[0] = True  # the embedding
        is_fed[-1] = True  # the logits
        self.senders = is_read.nonzero().squeeze(1)

        def n_read(n_senders: int) -> int:
            return int(is_read[:n_senders].sum())

        self.steps = [
            BlockPlan(
                block,
                receivers=is_fed[block.receivers].nonzero().squeeze(1),
                senders=is_read[block.senders].nonzero().squeeze(1),
                reads=slice(n_read(block.n_before)),
                writes=slice(n_read(block.senders.start), n_read(block.senders.stop)),
            )
            for block in wiring.blocks
            if is_fed[block.receivers].any()
        ]


class GraphBatch(PatchBatch):
    """Each block as a function from its receivers' streams to the change in what it writes."""

    def __init__(self, model: Model, rows: list[Row]) -> None:
        super().__init__(model, rows)
        self.on_contrast = self.contrast.recording
        self._projections: dict[tuple[HeadInput, int], PerHead] = {}

    def contrast_input(self, block: Block) -> Stream:
        """The stream that a block reads on the contrast."""
        on_contrast = self.on_contrast
        match block.first:
            case Head(layer, _):
                return on_contrast.stream[layer]
            case Mlp(layer) if self.model.arch.layers[layer].parallel:
                return on_contrast.stream[layer]
            case Mlp(layer):
                return on_contrast.streams[layer + 1] - on_contrast.mlp[layer]
        return on_contrast.final

    def _projected_on_contrast(self, site: HeadInput, layer: int) -> PerHead:
        """Each head's queries, keys or values, before biases, norms and positions."""
        if (site, layer) not in self._projections:
            normed = self.model.norm_input(self.on_contrast.stream[layer])
            self._projections[site, layer] = self.model.attention.unbiased(site, layer, normed)
        return self._projections[site, layer]

    def _vectors(self, site: HeadInput, layer: int, heads: Places, normed: Streams) -> PerHead:
        """A layer's queries, keys or values, if these heads each read a stream of their own."""
        if not len(heads):
            return self.on_contrast.at(site)[layer]
        W = self.model.weights.reader(site)[layer].mT
        groups = heads * len(W) // self.model.arch.n_heads
        own = normed.flatten(1, 2) @ W.index_select(0, groups).float().mT
        by_row = own.unflatten(1, self.positions.shape).transpose(0, 1)
        projected = self._projected_on_contrast(site, layer).index_copy(1, heads, by_row)
        attention = self.model.attention
        vectors = attention.bias_and_norm(site, layer, projected)
        return attention.encode_positions(site, layer, vectors, self.positions)

    def _heads_change(self, layer: int, step: BlockPlan, inputs: Streams) -> Streams:
        model = self.model
        n_heads = model.arch.n_heads
        counts = (step.receivers // n_heads).bincount(minlength=len(HEAD_INPUTS)).tolist()
        heads = (step.receivers % n_heads).split(counts)
        normed = model.norm_input(inputs).split(counts)
        queries, keys, values = (
            self._vectors(site, layer, heads[kind], normed[kind])
            for kind, site in enumerate(HEAD_INPUTS.values())
        )
        outputs = model.attention.attend(
            layer, queries, keys, values, self.positions, self.contrast.cache
        )
        before = self.on_contrast.output[layer]
        W_O = model.weights.W_O[layer].index_select(0, step.senders).float()

        def written(by_head: PerHead) -> Streams:
            chosen = by_head.index_select(1, step.senders).transpose(0, 1)
            return (chosen.flatten(1, 2) @ W_O).view(len(W_O), *inputs.shape[1:])

        if not model.arch.norm_after:
            return written(outputs - before)

        def normed_after(by_head: PerHead) -> Streams:
            """The layer's bias goes through the norm too, and each head takes an equal part."""
            scale = model.attention.output_scale(layer, by_head).squeeze(1)
            return (written(by_head) + model.weights.b_O[layer] / n_heads) / scale

        return normed_after(outputs) - normed_after(before)

    def _mlp_change(self, layer: int, inputs: Streams) -> Streams:
        """The change in an MLP's output. The last layer's is read at the last position alone."""
        model = self.model
        n_unread = inputs.shape[-2] - 1 if layer == model.arch.n_layers - 1 else 0
        output = model.mlps(layer, model.norm_input(inputs[..., n_unread:, :]))
        change = output - self.on_contrast.mlp[layer][:, n_unread:]
        return pad(change, (0, 0, n_unread, 0))

    def change(self, step: BlockPlan, inputs: Streams) -> Streams:
        match step.block.first:
            case Head(layer, _):
                return self._heads_change(layer, step, inputs)
            case Mlp(layer):
                return self._mlp_change(layer, inputs)
        raise AssertionError("the logits write nothing")


class Gradients(NamedTuple):
    masks: Masks  # in each edge's mask
    changes: Streams  # in the change of each of the plan's senders


@dataclass
class GraphRun:
    """One run of a graph, whose edges each carry a share of their sender's change.

    The way back is taken a block at a time, since autograd would copy every sender's change into
    each later block's input.
    """

    batch: GraphBatch
    plan: Plan
    masks: Masks
    embedding_share: float = 1.0  # of the embedding's change, from the contrast's to the text's
    with_gradients: bool = False

    def __post_init__(self) -> None:
        batch = self.batch
        embedding_change = batch.text.embedding - batch.contrast.embedding
        self.changes = embedding_change.new_empty(len(self.plan.senders), *embedding_change.shape)
        self.changes[0] = self.embedding_share * embedding_change
        self._tape: list[tuple[BlockPlan, Streams, Tensor]] = []  # with its inputs and its outputs
        *blocks, logits = self.plan.steps
        for step in blocks:
            self._run(step)
        with torch.set_grad_enabled(self.with_gradients):
            inputs = self._inputs(logits, self.masks, self.changes)
            leads = batch.lead(inputs[0])
        self._tape.append((logits, inputs, leads))
        self.leads: Scores = leads.detach()

    def _run(self, step: BlockPlan) -> None:
        """Runs one block, unless masks of 0 leave it with no change to read and no gradient."""
        is_fed = bool(self.masks[self._edges(step)].any())
        is_read = bool(self.masks[:, self.plan.senders[step.writes]].any())
        has_gradients = self.with_gradients and is_read
        if not is_fed and not has_gradients:
            self.changes[step.writes] = 0
            return
        with torch.set_grad_enabled(has_gradients):
            inputs = self._inputs(step, self.masks, self.changes)
            outputs = self.batch.change(step, inputs)
        self.changes[step.writes] = outputs.detach()
        if has_gradients:
            self._tape.append((step, inputs, outputs))

    def _edges(self, step: BlockPlan) -> tuple[Tensor, Tensor]:
        """An index of the step's part of a matrix of receivers by senders."""
        receivers = step.block.receivers.start + step.receivers
        return receivers[:, None], self.plan.senders[step.reads]

    def _inputs(self, step: BlockPlan, masks: Masks, changes: Streams) -> Streams:
        start = self.batch.contrast_input(step.block)
        received = masks[self._edges(step)] @ changes[step.reads].flatten(1)
        return received.view(-1, *start.shape).add_(start).requires_grad_(torch.is_grad_enabled())

    @torch.no_grad()
    def leads_without(self, left_out: Graph) -> Scores:
        """The leads of the graph less some edges. Only the blocks that those lead to run again."""
        masks = self.masks * ~left_out
        changes = self.changes.clone()
        has_moved = torch.zeros(len(changes), dtype=torch.bool)
        *blocks, logits = self.plan.steps
        for step in blocks:
            edges = self._edges(step)
            reads_moved = self.plan.graph[edges] & has_moved[step.reads]
            if left_out[edges].any() or reads_moved.any():
                changes[step.writes] = self.batch.change(step, self._inputs(step, masks, changes))
                has_moved[step.writes] = True
        return self.batch.lead(self._inputs(logits, masks, changes)[0])

    def gradients(
        self, weights: Float[Tensor, " row"], carried: Streams | None = None
    ) -> Gradients:
        """The gradients of the rows' leads, summed with these weights.

        A mask's is for an edge that carries its sender's change in this run, or else `carried`.
        """
        changes = (self.changes if carried is None else carried).flatten(1)
        in_masks = torch.zeros_like(self.masks)
        in_changes = torch.zeros_like(changes)
        while self._tape:
            step, inputs, outputs = self._tape.pop()
            is_logits = step is self.plan.steps[-1]
            in_outputs = weights if is_logits else in_changes[step.writes].view_as(outputs)
            (in_inputs,) = torch.autograd.grad(outputs, inputs, grad_outputs=in_outputs)
            edges = self._edges(step)
            in_masks[edges] = times(in_inputs.flatten(1), changes[step.reads].T)
            in_changes[step.reads].addmm_(self.masks[edges].T, in_inputs.flatten(1))
        return Gradients(in_masks, in_changes.view_as(self.changes))


class Faithfulness(NamedTuple):
    kept: float
    miss: float


def _leads(batch: GraphBatch, plan: Plan) -> Scores:
    return GraphRun(batch, plan, plan.graph.float()).leads


def scores(
    wiring: Wiring, graphs: Sequence[Graph], batches: Iterable[GraphBatch]
) -> list[Faithfulness]:
    """All in one pass over the batches, which need not be kept."""
    plans = [Plan(wiring, graph) for graph in graphs]
    gap = torch.zeros(())
    gains = torch.zeros(len(plans))
    distances = torch.zeros(len(plans))
    for batch in batches:
        gap += (batch.text_leads - batch.contrast_leads).sum()
        leads = torch.stack(one_to_a_core(partial(_leads, batch), plans))
        gains += (leads - batch.contrast_leads).sum(1)
        distances += (leads - batch.text_leads).abs().sum(1)
    return list(map(Faithfulness, (gains / gap).tolist(), (distances / gap.abs()).tolist()))


def enough_edges(
    wiring: Wiring, ranking: Ranking, batches: Iterable[GraphBatch], miss: float, most: int
) -> int:
    """The shortest start of the ranking that misses by no more than this, or else the nearest."""
    most = min(most, len(ranking))
    misses = {}
    sizes = [*(size for size in TRIED_SIZES if size < most), most]
    for start in range(0, len(sizes), SIZES_TOGETHER):
        together = sizes[start : start + SIZES_TOGETHER]
        found = scores(wiring, [wiring.graph(ranking[:size]) for size in together], batches)
        for size, score in zip(together, found, strict=True):
            if score.miss <= miss:
                return size
            misses[size] = score.miss
    return min(misses, key=misses.__getitem__)


def falls_without(
    wiring: Wiring, graph: Graph, parts: Sequence[Graph], batches: Iterable[GraphBatch]
) -> list[float]:
    """How far `kept` falls when the graph is run without each of these sets of edges in turn."""
    plan = Plan(wiring, graph)
    gap = torch.zeros(())
    falls = torch.zeros(len(parts))
    for batch in batches:
        gap += (batch.text_leads - batch.contrast_leads).sum()
        run = GraphRun(batch, plan, plan.graph.float())
        for place, leads in enumerate(one_to_a_core(run.leads_without, parts)):
            falls[place] += (run.leads - leads).sum()
    shares: list[float] = (falls / gap).tolist()
    return shares


def edge_effects(wiring: Wiring, graph: Graph, batches: Iterable[GraphBatch]) -> dict[Edge, float]:
    places = graph.view(-1).nonzero()
    falls = falls_without(wiring, graph, [wiring.graph(place) for place in places], batches)
    return {wiring.edge(int(place)): fall for place, fall in zip(places, falls, strict=True)}


def node_effects(
    wiring: Wiring, graph: Graph, nodes: Sequence[Node], batches: Iterable[GraphBatch]
) -> dict[Node, float]:
    columns = torch.arange(len(wiring.senders))
    edges_from = [graph & (columns == wiring.senders.index(node)) for node in nodes]
    return dict(zip(nodes, falls_without(wiring, graph, edges_from, batches), strict=True))
