"""The text that is traced, and the runs of others that differ from it in a word."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.analyses.prompts.trace.words import Word, words_of
from qkov.circuits.components import Neuron
from qkov.circuits.vocabulary import TextIds
from qkov.engine.edits import locate
from qkov.engine.metrics import Activation, LogitDifference, LogOdds, Metric
from qkov.engine.run import TRIAL_TOKENS, ModelRun
from qkov.models.run.cache import KVCache
from qkov.models.run.hooks import Site
from qkov.models.run.model import Model
from qkov.models.run.shapes import Positions

Texts = Int[Tensor, "row pos"]  # whole ones, each as long as the traced text
PerRow = Float[Tensor, " row"]
Replacement = list[int]  # the tokens that take a word's place


def answer_metric(model: Model, answers: Sequence[int], rivals: Sequence[int]) -> Metric:
    """The answers' lead over their rivals, or with none, their log-odds."""
    if rivals:
        return LogitDifference(model, [list(answers)], [list(rivals)])
    return LogOdds(model, *answers)


@dataclass
class TracedText:
    """What is traced is the `target`'s activation on the last token, or else the answers' odds."""

    model: Model
    ids: TextIds
    answers: Sequence[int] = ()  # with none, the likeliest token that is no rival
    rivals: Sequence[int] = ()
    target: Neuron | None = None
    changed: Callable[[Texts], ModelRun] | None = None  # a run of whole texts, with users' edits
    before_each_run: Callable[[], object] = lambda: None  # which may raise, to call the work off

    def __post_init__(self) -> None:
        self.tokens = torch.tensor([self.ids])
        self.words = words_of(self.model.vocabulary, self.ids)
        # The layers that can matter to what is traced.
        self.n_layers = self.target.layer + 1 if self.target else self.model.arch.n_layers
        if not (self.answers or self.target):
            logits = self.model.logits(self.own.recording.final[0, -1])
            logits[list(self.rivals)] = -torch.inf
            self.answers = [int(logits.argmax())]

    @cached_property
    def metric(self) -> Metric:
        if self.target:
            return Activation(locate(self.model, self.target).at([-1]))
        return answer_metric(self.model, self.answers, self.rivals)

    def whole_run(self, texts: Texts, *sites: Site) -> ModelRun:
        self.before_each_run()
        run = self.changed(texts) if self.changed else ModelRun(self.model, texts)
        return replace(run, sites=(*sites, "neurons") if self.target else sites)

    @cached_property
    def own(self) -> ModelRun:
        return self.whole_run(self.tokens, "key", "value")

    def scores(self, run: ModelRun) -> PerRow:
        """The metric, in a run that has the last position."""
        return self.metric(self.metric.input_in(run.recording)).float()

    @cached_property
    def score(self) -> float:
        return float(self.scores(self.own))

    def with_replacements(self, word: Word, replacements: Sequence[Replacement]) -> Texts:
        return torch.tensor(
            [[*self.ids[: word.start], *tokens, *self.ids[word.end :]] for tokens in replacements]
        )

    def positions_from(self, start: int) -> Positions:
        return torch.arange(start, len(self.ids))

    def n_run(self, n_positions: int) -> int:
        """How many positions are run where so many are asked for."""
        return len(self.ids) if self.changed else n_positions

    def rows_together(self, n_positions: int) -> int:
        """How many texts may run at once, for so many positions, in bounded memory."""
        return max(1, TRIAL_TOKENS // 2 // self.n_run(n_positions))

    def run(
        self, texts: Texts, positions: Positions, *sites: Site, cache: KVCache | None = None
    ) -> ModelRun:
        """Of these positions. The others have the `cache`'s keys and values, or else the text's.

        A changed model runs every position, since a user's edit may be given them all at once.
        """
        run = self.whole_run(texts, *sites)
        if self.changed:
            return run
        cache = cache or KVCache(self.own.recording.key, self.own.recording.value)
        return replace(run, ids=texts[:, positions], cached_positions=positions, cache=cache)

    def run_to_metric(
        self, texts: Texts, positions: Positions, *sites: Site, cache: KVCache | None = None
    ) -> ModelRun:
        """As `run`, without the layers after a target's."""
        return replace(self.run(texts, positions, *sites, cache=cache), until=self.n_layers)
