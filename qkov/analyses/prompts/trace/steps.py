"""Running a set of steps.

A *step* is a head at a position after the word. The text runs, and every other head's output after
the word is taken from a replacement's run. All MLPs run. So no steps give the replacement's
prediction, and all of them the text's.

A position with no step has the replacement's stream in every layer, so it need not run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.prompts.trace.text import PerRow, Replacement, TracedText
from qkov.analyses.prompts.trace.words import Word
from qkov.circuits.components import Head
from qkov.engine.edits import Edit, Spot
from qkov.engine.run import JOINING_SITES, ModelRun
from qkov.models.run.cache import KVCache
from qkov.models.run.hooks import Recording, Site
from qkov.models.run.shapes import PerHead, Positions

# How much of each head's output is its own: 1 for a step, and 0 where it is the replacement's.
StepMasks = Float[Tensor, "*row layer head pos"]


class Step(NamedTuple):
    head: Head
    position: int


@dataclass(frozen=True)
class StepRuns:
    """The text, to be run with any steps against each of some replacements of a word."""

    text: TracedText
    word: Word
    replaced: Recording  # the replacements' own runs, to the end of the text
    scores: PerRow  # their metric
    cache: KVCache  # the text's keys and values up to the word's end, and then theirs

    @classmethod
    def of(cls, text: TracedText, word: Word, replacements: Sequence[Replacement]) -> "StepRuns":
        texts = text.with_replacements(word, replacements)
        run = text.run_to_metric(texts, text.positions_from(word.start), "key", "value", "output")
        n_after = len(text.ids) - word.end

        def joined(own: PerHead, theirs: PerHead) -> PerHead:
            to_word_end = own[..., : word.end, :].expand(len(texts), -1, -1, -1)
            return torch.cat([to_word_end, theirs[..., -n_after:, :]], dim=-2)

        cache = KVCache(
            keys=list(map(joined, text.own.recording.key, run.recording.key)),
            values=list(map(joined, text.own.recording.value, run.recording.value)),
        )
        replaced = replace(run.recording, key=[], value=[], neurons={})
        return cls(text, word, replaced, text.scores(run), cache)

    def __len__(self) -> int:
        return len(self.scores)

    def parts(self, n_positions: int) -> Iterator[tuple[slice, "StepRuns"]]:
        """Its rows, in parts that can run so many positions in bounded memory."""
        size = self.text.rows_together(n_positions)
        for rows in (slice(start, start + size) for start in range(0, len(self), size)):
            cut = itemgetter(rows)
            cache = KVCache(list(map(cut, self.cache.keys)), list(map(cut, self.cache.values)))
            replaced = self.replaced.mapped(cut)
            yield rows, replace(self, replaced=replaced, scores=self.scores[rows], cache=cache)

    @property
    def drop(self) -> float:
        return self.text.score - float(self.scores.mean())

    @property
    def after_word(self) -> Positions:
        return self.text.positions_from(self.word.end)

    def masks(self, steps: Sequence[Step] = ()) -> StepMasks:
        masks = torch.zeros(self.text.n_layers, self.text.model.arch.n_heads, len(self.text.ids))
        for head, position in steps:
            masks[head][position] = 1
        return masks

    def run(self, positions: Positions, *sites: Site) -> ModelRun:
        """Of these positions, which must hold the steps'. `edits` then choose the steps."""
        texts = self.text.tokens.expand(len(self), -1)
        return self.text.run_to_metric(texts, positions, *sites, cache=self.cache)

    def edits(self, run: ModelRun, masks: StepMasks) -> list[Edit]:
        from_end = run.positions - len(self.text.ids)
        own_shares = masks[..., run.positions].masked_fill(run.positions < self.word.end, 1)

        def mixed(layer: int, own: PerHead) -> PerHead:
            theirs = self.replaced.output[layer][..., from_end, :]
            return theirs.lerp(own, own_shares[..., layer, :, :, None])

        layers = range(self.text.n_layers)
        return [Edit(Spot("output", layer), partial(mixed, layer)) for layer in layers]

    def positions_of(self, masks: StepMasks) -> Positions:
        """Those that have a step in any of the masks, and the last."""
        has_step = masks.flatten(end_dim=-2).any(0)
        has_step[-1] = True
        return self.after_word[has_step[self.word.end :]]

    def kept(self, sets: Float[Tensor, "set layer head pos"]) -> list[float]:
        """The share of the drop that each set of steps gives."""
        positions = self.positions_of(sets)
        scores = []
        for _, part in self.parts(len(positions)):
            run = part.run(positions, *JOINING_SITES)
            trials = [part.edits(run, masks) for masks in sets]
            scores.append(run.trials(trials, self.text.metric))
        given = torch.cat(scores, dim=1).mean(1) - self.scores.mean()
        shares: list[float] = (given / self.drop).tolist()
        return shares
