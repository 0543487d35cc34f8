"""Induction as the running model shows it, on random tokens that come twice."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qkov.circuits.components import Head
from qkov.models.run.model import Model, batches


class RepeatedTokens:
    """Runs the sequences once, and keeps each head's scores and its mean output."""

    def __init__(self, model: Model, length: int, count: int) -> None:
        arch, vocabulary, self.model = model.arch, model.vocabulary, model
        special = vocabulary.tokenizer.get_added_tokens_decoder()
        ordinary = torch.tensor([token for token in range(arch.vocab) if token not in special])
        self.length = length = min(length, (arch.context - arch.first) // 2, len(ordinary))
        generator = torch.Generator().manual_seed(0)
        orders = (
            torch.randperm(len(ordinary), generator=generator, device="cpu") for _ in range(count)
        )
        drawn = (order[:length] for order in orders)
        self.batches = batches([vocabulary.start + 2 * ordinary[x].tolist() for x in drawn])

        steps = {"previous_token": 1, "duplicate_token": length, "induction": length - 1}
        self.scores = {name: torch.zeros(arch.n_layers, arch.n_heads) for name in steps}
        self.mean_output = torch.zeros(arch.n_layers, arch.n_heads, arch.d_head)

        def score(layer: int, pattern: Tensor) -> None:
            for name, back in steps.items():
                attention = pattern[..., arch.first :, arch.first :].diagonal(-back, -2, -1)
                counted = attention if name == "previous_token" else attention[..., -length:]
                self.scores[name][layer] += counted.mean(-1).sum(0) / count

        def average(layer: int, output: Tensor) -> None:
            self.mean_output[layer] += output[:, :, arch.first :].mean(2).sum(0) / count

        finals = [model(ids, pattern=score, output=average) for ids in self.batches]
        self.first_copy, self.second_copy = (self._loss(finals, copy) for copy in (0, 1))

    def _loss(self, finals: list[Tensor], copy: int) -> float:
        """A copy's first token is left out: nothing says that the repeat is about to begin."""
        start = self.model.arch.first + copy * self.length
        end, ids = start + self.length, torch.cat(list(self.batches))
        final = torch.cat(finals)[:, start : end - 1]
        return float(self.model.losses(final, ids[:, start + 1 : end]).mean())

    def ablated_losses(self, groups: Sequence[Sequence[Head]]) -> list[float]:
        """Loss on the second copy, with each group's outputs replaced by their means in turn.

        The layers below a group's first head run once for all of them.
        """
        model, losses = self.model, {}
        streams, reached = [model.embed(ids) for ids in self.batches], 0
        for n, group in sorted(enumerate(groups), key=lambda pair: min(pair[1])):

            def ablate(layer: int, output: Tensor, group: Sequence[Head] = group) -> None:
                for head in group:
                    if head.layer == layer:
                        output[:, head.head] = self.mean_output[head]

            for layer in range(reached, reached := min(group).layer):
                streams = [model.step(layer, x) for x in streams]
            losses[n] = self._loss([model.resume(reached, x, output=ablate) for x in streams], 1)
        return [losses[n] for n in range(len(groups))]
