"""Descriptions beside the real attention, on text that they were not fitted on.

Each head gets its scores, the passages where it attends most to one token, and typical ones.
"""

from collections import defaultdict
from typing import NamedTuple

import torch
from jaxtyping import Bool
from torch import Tensor

from qkov.analyses.describe.schema import PASSAGES, TYPICAL_PASSAGES
from qkov.analyses.describe.text import LayerInputs
from qkov.circuits.components import Head
from qkov.circuits.vocabulary import Vocabulary
from qkov.measures.distances import sum_by_distance
from qkov.measures.resting import Mask, is_long, is_resting, text_in_view, text_pairs
from qkov.measures.surrogate import Surrogate
from qkov.measures.terms import RUNGS, TOP_RUNG
from qkov.measures.trust import attention_sums, correlation
from qkov.models.run.shapes import Pattern, Windows
from qkov.runtime.progress import progress
from qkov.store.table import Rows, Table

PASSAGES_EACH = 3
TYPICAL_EACH = 2
TYPICAL_AMONG = 32  # windows, so that memory does not grow with the text
SHORTEST_PASSAGE = 8
ACTIVE = 0.5  # of its attention on the text, from which a destination does not rest

SCORED_TOKENS = 256  # in a batch, so that its patterns stay in the processor's cache
COMMONEST_WORDS = 100  # a word among so many commonest tokens is one of "the commonest words"
COMMON_WORDS = 1000  # and one beyond so many is "less common"
# A head favours a kind of token that gets this share of its attention on other tokens,
FAVOUR_SHARE = 0.25
FAVOUR_TIMES = 1.8  # and this many times what an even spread would give.
NEAR = 3  # the last so many tokens, with the current one
TINY = 1e-12  # in place of a probability of 0, whose log is no number


class Passage(NamedTuple):
    """A window up to a destination, and that destination's attention over it."""

    peak: float
    ids: list[int]
    is_text: list[bool]
    real: list[float]
    described: list[float]


def _middle(passages: list[Passage]) -> list[Passage]:
    start = max(0, len(passages) - TYPICAL_EACH) // 2
    return sorted(passages, key=lambda one: one.peak)[start : start + TYPICAL_EACH]


