"""Induction as the running model shows it, on random tokens that come twice."""

from collections.abc import Iterable

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import cross_entropy

from qkov.core.heads import Head
from qkov.core.vocabulary import Vocabulary
from qkov.models.run.model import Runner, Trace, logits


class RepeatedTokens:
    """Runs the sequences once, and keeps each head's scores and its mean z."""

    def __init__(self, run: Runner, vocabulary: Vocabulary, length: int, count: int) -> None:
        arch, self.run, self.first = run.weights.arch, run, len(vocabulary.start)
        special = vocabulary.tokenizer.get_added_tokens_decoder()
        ordinary = torch.tensor([token for token in range(arch.vocab) if token not in special])
        self.length = length = min(length, (arch.context - self.first) // 2, len(ordinary))
        generator = torch.Generator().manual_seed(0)
        drawn = (torch.randperm(len(ordinary), generator=generator)[:length] for _ in range(count))
        self.sequences = [vocabulary.start + 2 * ordinary[places].tolist() for places in drawn]

        steps = {"previous_token": 1, "duplicate_token": length, "induction": length - 1}
        self.scores = {name: torch.zeros(arch.n_layers, arch.n_heads) for name in steps}
        self.mean_z = torch.zeros(arch.n_layers, arch.n_heads, arch.d_head)
        losses = []
        for ids in self.sequences:
            trace = run(ids)
            losses.append([self._loss(trace, ids, copy) for copy in (0, 1)])
            for layer, pattern in enumerate(trace.pattern):
                self.mean_z[layer] += trace.z[layer][:, self.first :].mean(1) / count
                for name, back in steps.items():
                    attention = pattern[:, self.first :, self.first :].diagonal(-back, -2, -1)
                    second_copy = attention if name == "previous_token" else attention[:, -length:]
                    self.scores[name][layer] += second_copy.mean(-1) / count
        self.losses: Float[Tensor, "count 2"] = torch.tensor(losses)

    def _loss(self, trace: Trace, ids: list[int], copy: int) -> float:
        """A copy's first token is left out: nothing says that the repeat is about to begin."""
        start = self.first + copy * self.length
        predicted = logits(self.run.weights, trace.residual[-1][start : start + self.length - 1])
        return float(cross_entropy(predicted, torch.tensor(ids[start + 1 : start + self.length])))

    def ablated_loss(self, heads: Iterable[Head]) -> float:
        """Loss on the second copy, with these heads' outputs replaced by their means."""
        means = {head: self.mean_z[head] for head in heads}
        losses = [self._loss(self.run(ids, means), ids, 1) for ids in self.sequences]
        return sum(losses) / len(losses)
