"""Descriptions beside the real attention, on text that they were not fitted on."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from qkov.analyses.describe.passages import Passages
from qkov.analyses.describe.reading import LayerInputs
from qkov.analyses.describe.windows import Windows
from qkov.measures.described import Described
from qkov.measures.terms import RUNGS, TOP_RUNG
from qkov.measures.trust import attention_sums, correlation
from qkov.models.run.attention import causal_softmax
from qkov.models.run.model import batches
from qkov.models.run.shapes import Pattern
from qkov.runtime.progress import progress

SCORED_TOKENS = 256  # in a batch, so that its patterns stay in the processor's cache
COMMONEST_WORDS = 100  # a word among so many commonest tokens is one of "the commonest words"
COMMON_WORDS = 1000  # and one beyond so many is "less common"
# A head favours a kind of token that gets this share of its attention on other tokens,
FAVOUR_SHARE = 0.25
FAVOUR_TIMES = 1.8  # and this many times what an even spread would give.
TINY = 1e-12  # in place of a probability of 0, whose log is no number


def token_kinds(described: Described) -> dict[str, Bool[Tensor, " vocab"]]:
    """Which tokens are of each kind that a head may seek out."""
    labels = described.model.vocabulary.labels
    rarity = described.description.rarity
    commonest_first = described.description.destinations

    is_word = torch.tensor([label.strip().isalpha() for label in labels])
    is_capitalised = is_word & torch.tensor([label.strip()[:1].isupper() for label in labels])
    is_commonest = torch.isin(torch.arange(len(labels)), commonest_first[:COMMONEST_WORDS])
    is_less_common = rarity > rarity[commonest_first[:COMMON_WORDS][-1]]
    is_sign = [label.strip(" ") != "" and not any(map(str.isalnum, label)) for label in labels]
    return {
        "capitalised words": is_capitalised,
        "less common words": is_word & is_less_common & ~is_capitalised,
        "the commonest words": is_word & is_commonest,
        "numbers": torch.tensor([label.strip().isdigit() for label in labels]),
        "punctuation and line breaks": torch.tensor(is_sign),
    }


def _earlier_copies(text: Windows) -> Bool[Tensor, "window dest source"]:
    return (text[:, :, None] == text[:, None, :]).tril(-1)


class Scores:
    """Sums for every head over the held-out windows."""

    def __init__(self, described: Described, held_out: Windows) -> None:
        arch = described.model.arch
        self.first = arch.first
        self.text = held_out[:, arch.first :]
        kinds = token_kinds(described)
        self.kind_names = list(kinds)
        self.kinds = torch.stack(list(kinds.values()), dim=-1).float()  # [vocab, kind]
        self.passages = Passages(described.model.vocabulary)

        heads = (arch.n_layers, arch.n_heads)
        self.trust_sums = torch.zeros(len(RUNGS), *heads, 3, dtype=torch.float64)
        self.divergence = torch.zeros(heads)
        # Attention on earlier tokens: on all, on copies of the destination, and on each kind.
        self.on_others = torch.zeros(heads)
        self.on_copies = torch.zeros(heads)
        self.on_kinds = torch.zeros(*heads, len(kinds))

    def add(self, layer: int, ids: Windows, real: Pattern, by_rung: list[Pattern]) -> None:
        text = slice(self.first, None)
        real_on_text = real[..., text, text]
        for rung, pattern in enumerate(by_rung):
            without_bos = causal_softmax(pattern[..., text, text].clamp(min=1e-30).log())
            self.trust_sums[rung, layer] += attention_sums(real_on_text, without_bos).sum(0)

        log_ratio = real.clamp(min=TINY).log() - by_rung[TOP_RUNG].clamp(min=TINY).log()
        self.divergence[layer] += (real * log_ratio).sum((0, 2, 3))

        on_others = real_on_text.tril(-1)
        self.on_others[layer] += on_others.sum((0, 2, 3))
        self.on_copies[layer] += (on_others * _earlier_copies(ids[:, text])[:, None]).sum((0, 2, 3))
        self.on_kinds[layer] += (on_others.sum(2) @ self.kinds[ids[:, text]]).sum(0)
        self.passages.add(layer, ids, real, by_rung[TOP_RUNG])

    def _favoured_kinds(self) -> list[str | None]:
        shares: Float[Tensor, "head kind"] = (self.on_kinds / self.on_others[..., None]).flatten(
            0, 1
        )
        times_even = shares / self.kinds[self.text].mean((0, 1))
        most_times, kinds = torch.where(shares >= FAVOUR_SHARE, times_even, 0).max(-1)
        return [
            self.kind_names[kind] if times >= FAVOUR_TIMES else None
            for times, kind in zip(most_times.tolist(), kinds.tolist(), strict=True)
        ]

    def columns(self) -> dict[str, object]:
        position, token, previous_token = correlation(self.trust_sums).flatten(1)
        queries_with_copies = int(_earlier_copies(self.text).any(-1).sum())
        return {
            "trust_position": position,
            "trust_token": token,
            "trust": previous_token,
            "divergence": self.divergence.ravel() / self.text.numel(),
            "on_copies": self.on_copies.ravel() / max(1, queries_with_copies),
            "favours": self._favoured_kinds(),
        }


def score(described: Described, held_out: Windows, layer_inputs: LayerInputs) -> Scores:
    """The real patterns come from what each layer read, so the model does not run again."""
    attention = described.model.attention
    positions = torch.arange(held_out.shape[1])
    id_batches = batches(held_out, SCORED_TOKENS)
    scores = Scores(described, held_out)
    for layer in progress("describe: scoring", range(len(layer_inputs)), "layer"):
        input_batches = layer_inputs[layer].split(len(id_batches[0]))
        for ids, layer_input in zip(id_batches, input_batches, strict=True):
            queries = attention.vectors("query", layer, layer_input, positions)
            keys = attention.vectors("key", layer, layer_input, positions)
            real = attention.pattern(layer, queries, keys, positions)
            scores.add(layer, ids, real, described.patterns(layer, ids))
    return scores
