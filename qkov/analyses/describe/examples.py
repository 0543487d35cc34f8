"""The skip-trigrams that really help each head predict the corpus."""

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.analyses.describe.tables import EXAMPLES
from qkov.measures.slopes import log_p_slopes
from qkov.models.run.model import Model, Trace
from qkov.store.table import HEAD, Rows, long_form

TRIGRAM = [*HEAD, "source_id", "dest_id", "out_id"]
LEAST_GAIN = 1e-3
BEFORE, FARTHEST = (
    4,
    24,
)  # a passage has this many tokens before its source, and at most these after


def gains(
    model: Model, ids: Int[Tensor, "batch pos"], trace: Trace
) -> list[Float[Tensor, "batch head dest source"]]:
    """For each layer, how much each source raises the real next token's log-probability.

    That is to first order, straight to the logits, and beside the text's mean value.
    """
    final, following = trace["stream"][-1][:, :-1], ids[:, 1:].reshape(-1, 1)
    slopes = log_p_slopes(model, final.flatten(0, 1), lambda span, _: following[span])
    wanted = slopes.view_as(final) / model.norm_scale(final)
    found = []
    for layer, (pattern, values) in enumerate(zip(trace["pattern"], trace["value"], strict=True)):
        centred = values - values[:, :, model.arch.first :].mean(2, keepdim=True)
        weights = (pattern / model.write_scale(layer, trace["output"][layer]))[:, :, :-1]
        found.append(weights * (model.reading(layer, wanted) @ centred.mT))
    return found


class Examples:
    """Keeps each destination's most helpful earlier source. White space is passed over."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.readable = torch.tensor([bool(label.strip()) for label in model.vocabulary.labels])
        self.readable[model.vocabulary.start] = False
        self.windows: list[list[int]] = []
        self.found: list[pd.DataFrame] = []

    def add(self, ids: Tensor, trace: Trace) -> None:
        readable, tokens = self.readable[ids], ids.numpy(force=True)
        wanted = (readable[:, :-1] & readable[:, 1:])[:, :, None] & readable[:, None, :]
        for layer, gain in enumerate(gains(self.model, ids, trace)):
            best, places = (gain * wanted.tril(-1)[:, None]).max(-1)
            attention = trace["pattern"][layer].gather(-1, places[..., None])[..., 0]
            columns = long_form("row", "head", "end", gain=best, start=places, attention=attention)
            rows = pd.DataFrame(columns)[columns["gain"] >= LEAST_GAIN]
            for name, at in (
                ("source", rows["start"]),
                ("dest", rows["end"]),
                ("out", rows["end"] + 1),
            ):
                rows[f"{name}_id"] = tokens[rows["row"], at]
            self.found.append(rows.assign(layer=layer, row=rows["row"] + len(self.windows)))
        self.windows += ids.tolist()

    def _passage(self, row: int, start: int, end: int) -> str:
        window, decode = self.windows[row], self.model.vocabulary.tokenizer.decode
        opening = max(self.model.arch.first, start - BEFORE)
        if end - start <= FARTHEST:
            return str(decode(window[opening : end + 2]))
        ends = window[opening : start + 1 + BEFORE], window[end - 2 * BEFORE : end + 2]
        return " … ".join(map(decode, ends))

    def rows(self, most: int) -> Rows:
        """Repeats count, but less and less, and a source and its output are listed once."""
        every = pd.concat(self.found).sort_values("gain", ascending=False, kind="stable")
        groups = every.groupby(TRIGRAM, sort=False)["gain"]
        best = every.assign(count=groups.transform("size"), gain=groups.transform("mean"))
        best = best.drop_duplicates(TRIGRAM)
        best["order"] = -best["gain"] * (1 + np.log(best["count"]))
        best = best.sort_values([*HEAD, "order"]).drop_duplicates([*HEAD, "source_id", "out_id"])
        best, labels = best.groupby(list(HEAD)).head(most), self.model.vocabulary.labels
        for name in ("source", "dest", "out"):
            best[name] = [labels[token] for token in best[f"{name}_id"]]
        best["text"] = list(map(self._passage, best["row"], best["start"], best["end"]))
        return EXAMPLES.rows(best)
