"""One task's measurements. Each goes over the rows a chunk at a time, and keeps only sums."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from qkov.analyses.patching.estimates import edge_gains, site_gains, slopes
from qkov.analyses.patching.runs import INPUTS, SITES, Runs, chunks
from qkov.circuits.components import Head
from qkov.inputs.tasks import Row
from qkov.models.run.model import Model
from qkov.runtime.progress import progress
from qkov.store.run import records
from qkov.store.table import PAIR, long_form

LEAST_GAP = 0.01  # in logits
ENOUGH_ROWS = 8  # to judge a gap by its standard error


class Mean:
    """Over the rows, which come in parts along the last axis."""

    def __init__(self) -> None:
        self.count, self.total, self.squares = 0, torch.zeros(()), torch.zeros(())

    def add(self, values: Tensor) -> None:
        self.count += values.shape[-1]
        self.total = self.total + values.double().sum(-1)
        self.squares = self.squares + values.double().square().sum(-1)

    @property
    def value(self) -> Tensor:
        return self.total / self.count

    @property
    def error(self) -> Tensor:
        variance = (self.squares / self.count - self.value.square()).clamp(min=0)
        return (variance / (self.count - 1)).sqrt() if self.count > 1 else variance * torch.nan


class Measurements:
    def __init__(self, model: Model, rows: Sequence[Row], name: str = "") -> None:
        self.model, self.rows, self.name = model, rows, name
        self.chunks = list(chunks(rows))
        self._only = Runs(model, self.chunks[0]) if len(self.chunks) == 1 else None
        leads = Mean()
        for runs in self._runs("leads"):
            on_text, on_contrast = (runs.lead(run.stream[-1]) for run in (runs.text, runs.contrast))
            leads.add(torch.stack([on_text, on_contrast, on_text - on_contrast, on_text > 0]))
        self.clean, self.contrast, self.gap, self.accuracy = leads.value.tolist()
        self.gap_error = float(leads.error[2])

    @property
    def has_gap(self) -> bool:
        within_noise = len(self.rows) >= ENOUGH_ROWS and abs(self.gap) < 2 * self.gap_error
        return abs(self.gap) >= LEAST_GAP and not within_noise

    def _runs(self, what: str) -> Iterator[Runs]:
        if self._only:
            yield self._only
            return
        for rows in progress(f"patching {self.name}: {what}", self.chunks, "batch"):
            yield Runs(self.model, rows)

    def _shares(self, gains: Mean) -> dict[str, Any]:
        return {"effect": gains.value / self.gap, "error": gains.error / abs(self.gap)}

    def estimates(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Of every site, and of every edge."""
        sites, direct, edges = Mean(), Mean(), torch.zeros(())
        for runs in self._runs("estimates"):
            found = slopes(runs)
            sites.add(site_gains(runs, found["output"]))
            direct.add(torch.stack([runs.direct(n) for n in range(self.model.arch.n_layers)]))
            edges = edges + edge_gains(runs, found) / len(self.rows)
        pushed = (direct.value / self.gap).expand_as(sites.value)
        heads = pd.DataFrame(
            long_form("site", "layer", "head", **self._shares(sites), direct=pushed)
        )
        pairs = pd.DataFrame(long_form("kind", *PAIR, effect=edges.double() / self.gap))
        pairs = pairs.assign(kind=np.array(list(INPUTS))[pairs["kind"]], exact=False)
        heads = heads.assign(site=np.array(SITES)[heads["site"]], exact=False)
        return heads, pairs.query("from_layer < to_layer").reset_index(drop=True)

    def _exactly(
        self, what: str, trials: pd.DataFrame, change: Callable[[Runs, Any], Tensor]
    ) -> pd.DataFrame:
        """Each trial adds its `change` to the output of the head in its `layer` and `head`."""
        trials, gains = trials.sort_values("layer", kind="stable"), Mean()
        if trials.empty:
            return trials.assign(effect=0.0, error=0.0)
        for runs in self._runs(what):
            by_layer = groupby(records(trials), lambda trial: trial.layer)
            gains.add(
                torch.cat(
                    [
                        runs.gains(n, [(x.head, change(runs, x)) for x in some])
                        for n, some in by_layer
                    ]
                )
            )
        return trials.assign(
            **{name: x.numpy(force=True) for name, x in self._shares(gains).items()}
        )

    def sites(self, chosen: pd.DataFrame) -> pd.DataFrame:
        return self._exactly(
            "heads", chosen, lambda runs, x: runs.change(x.layer, x.site)[:, x.head]
        )

    def edges(self, chosen: pd.DataFrame) -> pd.DataFrame:
        def change(runs: Runs, x: Any) -> Tensor:
            return runs.edge_change(x.kind, Head(x.from_layer, x.from_head), Head(x.layer, x.head))

        targets = chosen.assign(layer=chosen["to_layer"], head=chosen["to_head"])
        return self._exactly("edges", targets, change)

    def positions(self, chosen: pd.DataFrame) -> pd.DataFrame:
        def change(runs: Runs, x: Any) -> Tensor:
            here: Tensor = torch.arange(runs.at.shape[1]).flip(0) == x.from_end
            return runs.change(x.layer, "output")[:, x.head] * here[:, None]

        return self._exactly("positions", chosen, change)

    def kept(self, circuit: list[Head]) -> tuple[float, Head]:
        """The share of the gap that these heads keep, and the head that would add most to it."""
        arch, heads, gains = self.model.arch, self.model.arch.heads(), Mean()
        inside = torch.tensor([head in circuit for head in heads])
        mask = inside.float().requires_grad_()
        for rows in self.chunks:
            runs = self._only or Runs(self.model, rows)
            with torch.enable_grad():
                shares = runs.kept(mask.view(arch.n_layers, -1)) / self.gap
                shares.sum().backward()
            gains.add(shares.detach())
        assert mask.grad is not None
        return float(gains.value), heads[int(mask.grad.masked_fill(inside, -torch.inf).argmax())]
