"""One trace, from the words' drops to its tables."""

import math
from collections.abc import Mapping, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import pandas as pd
import torch

from qkov.analyses.prompts.schema import STEPS, TRACE, TRACE_MLPS, TRACE_NEURONS, WORDS
from qkov.analyses.prompts.trace.choice import Choice, given_replacements
from qkov.analyses.prompts.trace.drops import Drop, measured_drops, scores_with
from qkov.analyses.prompts.trace.mlps import mlp_rows
from qkov.analyses.prompts.trace.roles import step_roles
from qkov.analyses.prompts.trace.search import rank_steps
from qkov.analyses.prompts.trace.steps import StepRuns
from qkov.analyses.prompts.trace.text import Replacement, TracedText
from qkov.analyses.prompts.trace.words import Word, spelling
from qkov.measures.corpus import evenly_spread
from qkov.measures.traces import ENOUGH, LEAST_DROP, LEAST_KEPT, Verdict
from qkov.store.table import Table

# The traced word gets so many fluent replacements, or fewer if they would run more tokens.
REPLACEMENTS = 16
FEWEST_REPLACEMENTS = 8
RUN_TOKENS = 2000
HELD_OUT = 3 / 8
LEAST_TO_HOLD_OUT = 4
MOST_MEASURED_AGAIN = 4
# Of an activation, whose scale is its neuron's own: the least drop, and the least share of itself.
LEAST_FALL = 0.1
LEAST_SHARE = 0.25

Row = Mapping[str, object]


class Traced(NamedTuple):
    tables: dict[Table, pd.DataFrame]
    word: Word | None
    scored_on: list[Replacement]


def least_drop(text: TracedText) -> float:
    return max(LEAST_FALL, LEAST_SHARE * abs(text.score)) if text.target else LEAST_DROP


def _measured_again(text: TracedText, word: Word) -> Drop:
    """With enough replacements to search on."""
    affordable = RUN_TOKENS // text.n_run(len(text.ids) - word.start)
    wanted = max(FEWEST_REPLACEMENTS, min(REPLACEMENTS, affordable))
    return measured_drops(text, [word], 2 * wanted)[word]


def _strongest_word(text: TracedText, drops: dict[Word, Drop]) -> Word | None:
    """The last word aside. The leaders' drops are measured again, until one of them stays first."""
    earlier = [word for word in drops if drops[word].replacements and word.end < len(text.ids)]
    again: list[Word] = []
    while earlier and len(again) < MOST_MEASURED_AGAIN:
        leader = max(earlier, key=lambda word: drops[word].drop)
        if leader in again or drops[leader].drop < least_drop(text) / 2:
            return leader
        drops[leader] = _measured_again(text, leader)
        again.append(leader)
    return max(again, key=lambda word: drops[word].drop, default=None)


def _chosen(text: TracedText, drops: dict[Word, Drop], choice: Choice) -> tuple[Word, Drop] | None:
    """The word to trace. `drops` gets what is measured on the way."""
    vocabulary = text.model.vocabulary

    def summed_drop(span: Word) -> float:
        return math.fsum(one.drop for word, one in drops.items() if span.covers(word))

    named = max(reversed(choice.stretches), key=summed_drop, default=None)
    word = named or _strongest_word(text, drops)
    if word is None:
        return None
    if choice.contrasts:
        own = given_replacements(vocabulary, text.ids, word, choice.contrasts, choice.key)
        drop = Drop(text.score - float(scores_with(text, word, own).mean()), own)
    else:
        drop = _measured_again(text, word) if named else drops[word]
    if word in drops:
        drops[word] = drop
    return word, drop


def _split(replacements: list[Replacement]) -> tuple[list[Replacement], list[Replacement]]:
    """Those to search on, and those to score on. Both have more fluent ones and less."""
    total = len(replacements)
    if total < LEAST_TO_HOLD_OUT:
        return replacements, replacements
    held = [1 + place for place in evenly_spread(total - 2, round(HELD_OUT * total))]
    searched = [one for place, one in enumerate(replacements) if place not in held]
    return searched, [replacements[place] for place in held]


