"""How each prompt's probability, its trace and the pushes on its answer changed."""

import math
from dataclasses import dataclass, field, replace
from typing import Protocol

import pandas as pd

from qkov.commands.comparing.heads import Kinship
from qkov.commands.comparing.snapshot import Snapshot
from qkov.commands.comparing.traces import TraceChange, trace_change
from qkov.report.trace.tables import TRACE_TABLES, stored_traces
from qkov.store.run import head_names, records

PROMPT_TABLES = ("prompts/summary", "prompts/attribution", "prompts/tokens")
FIELDS = ("text", "answer", "versus", "contrast")
PROBABILITIES = ("probability", "contrast_probability", "versus_probability")
ROUNDING = 1e-3  # a probability that moves by no more than this share of itself is the same
LEAST_PUSH = 0.005


class PromptSummary(Protocol):
    """A row of prompts/summary, which also has the other FIELDS and the PROBABILITIES."""

    prompt: str  # its name
    text: str
    answer: str


def _probability_moved(old: PromptSummary, new: PromptSummary, column: str) -> bool:
    before = getattr(old, column)
    return pd.notna(before) and not math.isclose(before, getattr(new, column), rel_tol=ROUNDING)


@dataclass(frozen=True)
class PromptChange:
    name: str  # in B, if B has the prompt
    a: PromptSummary | None  # None if only the other run has the prompt
    b: PromptSummary | None
    edited: list[str] = field(default_factory=list)  # which of FIELDS
    trace: TraceChange | None = None
    # name, a, b, moved: those that moved, the largest move first
    pushes: pd.DataFrame = field(default_factory=pd.DataFrame)
    skipped: str = ""  # why pushes are not compared

    @property
    def largest_move(self) -> float:
        return 0.0 if self.pushes.empty else float(self.pushes["moved"].max())

    @property
    def changed(self) -> bool:
        if self.a is None or self.b is None:
            return True
        was_renamed = self.a.prompt != self.b.prompt
        if was_renamed or self.edited or self.skipped or self.trace or not self.pushes.empty:
            return True
        return any(_probability_moved(self.a, self.b, column) for column in PROBABILITIES)


def _component_names(attribution: pd.DataFrame, one_by_one: bool) -> "pd.Series[str]":
    """What each push is summed under: its own head or MLP, or all of that kind."""
    kinds = attribution["component"]
    if not one_by_one:
        return kinds.replace({"head": "all heads", "mlp": "all MLPs"})
    mlp_names = "MLP " + attribution["layer"].astype("Int64").astype("string")
    return kinds.mask(kinds == "head", head_names(attribution)).mask(kinds == "mlp", mlp_names)


class _Prompts:
    """One run's prompts, with the pushes on their answers."""

    def __init__(self, run: Snapshot, by_head: bool) -> None:
        summary = run.table("prompts/summary").fillna({"versus": "", "contrast": ""})
        self.by_name: dict[str, PromptSummary] = {row.prompt: row for row in records(summary)}
        attribution = run.table("prompts/attribution")
        components = _component_names(attribution, one_by_one=by_head)
        self.pushes = attribution.groupby(["prompt", components])["push"].sum()
        self.traces = stored_traces(run.table) if run.has(*TRACE_TABLES) else {}
        tokens = run.table("prompts/tokens")
        is_answer = tokens["part"].isin(["answer", "versus"])
        self._first_tokens = tokens[is_answer & (tokens["position"] == 0)]

    def explained(self, name: str) -> list[str]:
        """The tokens whose logits the pushes add up to."""
        return self._first_tokens.loc[self._first_tokens["prompt"] == name, "token"].tolist()


def _moved_pushes(before: "pd.Series[float]", after: "pd.Series[float]") -> pd.DataFrame:
    pushes = pd.DataFrame({"a": before, "b": after})
    pushes["moved"] = (pushes["b"].fillna(0) - pushes["a"].fillna(0)).abs()
    moved = pushes[pushes["moved"] >= LEAST_PUSH].reset_index(names="name")
    return moved.sort_values("moved", ascending=False)


def _change(
    in_a: _Prompts, in_b: _Prompts, old: PromptSummary, new: PromptSummary, kin: Kinship
) -> PromptChange:
    name = new.prompt
    edited = [key for key in FIELDS if getattr(old, key) != getattr(new, key)]
    edit_moves_pushes = any(key != "contrast" for key in edited)
    trace = trace_change(in_a.traces.get(old.prompt), in_b.traces.get(name), kin.heads_correspond)
    change = PromptChange(name, old, new, edited, trace)
    if edit_moves_pushes and not kin.same_model:
        return replace(change, skipped="the model and the prompt both differ")
    if in_a.explained(old.prompt) != in_b.explained(name):
        return replace(change, skipped="they are on different tokens")
    pushes = _moved_pushes(in_a.pushes.loc[old.prompt], in_b.pushes.loc[name])
    return replace(change, pushes=pushes)


def _renamed(old: PromptSummary, candidates: list[PromptSummary]) -> PromptSummary | None:
    alike = (new for new in candidates if new.text == old.text and new.answer == old.answer)
    return next(alike, None)


def compare_prompts(a: Snapshot, b: Snapshot, kin: Kinship) -> list[PromptChange]:
    """Prompts are matched by name, and then by text and answer, which finds a renamed one."""
    in_a = _Prompts(a, by_head=kin.heads_correspond)
    in_b = _Prompts(b, by_head=kin.heads_correspond)
    changes = [
        _change(in_a, in_b, old, in_b.by_name[name], kin)
        for name, old in in_a.by_name.items()
        if name in in_b.by_name
    ]
    only_in_a = [old for name, old in in_a.by_name.items() if name not in in_b.by_name]
    only_in_b = [new for name, new in in_b.by_name.items() if name not in in_a.by_name]
    for old in only_in_a:
        twin = _renamed(old, only_in_b)
        if twin is None:
            changes.append(PromptChange(old.prompt, a=old, b=None))
        else:
            only_in_b.remove(twin)
            changes.append(_change(in_a, in_b, old, twin, kin))
    return changes + [PromptChange(new.prompt, a=None, b=new) for new in only_in_b]
