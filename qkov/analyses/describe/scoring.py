"""Descriptions beside the running model, on text that they were not fitted on."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.analyses.describe.tables import PASSAGES, SUBSTITUTION
from qkov.circuits.factors import Factors
from qkov.measures.described import described_patterns
from qkov.measures.description import RUNGS, Description
from qkov.measures.trust import attention_sums, correlation
from qkov.models.run.attention import causal_softmax
from qkov.models.run.model import Model, batches
from qkov.runtime.progress import progress
from qkov.store.table import Rows

PASSAGES_EACH, SHORTEST_PASSAGE, COMMON_WORDS = 3, 8, 100
FAVOUR_SHARE, FAVOUR_TIMES = 0.25, 1.8  # of its attention on others, and of an even spread's
SCORED_TOKENS = 768


def token_kinds(model: Model, description: Description) -> dict[str, Tensor]:
    """Which tokens are of each kind that a head may seek out."""
    labels, common = model.vocabulary.labels, set(description.destinations[:COMMON_WORDS].tolist())
    rare = description.rarity > description.rarity[description.destinations[:1000][-1]]
    words = torch.tensor([label.strip().isalpha() for label in labels])
    capital = words & torch.tensor([label.strip()[:1].isupper() for label in labels])
    return {
        "capitalised words": capital,
        "less common words": words & rare & ~capital,
        "the commonest words": words & torch.tensor([n in common for n in range(len(labels))]),
        "numbers": torch.tensor([label.strip().isdigit() for label in labels]),
        "punctuation and line breaks": torch.tensor(
            [not any(map(str.isalnum, label)) and label.strip(" ") != "" for label in labels]
        ),
    }


class Scorer:
    """Sums for every head, gathered by a hook on the real patterns."""

    def __init__(self, model: Model, factors: Factors, description: Description) -> None:
        self.model, self.factors, self.description = model, factors, description
        shape = (model.arch.n_layers, model.arch.n_heads)
        self.kinds = token_kinds(model, description)
        self.trust_sums = torch.zeros(len(RUNGS), *shape, 3, dtype=torch.float64)
        self.divergence, self.on_copies, self.on_others = torch.zeros(3, *shape)
        self.on_kinds = torch.zeros(*shape, len(self.kinds))
        self.queries, self.with_copies, self.kind_shares = 0, 0, torch.zeros(len(self.kinds))
        self.passages: dict[tuple[int, int], list[tuple[float, Tensor, Tensor, Tensor]]] = {}

    def described(self, layer: int, ids: Tensor) -> Float[Tensor, "rung batch head pos pos"]:
        return described_patterns(self.model, self.factors, self.description, layer, ids)

    def add(self, layer: int, ids: Tensor, real: Tensor, described: Tensor) -> None:
        first = self.model.arch.first
        text, on_text = ids[:, first:], real[..., first:, first:]
        for rung, pattern in enumerate(described):
            without_bos = causal_softmax(pattern[..., first:, first:].clamp(min=1e-30).log())
            self.trust_sums[rung, layer] += attention_sums(on_text, without_bos).sum(0)
        log_ratio = real.clamp(min=1e-12).log() - described[-1].clamp(min=1e-12).log()
        self.divergence[layer] += (real * log_ratio).sum((0, 2, 3))
        others, copies = on_text.tril(-1), (text[:, :, None] == text[:, None, :]).tril(-1)
        kinds = torch.stack([kind[text] for kind in self.kinds.values()], dim=-1).float()
        self.on_copies[layer] += (others * copies[:, None]).sum((0, 2, 3))
        self.on_kinds[layer] += (others.sum(2) @ kinds).sum(0)
        self.on_others[layer] += others.sum((0, 2, 3))
        if not layer:
            self.queries += text.numel()
            self.with_copies += int(copies.any(-1).sum())
            self.kind_shares += kinds.sum((0, 1))
        self._keep_passages(layer, ids, real, described[-1])

    def _keep_passages(self, layer: int, ids: Tensor, real: Tensor, described: Tensor) -> None:
        """From each sequence, the destination that gives one other word or sign most attention."""
        labels = self.model.vocabulary.labels
        shown = torch.tensor([[bool(labels[t].strip()) for t in row] for row in ids.tolist()])
        shown[:, 0] = False
        peaks = (real.tril(-1) * shown[:, None, None]).amax(-1) * shown[:, None]
        peaks[..., :SHORTEST_PASSAGE] = 0
        strengths, ends = peaks.max(-1)
        for head in range(real.shape[1]):
            kept = self.passages.setdefault((layer, head), [])
            for n, end in enumerate(ends[:, head].tolist()):
                rows = (x[n, head, end, : end + 1].clone() for x in (real, described))
                kept.append((float(strengths[n, head]), ids[n, : end + 1], *rows))  # type: ignore[arg-type]
            kept[:] = sorted(kept, key=lambda passage: -passage[0])[:PASSAGES_EACH]

    def columns(self) -> dict[str, Any]:
        shares = (self.on_kinds / self.on_others[..., None]).flatten(0, 1)
        times = shares / (self.kind_shares / self.queries)
        best, kind = torch.where(shares >= FAVOUR_SHARE, times, 0).max(-1)
        trusts = correlation(self.trust_sums).flatten(1)
        return dict(zip(("trust_position", "trust_token", "trust"), trusts, strict=True)) | {
            "divergence": self.divergence.ravel() / self.queries,
            "on_copies": self.on_copies.ravel() / max(1, self.with_copies),
            "favours": [
                list(self.kinds)[n] if x >= FAVOUR_TIMES else None
                for x, n in zip(best, kind.tolist(), strict=True)
            ],
        }

    def passage_rows(self) -> Rows:
        labels = self.model.vocabulary.labels
        rows = [
            (*head, rank, position, token, labels[token], real, described)
            for head, kept in self.passages.items()
            for rank, (_, *parts) in enumerate(kept, start=1)
            for position, (token, real, described) in enumerate(
                zip(*(part.tolist() for part in parts), strict=True)
            )
        ]
        return PASSAGES.rows(pd.DataFrame(rows, columns=list(PASSAGES.columns)))


def _loss_sum(model: Model, ids: Tensor, final: Tensor) -> float:
    return float(model.losses(final[:, :-1], ids[:, 1:]).sum())


def score(scorer: Scorer, held_out: Int[Tensor, "n pos"]) -> float:
    """Fills the scorer, and gives the model's own loss."""
    total = 0.0
    for ids in progress("describe: scoring", batches(held_out, SCORED_TOKENS), "batch"):

        def compare(layer: int, real: Tensor, ids: Tensor = ids) -> None:
            scorer.add(layer, ids, real, scorer.described(layer, ids))

        total += _loss_sum(scorer.model, ids, scorer.model(ids, pattern=compare))
    return total / held_out[:, 1:].numel()