def _carried(
    text: TracedText, word: Word, searched: list[Replacement], held_out: list[Replacement]
) -> tuple[Row, dict[Table, Sequence[Row]]]:
    """The trace's scores, and the rows of its steps, MLPs and neurons."""
    runs = StepRuns.of(text, word, held_out)
    if runs.drop < least_drop(text) / 2:  # these happen to fall too little to take shares of
        return {"verdict": Verdict.UNSTEADY}, {}
    steps = rank_steps(runs if searched == held_out else StepRuns.of(text, word, searched))
    curve = runs.kept(torch.stack([runs.masks(steps[: 1 + rank]) for rank in range(len(steps))]))
    size = next((1 + rank for rank, kept in enumerate(curve) if kept >= ENOUGH), len(steps))
    (left,) = runs.kept(1 - runs.masks(steps[:size])[None])
    is_carried = curve[size - 1] >= LEAST_KEPT

    texts = text.with_replacements(word, held_out)
    shares = [kept - before for before, kept in pairwise([0.0, *curve])]
    # A relay adds nothing before its reader has come, so those of the trace are left out in turn.
    if others := [runs.masks([*steps[:at], *steps[at + 1 : size]]) for at in range(size - 1)]:
        shares[: size - 1] = [curve[size - 1] - kept for kept in runs.kept(torch.stack(others))]
    rows = [
        role | {"rank": rank, "kept": kept, "share": share, "in_trace": is_carried and rank <= size}
        for rank, role, kept, share in zip(count(1), step_roles(text, texts, steps), curve, shares)
    ]
    mlps, neurons = mlp_rows(text, word, texts, runs.drop)
    scores = {
        "verdict": Verdict.CARRIED if is_carried else Verdict.NO_FEW_HEADS,
        "steps": size,
        "kept": curve[size - 1],
        "left": left,
        "searched": len(searched),
        "held_out": 0 if searched == held_out else len(held_out),
    }
    return scores, {STEPS: rows, TRACE_MLPS: mlps, TRACE_NEURONS: neurons}


def _word_row(text: TracedText, word: Word, drop: Drop) -> Row:
    spelt = [spelling(text.model.vocabulary, tokens) for tokens in drop.replacements]
    place = {"word": word.text, "start": word.start, "end": word.end}
    return place | {"drop": drop.drop, "exact": bool(spelt), "replacements": spelt}


def _frame(table: Table, rows: Sequence[Row]) -> pd.DataFrame:
    """With every column but `prompt`."""
    return pd.DataFrame(rows, columns=list(table.columns)[1:])


def words_only(text: TracedText, drops: Mapping[Word, Drop]) -> dict[Table, pd.DataFrame]:
    """The tables before any word is traced."""
    labels = text.model.vocabulary.labels
    summary = {
        "tokens": [labels[token] for token in text.ids],
        "answer": [labels[token] for token in text.answers],
        "versus": [labels[token] for token in text.rivals],
        "target": str(text.target) if text.target else None,
        "value": text.score,
        "least_drop": least_drop(text),
        "replacements": [],
        "replaced_tokens": [],
    }
    words = [_word_row(text, word, drop) for word, drop in drops.items()]
    rows: dict[Table, Sequence[Row]] = {TRACE: [summary], WORDS: words}
    tables = (TRACE, WORDS, STEPS, TRACE_MLPS, TRACE_NEURONS)
    return {table: _frame(table, rows.get(table, [])) for table in tables}


def trace(text: TracedText, first_drops: Mapping[Word, Drop], choice: Choice) -> Traced:
    drops = dict(first_drops)
    chosen = _chosen(text, drops, choice)
    tables = words_only(text, drops)
    is_chosen = bool(choice.stretches or choice.contrasts)
    summary = {**tables[TRACE].iloc[0], "verdict": Verdict.NO_WORD, "chosen": is_chosen}
    if chosen is None:
        return Traced(tables | {TRACE: _frame(TRACE, [summary])}, None, [])

    word, drop = chosen
    searched, held_out = _split(drop.replacements)
    labels = text.model.vocabulary.labels
    held_out_first = sorted(drop.replacements, key=lambda tokens: tokens not in held_out)
    summary |= _word_row(text, word, drop._replace(replacements=held_out_first))
    summary["replaced_tokens"] = [labels[token] for tokens in held_out[:1] for token in tokens]
    if word.end == len(text.ids):
        summary["verdict"] = Verdict.LAST_WORD
    elif drop.drop >= least_drop(text):
        scores, rows = _carried(text, word, searched, held_out)
        summary |= scores
        tables |= {table: _frame(table, own) for table, own in rows.items()}
    return Traced(tables | {TRACE: _frame(TRACE, [summary])}, word, held_out)
