"""A trace in words, or why there is none. Words and tokens are quoted as JSON quotes them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from qkov.circuits.vocabulary import in_words, quote
from qkov.measures.traces import Verdict
from qkov.report.markdown import counted, number
from qkov.report.trace.tables import TraceTables
from qkov.store.run import records

MOST_NAMED = 3  # words, heads, or members of a set
MOST_RELAYS = 2
NEAR_THE_LARGEST = 1 / 3  # of the largest drop, for another word to be named
SLIGHT = 0.2  # of the least drop that is traced, from which a word counts a little
STOOD_IN_FOR = 0.5  # of the drop, which is left without the trace's steps
RAISED = 50  # the answer is among so many of the tokens that a head raises most

Summary = Any  # the row of prompts/trace


def _quoted(word: str) -> str:
    return quote(word.strip() or word)


def _one_of(tokens: Sequence[str]) -> str:
    if len(tokens) > MOST_NAMED:
        return f"{quote(tokens[0])} or {len(tokens) - 1} others"
    return in_words(list(map(quote, tokens)), "or")


def subject(summary: Summary) -> str:
    """What is traced."""
    if pd.notna(summary.target):
        return f"{summary.target}'s activation on {quote(summary.tokens[-1])}"
    if len(summary.versus):
        return f"The lead of {_one_of(summary.answer)} over {_one_of(summary.versus)}"
    return _one_of(summary.answer)


def leading_words(tables: TraceTables) -> list[str]:
    """Those before the last that it rests on, the strongest first."""
    earlier = tables.earlier_words
    least = max(tables.summary.least_drop, NEAR_THE_LARGEST * earlier["drop"].max())
    return list(earlier.loc[earlier["drop"] >= least, "word"])


def _rests_on(tables: TraceTables) -> str:
    summary = tables.summary
    what = subject(summary)
    last = tables.words[tables.words["end"] == len(summary.tokens)]
    last_counts = (last["drop"] >= summary.least_drop).any()
    if leading := list(map(_quoted, leading_words(tables))):
        many = f"{len(leading)} words, most on " if len(leading) > MOST_NAMED else ""
        besides = ", besides its last word" if last_counts else ""
        return f"{what} rests on {many}{in_words(leading[:MOST_NAMED])}{besides}."

    earlier = records(tables.earlier_words)
    n_slight = sum(word.drop >= SLIGHT * summary.least_drop for word in earlier)
    largest = ""
    if earlier:
        top = earlier[0]
        which = "before the last that were run" if estimates_note(tables) else "before the last"
        largest = (
            f" Of the words {which}, {_quoted(top.word)} has the largest drop: {number(top.drop)}."
        )
    if last_counts:
        rest = f"and on {n_slight} others a little" if n_slight >= MOST_NAMED else "alone"
        return f"{what} rests on its last word, {_quoted(last['word'].iloc[0])}, {rest}.{largest}"
    if n_slight >= MOST_NAMED:
        return f"{what} rests on {n_slight} words a little, and on none much.{largest}"
    return f"{what} rests on no one word.{largest}"


def _verb(heads: Sequence[str], verb: str) -> str:
    return verb if len(heads) > 1 else f"{verb}s"


def _groups(steps: pd.DataFrame) -> list[pd.DataFrame]:
    """The steps that help most from each source to each position, the strongest group first."""
    helping = steps[steps["share"] > 0].groupby(["position", "source"])
    groups = sorted((rows for _, rows in helping), key=lambda rows: -rows["share"].sum())
    return [rows.nlargest(MOST_NAMED, "share") for rows in groups]


def _relay(group: pd.DataFrame, tokens: Sequence[str]) -> str:
    heads = group["component"].tolist()
    source, position = (quote(tokens[group[column].iloc[0]]) for column in ("source", "position"))
    return f"{in_words(heads)} {_verb(heads, 'take')} {source} to {position}."


def _reading(group: pd.DataFrame, summary: Summary) -> str:
    heads = group["component"].tolist()
    source = group["source"].iloc[0]
    is_own = source == len(summary.tokens) - 1
    read = "that token itself" if is_own else quote(summary.tokens[source])
    said = f"From the last token, {in_words(heads)} {_verb(heads, 'read')} {read}"
    raising = group.loc[group["answer_rank"].between(1, RAISED), "component"].tolist()
    if not raising:
        return f"{said}."
    who = "" if raising == heads else f"{in_words(raising)} "
    return (
        f"{said}{',' if who else ''} and {who}{_verb(raising, 'raise')} {_one_of(summary.answer)}."
    )


def _tested_on(summary: Summary) -> str:
    if not summary.held_out:
        return f"on the {counted(int(summary.searched), 'replacement')} that chose them"
    examples = in_words(list(map(_quoted, summary.replacements[:2])))
    return f"tested on {summary.held_out:.0f} other words in its place, such as {examples}"


def _carriers(tables: TraceTables) -> str:
    summary = tables.summary
    steps = tables.steps[tables.steps["in_trace"]]
    last = len(summary.tokens) - 1
    groups = _groups(steps)
    readers = [group for group in groups if group["position"].iloc[0] == last][:1]
    is_read = set(steps.loc[steps["position"] != steps["source"], "source"])
    relays = [
        group
        for group in groups
        if group["position"].iloc[0] in is_read - {group["source"].iloc[0]}
    ][:MOST_RELAYS]
    relays.sort(key=lambda group: group["position"].iloc[0])
    said = [_relay(group, summary.tokens) for group in relays]
    said += [_reading(group, summary) for group in readers]

    named = {head for group in (*relays, *readers) for head in group["component"]}
    n_heads = steps["component"].nunique()
    if n_heads == len(named):
        they = "It carries" if n_heads == 1 else "They carry"
    else:
        they = f"With {counted(n_heads - len(named), 'more head')} they carry"
    gives = f"{number(summary.kept, '.0%')} of what {_quoted(summary.word)} gives"
    others = ", so other heads carry it too" if summary.left >= STOOD_IN_FOR else ""
    left = f"{number(summary.left, '.0%')} is left{others}"
    without = f"Without {'it' if n_heads == 1 else 'them'}, {left}."
    return " ".join([*said, f"{they} {gives}, {_tested_on(summary)}.", without])


def _outcome(tables: TraceTables) -> str:
    summary = tables.summary
    word = _quoted(summary.word) if pd.notna(summary.word) else ""
    match summary.verdict:
        case Verdict.CARRIED:
            return _carriers(tables)
        case Verdict.NO_FEW_HEADS:
            return (
                f"No few heads carry {word}: the best {summary.steps:.0f} give "
                f"{number(summary.kept, '.0%')} of its drop, {_tested_on(summary)}."
            )
        case Verdict.UNSTEADY:
            return f"But only some replacements of {word} lower it, so no heads are traced."
        case Verdict.LAST_WORD:
            return f"{word} ends the text, so no head has to carry it."
        case Verdict.NO_WORD if not word or not (summary.chosen or leading_words(tables)):
            return "So there is no word for heads to carry, and nothing is traced."
        case Verdict.NO_WORD if pd.isna(summary.drop):
            return f"The model has no other word like {word}. Give replacements of your own."
        case Verdict.NO_WORD:
            against = ", so it counts against" if summary.drop <= -summary.least_drop else ""
            return f"{word} is not traced: its drop is {number(summary.drop)}{against}."
    return ""  # only the words are measured so far


def sentence(tables: TraceTables) -> str:
    return f"{_rests_on(tables)} {_outcome(tables)}".rstrip()


def estimates_note(tables: TraceTables) -> str:
    words = tables.words
    n_estimated = (~words["exact"] & words["drop"].notna()).sum()
    if not n_estimated:
        return ""
    return (
        f"Gradients chose {words['exact'].sum()} words to run. The shades of the other "
        f"{n_estimated} are rough estimates."
    )