class Passages:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.can_be_seen = torch.tensor([bool(label.strip()) for label in vocabulary.labels])
        self.best: dict[Head, list[Passage]] = defaultdict(list)
        self.medians: dict[Head, list[Passage]] = defaultdict(list)

    def add(self, layer: int, ids: Windows, text: Mask, real: Pattern, described: Pattern) -> None:
        """Destinations are ranked by the most attention that they give one other word or sign."""
        counts = self.can_be_seen[ids] & text
        on_earlier = real.tril(-1) * counts[:, None, None, :]
        counts[:, :SHORTEST_PASSAGE] = False
        peaks = on_earlier.amax(-1) * counts[:, None, :]
        highest = peaks.argmax(-1).tolist()
        is_active = counts[:, None, :] & ((real * text[:, None, None, :]).sum(-1) >= ACTIVE)
        n_active = is_active.sum(-1).tolist()
        in_order = peaks.masked_fill(~is_active, torch.inf).argsort(dim=-1, stable=True)

        def passage(window: int, head: int, dest: int) -> Passage:
            upto_dest = slice(dest + 1)
            return Passage(
                peak=float(peaks[window, head, dest]),
                ids=ids[window, upto_dest].tolist(),
                is_text=text[window, upto_dest].tolist(),
                real=real[window, head, dest, upto_dest].tolist(),
                described=described[window, head, dest, upto_dest].tolist(),
            )

        for head in range(real.shape[1]):
            best = self.best[Head(layer, head)]
            medians = self.medians[Head(layer, head)]
            for window in range(len(ids)):
                n_counted = n_active[window][head]
                best.append(passage(window, head, highest[window][head]))
                if n_counted and len(medians) < TYPICAL_AMONG:
                    median = int(in_order[window, head, n_counted // 2])
                    medians.append(passage(window, head, median))
            best.sort(key=lambda one: -one.peak)
            del best[PASSAGES_EACH:]

    def rows(self) -> list[Rows]:
        typical = {head: _middle(medians) for head, medians in self.medians.items()}
        return [self._rows(PASSAGES, self.best), self._rows(TYPICAL_PASSAGES, typical)]

    def _rows(self, table: Table, by_head: dict[Head, list[Passage]]) -> Rows:
        rows = [
            {
                **head._asdict(),
                "rank": rank,
                "position": position,
                **self.vocabulary.columns(token=token),
                "resting": not passage.is_text[position],
                "attention": passage.real[position],
                "described": passage.described[position],
            }
            for head, passages in by_head.items()
            for rank, passage in enumerate(passages, start=1)
            for position, token in enumerate(passage.ids)
        ]
        return table.rows(rows)


def token_kinds(surrogate: Surrogate) -> dict[str, Bool[Tensor, " vocab"]]:
    """Which tokens are of each kind that a head may seek out."""
    labels = surrogate.model.vocabulary.labels
    rarity = surrogate.description.rarity
    commonest_first = surrogate.description.destinations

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


def _earlier_copies(ids: Windows, text: Mask) -> Bool[Tensor, "window 1 dest source"]:
    return (ids[:, None, :, None] == ids[:, None, None, :]).tril(-1) & text_pairs(text)


class Scores:
    """Sums for every head over the held-out windows."""

    def __init__(self, surrogate: Surrogate, held_out: Windows, text: Mask) -> None:
        arch = surrogate.model.arch
        self.layers = arch.layers
        self.tokens = held_out[text]
        self.queries_with_copies = int(_earlier_copies(held_out, text).any(-1).sum())
        kinds = token_kinds(surrogate)
        self.kind_names = list(kinds)
        self.kinds = torch.stack(list(kinds.values()), dim=-1).float()  # [vocab, kind]
        self.passages = Passages(surrogate.model.vocabulary)

        heads = (arch.n_layers, arch.n_heads)
        self.trust_sums = torch.zeros(len(RUNGS), *heads, 3, dtype=torch.float64)
        self.divergence = torch.zeros(heads)
        # Attention on earlier tokens: on all, on copies of the destination, and on each kind.
        self.on_others = torch.zeros(heads)
        self.on_copies = torch.zeros(heads)
        self.on_kinds = torch.zeros(*heads, len(kinds))
        self.by_distance = torch.zeros(*heads, held_out.shape[1])  # attention on the text

    def add(
        self, layer: int, ids: Windows, text: Mask, real: Pattern, by_rung: list[Pattern]
    ) -> None:
        counted = text_in_view(text, self.layers[layer].window)
        for rung, pattern in enumerate(by_rung):
            scores = pattern.clamp(min=1e-30).log()
            self.trust_sums[rung, layer] += attention_sums(real, scores, counted).sum(0)

        log_ratio = real.clamp(min=TINY).log() - by_rung[TOP_RUNG].clamp(min=TINY).log()
        divergences = (real * log_ratio).sum(-1)
        self.divergence[layer] += (divergences * text[:, None]).sum((0, 2))

        on_text = real * counted
        self.by_distance[layer] += sum_by_distance(on_text.sum(0))
        on_others = on_text.tril(-1)
        self.on_others[layer] += on_others.sum((0, 2, 3))
        self.on_copies[layer] += (on_others * _earlier_copies(ids, text)).sum((0, 2, 3))
        self.on_kinds[layer] += (on_others.sum(2) @ self.kinds[ids]).sum(0)
        self.passages.add(layer, ids, text, real, by_rung[TOP_RUNG])

    def _favoured_kinds(self) -> list[str | None]:
        shares = self.on_kinds.flatten(0, 1) / self.on_others.view(-1, 1)  # [head, kind]
        times_even = shares / self.kinds[self.tokens].mean(0)
        most_times, kinds = torch.where(shares >= FAVOUR_SHARE, times_even, 0).max(-1)
        return [
            self.kind_names[kind] if times >= FAVOUR_TIMES else None
            for times, kind in zip(most_times.tolist(), kinds.tolist(), strict=True)
        ]

    def columns(self) -> dict[str, object]:
        position, token, previous_token = correlation(self.trust_sums).flatten(1)
        on_text = self.by_distance.sum(-1).ravel()
        near = self.by_distance.flatten(0, 1).T[:NEAR] / on_text
        return {
            "on_resting": (1 - on_text / len(self.tokens)).clamp(min=0),
            "on_current": near[0],
            "on_previous": near[1],
            "on_last_three": near.sum(0),
            "trust_position": position,
            "trust_token": token,
            "trust": previous_token,
            "divergence": self.divergence.ravel() / len(self.tokens),
            "on_copies": self.on_copies.ravel() / max(1, self.queries_with_copies),
            "favours": self._favoured_kinds(),
        }


def score(surrogate: Surrogate, held_out: Windows, layer_inputs: LayerInputs) -> Scores:
    scores = Scores(surrogate, held_out, ~is_resting(layer_inputs.lengths))
    for layer in progress("describe: scoring", range(surrogate.model.arch.n_layers), "layer"):
        for ids, inputs in layer_inputs.beside(held_out, SCORED_TOKENS):
            real = inputs.pattern(surrogate.model, layer)
            text = ~is_resting(inputs.lengths)
            by_rung = surrogate.patterns(layer, ids, is_long(inputs.lengths)[layer])
            scores.add(layer, ids, text, real, by_rung)
    return scores
