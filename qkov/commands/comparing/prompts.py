"""How each prompt's probability, and the pushes on its answer, changed."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from qkov.commands.comparing.kinship import Kinship
from qkov.commands.comparing.snapshot import Snapshot
from qkov.store.run import head_names, records

FIELDS = ("text", "answer", "versus", "contrast")
PROBABILITIES = ("probability", "contrast_probability", "versus_probability")
LEAST_PUSH = 0.005


@dataclass(frozen=True)
class PromptChange:
    a: Any  # a row of prompts/summary, or None if only the other run has the prompt
    b: Any
    edited: list[str]  # which of FIELDS
    pushes: pd.DataFrame  # name, a, b, moved: those that moved, the largest move first
    skipped: str = ""  # why pushes are not compared

    @property
    def name(self) -> str:
        return str((self.b or self.a).prompt)

    @property
    def changed(self) -> bool:
        if not (self.a and self.b) or self.edited or self.skipped or len(self.pushes):
            return True
        pairs = ((getattr(self.a, key), getattr(self.b, key)) for key in PROBABILITIES)
        return self.a.prompt != self.b.prompt or any(
            pd.notna(x) and not math.isclose(x, y, rel_tol=1e-3) for x, y in pairs
        )


class _Prompts:
    def __init__(self, run: Snapshot, by_head: bool) -> None:
        summary = run.table("prompts/summary").fillna({"versus": "", "contrast": ""})
        self.rows = {row.prompt: row for row in records(summary)}
        parts = run.table("prompts/attribution")
        names = parts["component"].replace({"head": "all heads", "mlp": "all MLPs"})
        if by_head:
            layers = "MLP " + parts["layer"].astype("Int64").astype("string")
            names = names.mask(parts["component"] == "head", head_names(parts))
            names = names.mask(parts["component"] == "mlp", layers)
        self.pushes = parts.groupby(["prompt", names])["push"].sum()
        tokens = run.table("prompts/tokens")
        self.firsts = tokens[tokens["part"].isin(["answer", "versus"]) & (tokens["position"] == 0)]

    def explained(self, name: str) -> list[str]:
        """The tokens whose logits the pushes add up to."""
        return self.firsts.loc[self.firsts["prompt"] == name, "token"].tolist()


def _pairs(a: dict[str, Any], b: dict[str, Any]) -> list[tuple[Any, Any]]:
    """By name, and then by text and answer, which finds a renamed prompt."""
    pairs = [(a[name], b[name]) for name in a if name in b]
    new = [row for name, row in b.items() if name not in a]
    for old in (row for name, row in a.items() if name not in b):
        twin = next((row for row in new if (row.text, row.answer) == (old.text, old.answer)), None)
        new = [row for row in new if row is not twin]
        pairs.append((old, twin))
    return pairs + [(None, row) for row in new]


def _change(x: _Prompts, y: _Prompts, old: Any, new: Any, same_model: bool) -> PromptChange:
    if not (old and new):
        return PromptChange(old, new, [], pd.DataFrame())
    edited = [key for key in FIELDS if getattr(old, key) != getattr(new, key)]
    if not same_model and set(edited) - {"contrast"}:
        return PromptChange(
            old, new, edited, pd.DataFrame(), "the model and the prompt both differ"
        )
    if x.explained(old.prompt) != y.explained(new.prompt):
        return PromptChange(old, new, edited, pd.DataFrame(), "they are on different tokens")
    pushes = pd.DataFrame({"a": x.pushes[old.prompt], "b": y.pushes[new.prompt]})
    pushes["moved"] = (pushes["b"].fillna(0) - pushes["a"].fillna(0)).abs()
    pushes = pushes[pushes["moved"] >= LEAST_PUSH].reset_index(names="name")
    return PromptChange(old, new, edited, pushes.sort_values("moved", ascending=False))


def compare_prompts(a: Snapshot, b: Snapshot, kin: Kinship) -> list[PromptChange]:
    x, y = _Prompts(a, kin.heads_correspond), _Prompts(b, kin.heads_correspond)
    return [_change(x, y, old, new, kin.same_model) for old, new in _pairs(x.rows, y.rows)]