def substitute(scorer: Scorer, held_out: Tensor, model_loss: float) -> Iterator[Rows]:
    """The best described heads go first. The trials share each layer's patterns."""
    model, heads, whole = scorer.model, scorer.divergence.numel(), len(RUNGS) - 1
    place = scorer.divergence.ravel().argsort(stable=True).argsort().view_as(scorer.divergence)
    quarters = sorted({max(1, round(heads * n / 4)) for n in (1, 2, 3, 4)})
    trials = [(rung, heads) for rung in range(whole)] + [(whole, count) for count in quarters]
    totals = [0.0] * len(trials)
    for ids in progress("describe: substituting", batches(held_out, SCORED_TOKENS), "batch"):
        streams = [model.embed(ids)] * len(trials)
        for layer in range(model.arch.n_layers):
            described = scorer.described(layer, ids)
            for n, (rung, count) in enumerate(trials):
                chosen, ours = (place[layer] < count)[:, None, None], described[rung]
                swap = lambda _, real: torch.where(chosen, ours, real)  # noqa: B023, E731
                streams[n] = model.step(layer, streams[n], pattern=swap)
        totals = [
            x + _loss_sum(model, ids, final) for x, final in zip(totals, streams, strict=True)
        ]
    for (rung, count), total in zip(trials, totals, strict=True):
        row = {"terms": list(RUNGS)[rung], "heads": count, "model_loss": model_loss}
        yield SUBSTITUTION.rows([row | {"loss": total / held_out[:, 1:].numel()}])
