"""The usual grid of activation patching, between the text and its replacements."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import pandas as pd

from qkov.analyses.prompts.trace.drops import scores_with
from qkov.analyses.prompts.trace.text import Replacement, Texts, TracedText
from qkov.analyses.prompts.trace.words import Word
from qkov.engine.edits import Edit, Spot
from qkov.engine.effects import Experiment, measured
from qkov.engine.run import JOINING_SITES, ModelRun
from qkov.models.run.hooks import Site

Patched = Literal["stream", "attention", "mlp"]
SITES: dict[Patched, Site] = {"stream": "stream", "attention": "output", "mlp": "mlp"}


def _taken(other: ModelRun, site: Site, cell: tuple[int, int]) -> Edit:
    layer, position = cell
    edit = Edit(Spot(site, layer), lambda _: other.recording.values(site)[site, layer])
    return edit.only_where(other.positions == position)


def patching_grid(
    text: TracedText,
    word: Word,
    replacements: Sequence[Replacement],
    positions: Sequence[int],
    patched: Patched,
    into_text: bool,
) -> pd.DataFrame:
    """Layers by positions: the share of the drop that returns, or `into_text`, that is lost."""
    site = SITES[patched]
    tail = text.positions_from(word.start)
    layers = list(range(text.n_layers + (patched == "stream" and not text.target)))
    if patched == "mlp":
        layers = [mlp.layer for mlp in text.model.arch.mlps() if mlp.layer < text.n_layers]
    # Before the word the two runs are the same.
    cells = [(layer, position) for layer in layers for position in positions]
    differing = [(layer, position) for layer, position in cells if position >= word.start]

    def experiment(texts: Texts) -> Experiment[tuple[int, int]]:
        pair = (text.tokens.expand_as(texts), texts)
        patched_texts, other_texts = pair if into_text else reversed(pair)
        run = text.run_to_metric(patched_texts, tail, *JOINING_SITES)
        other = text.run_to_metric(other_texts, tail, *{"stream", site})
        return Experiment(run, partial(_taken, other, site), text.metric)

    drop = text.score - float(scores_with(text, word, replacements).mean())
    batches = text.with_replacements(word, replacements).split(text.rows_together(len(tail)))
    effects = measured(map(experiment, batches), differing, unit=-drop if into_text else drop)
    grid = pd.DataFrame(0.0, pd.Index(layers, name="layer"), pd.Index(positions, name="position"))
    for cell, effect in effects.items():
        grid.loc[cell] = effect.effect
    return grid
