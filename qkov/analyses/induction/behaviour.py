"""Induction as the running model shows it, on random tokens that come twice."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.circuits.components import Head
from qkov.engine.baselines import Means
from qkov.engine.effects import Mean
from qkov.engine.metrics import Loss
from qkov.engine.run import ModelRun
from qkov.measures.resting import Mask, is_text, text_pairs
from qkov.models.run.model import Model, batches
from qkov.models.run.shapes import Pattern, Windows

FIRST_COPY = 0
SECOND_COPY = 1
RECORDED_TOKENS = 768  # a recording holds every layer's patterns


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
        self.means = Means()
        losses = Mean(map(self._read, batches(self.ids, RECORDED_TOKENS)))
        self.first_copy, self.second_copy = losses.value.tolist()

    def _read(self, ids: Windows) -> Float[Tensor, "copy sequence"]:
        """Adds to the scores and the means, and gives the losses."""
        recording = self.model.record(ids, "stream", "pattern", "output")
        text = is_text(recording)
        self.means.add(recording.values("output"), text)
        for layer, pattern in enumerate(recording.pattern):
            self._add_scores(layer, pattern, text)
        return torch.stack(
            [self._loss_on(copy, ids)(recording.final) for copy in (FIRST_COPY, SECOND_COPY)]
        )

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

    def _loss_on(self, copy: int, ids: Windows) -> Loss:
        """A copy's first token is left out: nothing says that the repeat is about to begin."""
        start = self.model.arch.first + copy * self.length
        return Loss(self.model, ids[:, : start + self.length], start + 1)

    def ablated_losses(self, groups: Sequence[Sequence[Head]]) -> list[float]:
        """The loss on the second copy, with each group's outputs set to their means in turn."""
        if not groups:
            return []
        losses = Mean()
        for ids in batches(self.ids, RECORDED_TOKENS):
            run = ModelRun(self.model, ids)
            trials = [[self.means.ablation(run, head) for head in group] for group in groups]
            losses.add(run.trials(trials, self._loss_on(SECOND_COPY, ids)))
        means: list[float] = losses.value.tolist()
        return means
