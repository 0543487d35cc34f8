"""What `Circuits.neuron` gives."""

from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qkov.api.change import Change
from qkov.circuits.components import Neuron
from qkov.measures.neurons import BEFORE, TRUSTED
from qkov.report.explained import table_as_html, tables_as_text
from qkov.report.explorer.neurons import NeuronRows, neuron_pages
from qkov.report.explorer.values import JsObject
from qkov.report.tokens import visible

if TYPE_CHECKING:
    from qkov.api.on_text import OnText, TextOrIds

TOKENS_SHOWN = 8
KEYS = ["layer", "neuron"]


def _token_lists(rows: pd.DataFrame, *keys: str) -> pd.DataFrame:
    by_list = rows.groupby(list(keys), sort=False, as_index=False)["token"]
    return pd.DataFrame(by_list.agg(lambda tokens: " ".join(map(visible, tokens[:TOKENS_SHOWN]))))


class NeuronProfile:
    """One neuron: where it fires, what it reads and writes, and tests of that.

    Its tables are those of data/neurons/. `reads` describes it only as far as its `trust` says.
    """

    def __init__(
        self, circuits: "OnText", neuron: Neuron, rows: NeuronRows, windows: NDArray[np.int64]
    ) -> None:
        self._circuits = circuits
        self._neuron = neuron
        self._rows = rows
        self._windows = windows
        (own,) = rows.neurons.to_dict("records")
        self.name = str(neuron)
        self.trust = float(own["trust"])
        self.peak = float(own["peak"])
        self.frequency = float(own["frequency"])
        self.responds_to = str(own["responds_to"])
        self.sentence = str(own["sentence"])
        self.reads = rows.reads.drop(columns=KEYS)
        self.writes = rows.writes.drop(columns=KEYS)
        places = zip(rows.passages["window"], rows.passages["position"], strict=True)
        ids = [windows[window, max(0, at - BEFORE) : at + 1].tolist() for window, at in places]
        texts = list(map(circuits._vocabulary.text_of, ids))
        self.passages = rows.passages.drop(columns=KEYS).assign(text=texts)

    def on(self, text: "TextOrIds", change: Change = None) -> "pd.Series[float]":
        """Its activation on each token."""
        run = self._circuits.run(self._circuits._ids(text), self.name, change)
        return pd.Series(run[self.name], pd.Index(run.tokens, name="token"), name=self.name)

    def triggers(self) -> pd.DataFrame:
        """Short texts, each tested after other passages. Those that make it fire come first."""
        from qkov.api.probing import triggers

        return self._circuits._runner.call({}, triggers, self._neuron)

    def _page(self) -> JsObject:
        return next(neuron_pages(self._rows, self._windows))

    def _shown(self) -> tuple[list[str], dict[str, pd.DataFrame]]:
        """Its opening lines, and its tables by title."""
        fires = f"It fires on {self.frequency:.1%} of tokens, up to {self.peak:.2f}."
        passages = pd.DataFrame(
            {
                "activation": self.passages["activation"].map("{:.2f}".format),
                "on the last token of": [
                    visible(text, spaces=False) for text in self.passages["text"]
                ],
            }
        )
        clear = self.writes[self.writes["clear"]]
        ways = clear.assign(activation=np.where(clear["rank"] > 0, "raises", "lowers"))
        tables = {
            "Strongest passages": passages,
            "What it reads": _token_lists(self.reads, "input", "table")
            if self.trust >= TRUSTED
            else passages[:0],
            "What a positive activation writes": _token_lists(ways, "activation"),
        }
        lines = [
            f"{self.name}: {visible(self.sentence, spaces=False)}",
            f"Trust {self.trust:.2f}. {fires}",
        ]
        return lines, {title: rows for title, rows in tables.items() if len(rows)}

    def __repr__(self) -> str:
        lines, tables = self._shown()
        shown = tables_as_text({title: rows} for title, rows in tables.items())
        return "\n".join([*lines, "", shown]).rstrip()

    def _repr_html_(self) -> str:
        lines, tables = self._shown()
        said = [f"<p>{escape(line)}</p>" for line in lines]
        return "".join([*said, *(table_as_html(*table) for table in tables.items())])
