"""What `Circuits.explain` gives."""

import json
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from qkov.api.trace import Trace
from qkov.circuits.architecture import Architecture
from qkov.report.explained import as_text, figure_data, opening, shown_tables, table_as_html
from qkov.report.explorer.prompts import prompt_page
from qkov.report.explorer.site import single_file
from qkov.report.explorer.values import JsObject, plain
from qkov.report.figures.prompts import pushes_and_effects
from qkov.report.gallery import live_figure
from qkov.report.tokens import visible
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def model_title(arch: Architecture) -> str:
    """The model's name, with its revision unless that is the usual one."""
    name, revision = arch.source["name"], arch.source.get("revision", "main")
    return visible(name if revision == "main" else f"{name} at {revision}", spaces=False)


class Explanation:
    """One prediction, explained. Its tables are those of data/prompts/."""

    def __init__(
        self,
        arch: Architecture,
        labels: list[str],
        tables: dict[str, pd.DataFrame],
        change: dict[str, float | str],
        notes: list[str],
        trace: Trace | None,
    ) -> None:
        self.trace = trace
        self._arch = arch
        self._labels = labels
        self._tables = tables
        self._change = change
        self._model_line = f"Model: {model_title(arch)}"
        self.notes = notes  # on what was cut from the input, or is unusual in it
        self.tokens: list[str] = tables["tokens"].query("part == 'text'")["token"].tolist()
        self.predictions = tables["predictions"]
        self.parts = tables["parts"]
        self.lens = tables["lens"]
        summary = tables["summary"].iloc[0]
        self.answer: str = summary["answer"]
        self.versus: str | None = summary["versus"] if pd.notna(summary["versus"]) else None
        self.probability = float(summary["probability"])
        self.explained = float(summary["explained"])  # the logit or lead that the pushes sum to

    def __repr__(self) -> str:
        words_first = f"\n{self.trace!r}\n\n" if self.trace else ""
        return f"{self._model_line}\n{words_first}{as_text(self._tables, self._change)}"

    def _repr_html_(self) -> str:
        said = [self._model_line, *opening(self._tables, self._change)]
        lines = [f"<p>{escape(line)}</p>" for line in said]
        if self.trace:
            lines.insert(1, self.trace._repr_html_())
        boxes = [table_as_html(*table) for table in shown_tables(self._tables).items()]
        return "".join(lines + boxes)

    def figure(self) -> "Figure":
        """The strongest parts' pushes beside their effects, and the answer's rank by layer."""
        return live_figure(pushes_and_effects, *figure_data(self._tables))

    def to_json(self) -> str:
        facts = ("tokens", "answer", "versus", "probability", "explained", "notes")
        tables = {name: plain(self._tables[name]) for name in ("predictions", "parts", "lens")}
        source = self._arch.source
        about = {"model": source["name"], "revision": source.get("revision")}
        values = {name: getattr(self, name) for name in facts}
        values["trace"] = self.trace._plain() if self.trace else None
        return json.dumps({**about, "change": self._change, **values, **tables})

    def _page(self) -> JsObject:
        about = {"model": model_title(self._arch), "change": self._change, "notes": self.notes}
        return prompt_page(self._tables, self.trace._tables if self.trace else None) | about

    def to_html(self) -> str:
        """The explorer's page for it, as one file that works offline."""
        return handout([self])


def handout(explanations: Iterable[Explanation], title: str = "") -> str:
    """Explanations of one model as one HTML file that works offline, with a title and an index."""
    given = list(explanations) if isinstance(explanations, Iterable) else []
    if not given or not all(isinstance(one, Explanation) for one in given):
        raise QkovError("handout takes a list of one or more results of `explain`.")
    first = given[0]
    if any(one._arch != first._arch for one in given):
        raise QkovError("A handout is of one model, and these are of several. Make one for each.")
    return single_file(first._arch, first._labels, str(title), [one._page() for one in given])
