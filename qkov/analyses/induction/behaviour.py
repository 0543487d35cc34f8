"""Induction as the running model shows it, on random tokens that come twice."""

from collections.abc import Sequence
from functools import partial

import torch
from jaxtyping import Int
from torch import Tensor

from qkov.circuits.components import Component, Head
from qkov.measures.resting import Mask, is_text, mean_over, text_pairs, with_mean
from qkov.models.run.changes import Change, changing
from qkov.models.run.model import Model, batches
from qkov.models.run.shapes import Pattern, Stream

FIRST_COPY = 0
SECOND_COPY = 1
TRACED_TOKENS = 768  # a trace holds every layer's patterns


def _repeated(model: Model, most_length: int, count: int) -> Int[Tensor, "sequence pos"]:
    """Seeded. Within a copy no token comes twice, and none is a special one."""
    arch = model.arch
    special = model.vocabulary.tokenizer.get_added_tokens_decoder()
    ordinary = torch.tensor([token for token in range(arch.vocab) if token not in special])
    length = min(most_length, (arch.context - arch.first) // 2, len(ordinary))
    generator = torch.Generator().manual_seed(0)
    sequences = []
    for _ in range(count):
        shuffled = torch.randperm(len(ordinary), generator=generator, device="cpu")
        copy = ordinary[shuffled[:length]].tolist()
        sequences.append(model.vocabulary.start + copy + copy)
    return torch.tensor(sequences)


class RepeatedTokens:
    """Runs the sequences once, and keeps each head's scores and its mean output."""

    def __init__(self, model: Model, length: int, count: int) -> None:
        arch = model.arch
        self.model = model
        self.ids = _repeated(model, length, count)
        self.length = (self.ids.shape[1] - arch.first) // 2
        self.scores = {
            name: torch.zeros(arch.n_layers, arch.n_heads)
            for name in ("previous_token", "duplicate_token", "induction")
        }
        self.mean_output = torch.zeros(arch.n_layers, arch.n_heads, arch.d_head)
        finals = [self._read(ids) for ids in batches(self.ids, TRACED_TOKENS)]
        self.first_copy = self._loss(finals, FIRST_COPY)
        self.second_copy = self._loss(finals, SECOND_COPY)

    def _read(self, ids: Int[Tensor, "sequence pos"]) -> Stream:
        trace = self.model.trace(ids, "stream", "pattern", "output")
        text = is_text(trace)
        for layer, output in enumerate(trace.output):
            self._add_scores(layer, trace.pattern[layer], text)
            self.mean_output[layer] += mean_over(text, output).sum((0, 2)) / len(self.ids)
        return trace.final

    def _add_scores(self, layer: int, pattern: Pattern, text: Mask) -> None:
        """A head that rests on the first copy's first token has not found that token."""
        every_dest = slice(None)
        second_copy = slice(-self.length, None)
        by_score = {
            "previous_token": (1, every_dest),
            "duplicate_token": (self.length, second_copy),
            "induction": (self.length - 1, second_copy),
        }
        for name, (distance, dests) in by_score.items():
            attention = pattern.diagonal(-distance, dim1=-2, dim2=-1)[..., dests]
            counted = text_pairs(text).diagonal(-distance, dim1=-2, dim2=-1)[..., dests]
            means = (attention * counted).sum(-1) / counted.sum(-1).clamp(min=1)
            self.scores[name][layer] += means.sum(0) / len(self.ids)

    def _loss(self, finals: list[Stream], copy: int) -> float:
        """A copy's first token is left out: nothing says that the repeat is about to begin."""
        start = self.model.arch.first + copy * self.length
        end = start + self.length
        final = torch.cat(finals)[:, start : end - 1]
        return float(self.model.losses(final, self.ids[:, start + 1 : end]).mean())

    def ablated_losses(self, groups: Sequence[Sequence[Head]]) -> list[float]:
        """Loss on the second copy, with each group's outputs replaced by their means in turn.

        The layers below a group's first head run once for all of them.
        """
        model = self.model
        streams = [model.embed(ids) for ids in batches(self.ids, TRACED_TOKENS)]
        reached = 0  # the layer that the streams are about to enter
        losses = {}
        for index in sorted(range(len(groups)), key=lambda index: min(groups[index])):
            group = groups[index]
            while reached < min(group).layer:
                streams = [model.run_layer(reached, stream) for stream in streams]
                reached += 1
            changes: dict[Component, Change] = {
                head: partial(with_mean, model.arch.first, self.mean_output[head]) for head in group
            }
            finals = [model.run_from(reached, one, **changing(model, changes)) for one in streams]
            losses[index] = self._loss(finals, SECOND_COPY)
        return [losses[index] for index in range(len(groups))]
