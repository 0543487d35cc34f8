"""Every edge of a model, as the entries of a matrix of receivers by senders."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from qkov.circuits.architecture import Architecture
from qkov.circuits.components import End, Head, Mlp, Node
from qkov.models.run.shapes import HEAD_INPUTS

Graph = Bool[Tensor, "receiver sender"]  # the edges that it has
Masks = Float[Tensor, "receiver sender"]  # how much of each edge, from 0 to 1
EdgeScores = Float[Tensor, "receiver sender"]
Ranking = Int[Tensor, " edge"]  # places in the flattened matrix, the best first


class Receiver(NamedTuple):
    component: Node | End
    input: str = ""  # Q, K or V, for a head


class Edge(NamedTuple):
    sender: Node | End
    receiver: Node | End
    input: str


class Block(NamedTuple):
    """What runs in one go: a layer's heads, its MLP, or the logits."""

    first: Node | End  # the first of its components
    receivers: slice
    senders: slice
    n_before: int  # of senders that it can read


class Wiring:
    """Senders and receivers are in the order in which they run."""

    def __init__(self, arch: Architecture) -> None:
        self.arch = arch
        self.senders: list[Node | End] = [End.EMBEDDING]
        self.receivers: list[Receiver] = []
        self.blocks: list[Block] = []
        for layer, layer_spec in enumerate(arch.layers):
            n_earlier = len(self.senders)
            heads = [Head(layer, head) for head in range(arch.n_heads)]
            inputs = [Receiver(head, kind) for kind in HEAD_INPUTS for head in heads]
            self._add(inputs, heads, n_earlier)
            if layer_spec.mlp != "none":
                n_before = n_earlier if layer_spec.parallel else len(self.senders)
                self._add([Receiver(Mlp(layer))], [Mlp(layer)], n_before)
        self._add([Receiver(End.LOGITS)], [], len(self.senders))

        self.full: Graph = torch.zeros(len(self.receivers), len(self.senders), dtype=torch.bool)
        for block in self.blocks:
            self.full[block.receivers, : block.n_before] = True

    def _add(self, receivers: list[Receiver], senders: Iterable[Node], n_before: int) -> None:
        first_receiver = len(self.receivers)
        first_sender = len(self.senders)
        self.receivers += receivers
        self.senders += senders
        block = Block(
            first=receivers[0].component,
            receivers=slice(first_receiver, len(self.receivers)),
            senders=slice(first_sender, len(self.senders)),
            n_before=n_before,
        )
        self.blocks.append(block)

    def edge(self, place: int) -> Edge:
        receiver, sender = divmod(place, len(self.senders))
        return Edge(self.senders[sender], *self.receivers[receiver])

    def graph(self, places: Ranking | list[int]) -> Graph:
        graph = torch.zeros_like(self.full)
        graph.view(-1)[places] = True
        return graph

    def edges_named(self, sender: Node | End, receiver: Node | End, inputs: str) -> Graph:
        """The edges from one part into another. `inputs` chooses among a head's Q, K and V."""
        from_sender = torch.tensor([one == sender for one in self.senders])
        into = torch.tensor([one == receiver and kind in inputs for one, kind in self.receivers])
        return self.full & into[:, None] & from_sender

    def among(self, nodes: Collection[Node | End]) -> Graph:
        """Every edge between these nodes, the embedding and the logits."""
        sends = torch.tensor([isinstance(one, End) or one in nodes for one in self.senders])
        receives = torch.tensor([isinstance(one, End) or one in nodes for one, _ in self.receivers])
        return self.full & receives[:, None] & sends

    def _shared(self, of_senders: Float[Tensor, " sender"]) -> Float[Tensor, " sender"]:
        """A norm that spans a layer's heads makes each of them depend on all the others."""
        is_joined = self.arch.norm_after or self.arch.qk_norm == "layer"
        return of_senders.max().expand_as(of_senders) if is_joined else of_senders

    def path_scores(self, scores: EdgeScores) -> EdgeScores:
        """For each edge, the best path through it from the embedding to the logits.

        A path is as good as its lowest score.
        """
        scores = scores.clone()

        def by_sender(block: Block) -> Float[Tensor, "input sender earlier"]:
            n_senders = block.senders.stop - block.senders.start
            return scores[block.receivers].view(-1, n_senders, len(self.senders))

        for block in self.blocks[:-1]:
            best_in = by_sender(block).amax((0, 2))
            scores[:, block.senders].clamp_(max=self._shared(best_in))
        for block in reversed(self.blocks[:-1]):
            best_out = scores[:, block.senders].amax(0)
            by_sender(block).clamp_(max=self._shared(best_out)[:, None])
        return scores

    def without_dead_ends(self, graph: Graph) -> Graph:
        """The edges on some path from the embedding to the logits. The others change nothing."""
        return self.path_scores(graph.float()) > 0

    def ranking(self, scores: EdgeScores) -> Ranking:
        """Edges by their path scores, so that none comes long before the path that it needs."""
        scores = scores.masked_fill(~self.full, -torch.inf)
        places = self.full.view(-1).nonzero().squeeze(1)
        for key in (scores, self.path_scores(scores)):
            places = places[key.view(-1)[places].argsort(descending=True, stable=True)]
        return places
