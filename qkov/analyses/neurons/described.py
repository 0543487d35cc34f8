"""Some neurons of one layer, as rows of the stage's tables. The API makes one neuron's so too."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from qkov.analyses.neurons.rows import NeuronTables, Reads, Writes
from qkov.analyses.neurons.schema import NEURONS, PASSAGES, READS, WRITES
from qkov.analyses.neurons.sentence import Reading, Writing, responds_to, sentence
from qkov.analyses.neurons.sureness import sureness
from qkov.circuits.arrays import Array, as_numpy
from qkov.measures.neurons import FIRING, TABLES
from qkov.store.table import Rows, labelled, long_form


def _readings(tables: NeuronTables, layer: int, neurons: list[int]) -> list[Reading]:
    labels = np.array(tables.model.vocabulary.labels, dtype=object)
    own = tables.survey.layers[layer]
    windows, positions = own.places[neurons, :, None].unbind(-1)
    pairs = labels[as_numpy(tables.survey.ids[windows, positions + torch.tensor([-1, 0])])]
    fired = as_numpy(own.sign[neurons, None] * own.peaks[neurons] > FIRING)
    columns = (own.trust[neurons].tolist(), own.shares[neurons].tolist(), pairs, fired)
    return [
        Reading(trust, dict(zip(TABLES, shares, strict=True)), places[is_firing].tolist())
        for trust, shares, places, is_firing in zip(*columns, strict=True)
    ]


def responses(tables: NeuronTables, layer: int, neurons: list[int]) -> list[str]:
    """What each of these neurons responds to, in a few words."""
    return list(map(responds_to, _readings(tables, layer, neurons)))


class Described(NamedTuple):
    """Some neurons of one layer."""

    tables: NeuronTables
    layer: int
    neurons: list[int]
    reads: Reads
    writes: Writes

    @classmethod
    def of(cls, tables: NeuronTables, layer: int, neurons: list[int], k: int) -> "Described":
        reads, writes = tables.reads(layer, neurons, k), tables.writes(layer, neurons, k)
        return cls(tables, layer, neurons, reads, writes)

    def _writings(self) -> Iterator[Writing]:
        labels = np.array(self.tables.model.vocabulary.labels, dtype=object)
        written, is_clear = labels[as_numpy(self.writes.ids)], as_numpy(self.writes.is_clear)
        signs = self.tables.survey.layers[self.layer].sign.tolist()
        run = sureness(self.tables, self.layer, self.neurons)
        for neuron, tokens, clear in zip(self.neurons, written, is_clear, strict=True):
            raises, lowers = [list(tokens[way][clear[way]]) for way in range(2)][
                :: int(signs[neuron])
            ]
            yield Writing(raises, lowers, *run.get(neuron, [math.nan] * 2))

    def _long(self, *axes: str, **arrays: Array) -> dict[str, Array]:
        """Columns for arrays whose first axis is the neurons, and whose last is the rank."""
        columns = long_form("neuron", *axes, "rank", **arrays)
        columns["neuron"] = np.array(self.neurons)[columns["neuron"]]
        columns["rank"] += 1
        if "token_id" in columns:
            labels = pa.array(self.tables.model.vocabulary.labels)
            columns["token"] = labelled(labels, columns["token_id"])
        return columns | {"layer": np.full(len(columns["rank"]), self.layer)}

    def _neuron_rows(self) -> Rows:
        own = self.tables.survey.layers[self.layer]
        readings = _readings(self.tables, self.layer, self.neurons)
        writings = list(self._writings())
        measured = {
            "frequency": own.frequency,
            "peak": own.peaks[:, 0],
            "high": own.high,
            "trust": own.trust,
        }
        measured |= {f"{name}_share": own.shares[:, place] for place, name in enumerate(TABLES)}
        return NEURONS.rows(
            {
                "layer": [self.layer] * len(self.neurons),
                "neuron": self.neurons,
                **{name: values[self.neurons] for name, values in measured.items()},
                "spread": self.writes.spread,
                "entropy_change": [one.entropy_change for one in writings],
                "same_top": [one.same_top for one in writings],
                "responds_to": list(map(responds_to, readings)),
                "sentence": list(map(sentence, readings, writings)),
            }
        )

    def _passage_rows(self) -> Rows:
        own = self.tables.survey.layers[self.layer]
        windows, positions = own.places[self.neurons].unbind(-1)
        columns = self._long(window=windows, position=positions, activation=own.peaks[self.neurons])
        around = as_numpy(own.around[self.neurons])
        lists = pa.FixedSizeListArray.from_arrays(around.ravel(), around.shape[-1])
        return PASSAGES.rows(columns | {"around": lists})

    def _read_rows(self) -> Rows:
        scores, ids = (torch.stack(part, dim=1) for part in zip(*self.reads.values(), strict=True))
        columns = self._long("table", score=scores, token_id=ids)
        inputs, tables = map(pa.array, zip(*self.reads, strict=True))
        names = {"input": inputs.take(columns["table"]), "table": tables.take(columns["table"])}
        return READS.rows(
            columns | {name: text.dictionary_encode() for name, text in names.items()}
        )

    def _write_rows(self) -> Rows:
        scores, ids, is_clear, _ = self.writes
        columns = self._long("lowers", score=scores, token_id=ids, clear=is_clear)
        return WRITES.rows(columns | {"rank": columns["rank"] * (1 - 2 * columns["lowers"])})

    def rows(self) -> list[Rows]:
        """Each table has the neurons in their order, with as many rows for each."""
        return [self._neuron_rows(), self._passage_rows(), self._read_rows(), self._write_rows()]
