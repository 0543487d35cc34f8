"""qkov's public Python API: the names in `__all__`. Every other module may change.

Only calls that run the model, and its first opening, import torch, which takes seconds.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from os import PathLike, fspath
from typing import TYPE_CHECKING
from weakref import finalize

import pandas as pd

from qkov.analyses.relations.params import ACCURACY
from qkov.analyses.relations.work import score_heads
from qkov.api.activations import Activations
from qkov.api.arguments import (
    Heads,
    OneHead,
    Token,
    chosen_heads,
    one_head,
    token_id,
)
from qkov.api.change import Add, Set
from qkov.api.circuit import Circuit
from qkov.api.explanation import Explanation, handout
from qkov.api.graph import Graph
from qkov.api.neuron import NeuronProfile
from qkov.api.on_neurons import OnNeurons
from qkov.api.trace import Trace
from qkov.catalogue import ANALYSES
from qkov.freshness import warn_if_stale
from qkov.runtime.errors import QkovError
from qkov.store.parquet import DATA
from qkov.store.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch.nn import Module

__all__ = [
    "Activations",
    "Add",
    "Circuit",
    "Circuits",
    "Explanation",
    "Graph",
    "NeuronProfile",
    "QkovError",
    "Set",
    "Trace",
    "handout",
]


class Circuits(OnNeurons):
    """A model's heads: `Circuits(project)` after `dvc repro factor`, or `Circuits.from_model`."""

    @classmethod
    def from_model(
        cls,
        name: "str | PathLike[str] | Module",
        revision: str = "main",
        embedding: str = "auto",
        tokenizer: object = None,
        bos: bool = True,
    ) -> "Circuits":
        """Any value of `model.name`, or a transformers, PEFT or TransformerLens model in memory.

        It needs no project. The factors are kept in the user's cache. With `bos=False`, no text
        gets the model's BOS.
        """
        from qkov.api.cache import cached_project, temporary_project

        if isinstance(name, str | PathLike):
            if tokenizer is not None:
                raise QkovError("tokenizer goes with a model in memory. A named one has its own.")
            return cls(cached_project(fspath(name), revision, embedding, bool(bos)))

        from qkov.api.in_memory import store_model

        with ExitStack() as stack:
            project = stack.enter_context(temporary_project())
            store_model(name, tokenizer, embedding, project, bool(bos))
            circuits = cls(project)
            finalize(circuits._opened, stack.pop_all().close)
        return circuits

    def __repr__(self) -> str:
        return f"<Circuits of {self.model}: {self._arch.n_layers} by {self._arch.n_heads} heads>"

    def qk(self, head: OneHead) -> Circuit:
        """How much each destination attends to each source."""
        chosen = one_head(self._arch, head)
        return Circuit(f"QK circuit of {chosen}", self._factors.qk(chosen), self._opened)

    def ov(self, head: OneHead) -> Circuit:
        """How much attending to each source raises each output."""
        chosen = one_head(self._arch, head)
        return Circuit(f"OV circuit of {chosen}", self._factors.ov(chosen), self._opened)

    def relation(self, pairs: Iterable[tuple[Token, Token]], heads: Heads = "all") -> pd.DataFrame:
        """Which heads map each source to its output, the best first, as in relations/heads."""
        vocabulary = self._vocabulary
        ids = [
            (token_id(vocabulary, source, "source"), token_id(vocabulary, output, "output"))
            for source, output in pairs
        ]
        if not ids:
            raise QkovError(
                "pairs is empty. Give some, such as [(' one', ' two'), (' two', ' three')]."
            )
        return score_heads(self._factors, ids, chosen_heads(self._arch, heads), ACCURACY)

    def patch(
        self,
        rows: Iterable[object] | PathLike[str],
        sites: Sequence[str] | None = None,
        budget: int | str = "auto",
        columns: Mapping[str, str] | None = None,
    ) -> pd.DataFrame:
        """The rows of patching/heads, for rows of (text, contrast, answer, versus)."""
        from qkov.api.tasks import patch_rows

        return self._runner.call({}, patch_rows, rows, columns, sites, budget)

    def graph(
        self,
        rows: Iterable[object] | PathLike[str],
        *,
        columns: Mapping[str, str] | None = None,
        **settings: float | str,
    ) -> Graph:
        """The graph of a task file, or of rows as for `patch`. `settings` are as in params.yaml."""
        from qkov.api.tasks import graph_of_rows

        return Graph(self._runner.call({}, graph_of_rows, rows, columns, settings), self._runner)

    def figures(self) -> dict[str, "Figure"]:
        """A finished project's figures by name, as matplotlib figures to change or to save."""
        from qkov.report.report import report_figures

        self._opened.require_same_factors()
        for stage in ANALYSES:
            self._opened.require_own_results(stage)
        warn_if_stale(self._opened.project, None)
        return report_figures(Run(self._opened.project / DATA))
