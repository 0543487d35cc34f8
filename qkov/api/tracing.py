"""The calls that a trace makes of the running model."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from qkov.analyses.prompts.explanation import as_stored
from qkov.analyses.prompts.trace import tracing
from qkov.analyses.prompts.trace.choice import Choice
from qkov.analyses.prompts.trace.drops import Drop, word_drops
from qkov.analyses.prompts.trace.layers import Patched, patching_grid
from qkov.analyses.prompts.trace.text import TracedText
from qkov.analyses.prompts.trace.words import Word
from qkov.api.changed_model import ChangedModel
from qkov.api.probing import with_responses
from qkov.engine.edits import locate

if TYPE_CHECKING:
    from qkov.api.trace import Asked

Tables = dict[str, pd.DataFrame]
Check = Callable[[], object]


def _traced_text(changed: ChangedModel, asked: "Asked", check: Check) -> TracedText:
    if asked.target:
        locate(changed.model, asked.target)  # which refuses a neuron that the model lacks
    run = changed.run if changed.changes else None
    return TracedText(changed.model, *asked, run, check)


def words(changed: ChangedModel, asked: "Asked", check: Check) -> tuple[dict[Word, Drop], Tables]:
    text = _traced_text(changed, asked, check)
    drops = word_drops(text)
    return drops, as_stored(tracing.words_only(text, drops))


def trace(
    changed: ChangedModel, asked: "Asked", drops: dict[Word, Drop], choice: Choice, check: Check
) -> tuple[Tables, Word | None, list[list[int]]]:
    """Its tables, its word, and the replacements that it was scored on."""
    tables, word, scored_on = tracing.trace(_traced_text(changed, asked, check), drops, choice)
    stored = as_stored(tables)
    stored["trace_neurons"] = with_responses(changed, stored["trace_neurons"])
    return stored, word, scored_on


def layers(
    changed: ChangedModel,
    asked: "Asked",
    word: Word,
    replacements: list[list[int]],
    positions: Sequence[int],
    patched: Patched,
    into_text: bool,
) -> pd.DataFrame:
    text = _traced_text(changed, asked, lambda: None)
    return patching_grid(text, word, replacements, positions, patched, into_text)
