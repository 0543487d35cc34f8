"""What `Circuits.trace` gives."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pandas as pd

from qkov.analyses.prompts.trace.choice import Choice
from qkov.analyses.prompts.trace.words import Word
from qkov.api.arguments import position_in
from qkov.api.change import How
from qkov.circuits.components import Neuron
from qkov.circuits.vocabulary import TextIds
from qkov.engine.address import Address
from qkov.measures.traces import Verdict
from qkov.report.explorer.values import JsObject, plain
from qkov.report.figures.graph import trace_graph
from qkov.report.figures.prompts import patching_by_layer
from qkov.report.gallery import live_figure
from qkov.report.trace.sentence import sentence
from qkov.report.trace.shown import as_html, as_text
from qkov.report.trace.tables import TraceTables
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from qkov.analyses.prompts.trace.drops import Drop
    from qkov.api.changed_model import Runner

PATCHED = ("stream", "attention", "mlp")
DIRECTIONS = ("denoise", "noise")
MOST_POSITIONS = 24  # from the word on. Past that, a grid has only those that the trace names


class Asked(NamedTuple):
    ids: TextIds
    answers: list[int]
    rivals: list[int]
    target: Neuron | None


@dataclass
class Tracer:
    """Traces any word of one prediction. The words' drops are measured once, for all of them.

    A `check` is called before each run of the model, and may raise to call the work off.
    """

    runner: "Runner"
    changes: Mapping[Address, How]
    asked: Asked
    _words: tuple[dict[Word, "Drop"], dict[str, pd.DataFrame]] | None = None

    def _measured(self, check: Callable[[], object]) -> tuple[dict[Word, "Drop"], Any]:
        from qkov.api.tracing import words

        self._words = self._words or self.runner.call(self.changes, words, self.asked, check)
        return self._words

    def words(self, check: Callable[[], object]) -> TraceTables:
        """The tables before any word is traced."""
        return TraceTables(**self._measured(check)[1])

    def trace(self, choice: Choice, check: Callable[[], object] = lambda: None) -> "Trace":
        from qkov.api.tracing import trace

        drops, _ = self._measured(check)
        tables, *word = self.runner.call(self.changes, trace, self.asked, drops, choice, check)
        return Trace(TraceTables(**tables), self, *word)  # type: ignore[arg-type]


class LayerGrid(pd.DataFrame):
    """Shares of the drop, with a row for each layer and a column for each position."""

    def figure(self) -> "Figure":
        return live_figure(patching_by_layer, self, self.attrs["tokens"], self.attrs["title"])


class Trace:
    """The words that a prediction rests on, and the heads that carry one of them to it.

    Its tables are those of data/prompts/. `kept` and `left` are NaN if no heads were searched for.
    """

    def __init__(
        self, tables: TraceTables, tracer: Tracer, word: Word | None, scored_on: list[list[int]]
    ) -> None:
        self._tables = tables
        self._tracer: Tracer | None = tracer
        self._word = word
        self._scored_on = scored_on
        summary = tables.summary
        self.words = tables.words
        self.steps = tables.steps
        self.mlps = tables.trace_mlps
        self.neurons = tables.trace_neurons
        self.tokens: list[str] = list(summary.tokens)
        self.answer: list[str] = list(summary.answer)
        self.word = word.text if word else None
        self.replacements: list[str] = list(summary.replacements)
        self.drop = float(summary.drop)
        self.kept = float(summary.kept)
        self.left = float(summary.left)
        self.verdict: str = summary.verdict
        self.sentence = sentence(tables)

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds the results, and not the model."""
        return vars(self) | {"_tracer": None}

    def __repr__(self) -> str:
        return as_text(self._tables)

    def _repr_html_(self) -> str:
        return as_html(self._tables)

    def _plain(self) -> JsObject:
        tables = {
            name: plain(getattr(self, name)) for name in ("words", "steps", "mlps", "neurons")
        }
        return {**plain(self._tables.trace)[0], "sentence": self.sentence, **tables}

    def to_json(self) -> str:
        return json.dumps(self._plain())

    def figure(self) -> "Figure":
        if self.verdict != Verdict.CARRIED:
            raise QkovError(f"There is no trace to draw. {self.sentence}")
        return live_figure(trace_graph, *self._tables)

    def _usual_positions(self, word: Word) -> list[int]:
        last = len(self.tokens) - 1
        if last - word.start < MOST_POSITIONS:
            return list(range(max(0, last + 1 - 2 * MOST_POSITIONS), last + 1))
        named = {*range(word.start, word.end), *self.steps["position"], *self.steps["source"], last}
        return sorted(map(int, named))

    def layers(
        self,
        site: Literal["stream", "attention", "mlp"] = "stream",
        direction: Literal["denoise", "noise"] = "denoise",
        positions: Iterable[int] | None = None,
    ) -> LayerGrid:
        """Activation patching: the share of the drop that returns with the text's value there.

        With "noise", it is the share that the text loses with the replacements' value there.
        """
        for key, given, known in (("site", site, PATCHED), ("direction", direction, DIRECTIONS)):
            if given not in known:
                raise QkovError(f"{key} is {given!r:.60}, but must be one of {', '.join(known)}.")
        if self._tracer is None:
            raise QkovError("A trace that was pickled has no model. Trace the text again.")
        if self._word is None or not abs(self.drop) > 0:
            raise QkovError("This trace has no word with a drop to share out. Choose one by word=.")
        from qkov.api.tracing import layers

        runner, changes, asked = self._tracer.runner, self._tracer.changes, self._tracer.asked
        if positions is None:
            positions = self._usual_positions(self._word)
        chosen = sorted({position_in(asked.ids, one, "positions") for one in positions})
        into_text = direction == "noise"
        arguments = (asked, self._word, self._scored_on, chosen, site, into_text)
        grid = LayerGrid(runner.call(changes, layers, *arguments))
        outcome = "is lost with the replacement's" if into_text else "returns with the text's"
        grid.attrs.update(tokens=self.tokens, title=f"The share that {outcome} {site}")
        return grid
