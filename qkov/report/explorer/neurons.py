"""What the pages of neurons and MLPs show.

There are too many neurons to load at once, so their pages go into *shards*. So do the lists of the
neurons that read and raise each token.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qkov.measures.neurons import AFTER, BEFORE, TABLES, TRUSTED
from qkov.report.explorer.rows import SHARD_TOKENS
from qkov.report.explorer.values import JsObject, plain, rounded, script, with_visible
from qkov.report.tokens import visible
from qkov.store.atomic import write_bytes
from qkov.store.run import Run, neuron_names

SHARDS = "neurons/shards"
SHARD_NEURONS = 256
PASSAGES_SHOWN = 4
TOKENS_SHOWN = 8
SHADES = 9  # of an activation, from 0 to the neuron's peak
NO_TOKEN = -1
NEURONS_FOR_A_TOKEN = 8
LISTED_IN_AN_MLP = 100


class NeuronRows(NamedTuple):
    """Of the stage's tables, by their names there. Each has as many rows for every neuron."""

    neurons: pd.DataFrame
    passages: pd.DataFrame
    reads: pd.DataFrame
    writes: pd.DataFrame

    def by_neuron(self, column: "pd.Series[Any]", *axes: int) -> NDArray[Any]:
        return column.to_numpy().reshape(len(self.neurons), *axes, -1)


def _passages(rows: NeuronRows, windows: NDArray[np.int64]) -> list[list[object]]:
    """For each neuron, lists of: the activation, the tokens, and their shades as one string."""
    columns = ("window", "position", "activation")
    window, position, activation = (
        rows.by_neuron(rows.passages[one])[:, :PASSAGES_SHOWN] for one in columns
    )
    padded = np.pad(windows, ((0, 0), (BEFORE, AFTER)), constant_values=NO_TOKEN)
    ids = padded[window[..., None], position[..., None] + np.arange(BEFORE + 1 + AFTER)]
    around = np.stack(rows.passages["around"].tolist()).reshape(len(ids), -1, ids.shape[-1])
    peaks = np.where(activation[:, :1, None], activation[:, :1, None], 1)
    shades = (SHADES * around[:, :PASSAGES_SHOWN] / peaks).round().clip(0, SHADES)
    digits = (ord("0") + shades).astype(np.uint8).view(f"S{ids.shape[-1]}")[..., 0].astype(str)
    by_neuron = zip(rounded(activation, 2), ids.tolist(), digits.tolist(), strict=True)
    return [list(zip(*own, strict=True)) for own in by_neuron]


def _entries(rows: NeuronRows, table: pd.DataFrame, n_lists: int) -> tuple[Any, Any]:
    """Ids and scores, by neuron and by list."""
    ids, scores = (
        rows.by_neuron(table[one], n_lists)[..., :TOKENS_SHOWN] for one in ("token_id", "score")
    )
    return ids.tolist(), rounded(scores, 2)


def neuron_pages(rows: NeuronRows, windows: NDArray[np.int64]) -> Iterator[JsObject]:
    """With short keys, since these are most of the explorer's size. neuron.js names them."""
    n_read = len(TABLES) * rows.reads["input"].nunique()
    read_ids, read_scores = _entries(rows, rows.reads, n_read)
    written_ids, written_scores = _entries(rows, rows.writes, 2)
    n_clear = rows.by_neuron(rows.writes["clear"], 2).sum(-1).tolist()
    shares = rounded(rows.neurons[[f"{name}_share" for name in TABLES]], 2)
    numbers = rounded(rows.neurons[["trust", "peak", "high", "frequency"]], 4)
    for place, passages in enumerate(_passages(rows, windows)):
        is_trusted = rows.neurons["trust"].iloc[place] >= TRUSTED
        written = zip(written_ids[place], written_scores[place], n_clear[place], strict=True)
        yield {
            "n": numbers[place],
            "s": visible(rows.neurons["sentence"].iloc[place], spaces=False),
            "p": passages,
            "r": [shares[place], read_ids[place], read_scores[place]] if is_trusted else None,
            "w": [(ids[:count], scores[:count]) for ids, scores, count in written],
        }


def _strongest_by_token(entries: pd.DataFrame) -> pd.DataFrame:
    by_size = entries.sort_values("score", key=abs, ascending=False, kind="stable")
    return by_size.groupby("token_id").head(NEURONS_FOR_A_TOKEN)


def _for_tokens(rows: NeuronRows) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The entries by which a layer's neurons read a token, and raise one, when they fire."""
    neurons = rows.neurons.set_index("neuron")
    reads, writes = rows.reads, rows.writes
    is_first = (reads["table"] == TABLES[0]) & (reads["input"] == reads["input"].iloc[0])
    is_trusted = reads["neuron"].map(neurons["trust"]) >= TRUSTED
    raises = writes["rank"] * writes["neuron"].map(neurons["peak"]) > 0
    columns = ["token_id", "layer", "neuron", "score"]
    return reads.loc[is_first & is_trusted, columns], writes.loc[writes["clear"] & raises, columns]


def _token_shards(reading: pd.DataFrame, raising: pd.DataFrame, vocab: int) -> Iterator[JsObject]:
    """By token id: the neurons that read it and those that raise it, as layer, neuron and score."""
    shards: list[dict[int, Any]] = [{} for _ in range(math.ceil(vocab / SHARD_TOKENS))]
    for side, entries in enumerate(map(_strongest_by_token, (reading, raising))):
        for token, layer, neuron, score in entries.itertuples(index=False):
            lists = shards[token // SHARD_TOKENS].setdefault(token, ([], []))
            lists[side].append((layer, neuron, round(abs(score), 2)))
    return iter(shards)


def _mlp_page(rows: NeuronRows) -> JsObject:
    """Its neurons that tables describe best, and those that write most."""
    neurons = rows.neurons.assign(name=neuron_names(rows.neurons))
    clear = rows.writes["score"].abs().where(rows.writes["clear"], 0)
    neurons["written"] = rows.by_neuron(clear).max(1) * neurons["peak"].abs()
    neurons["described"] = (
        neurons["trust"].where(neurons["trust"] >= TRUSTED, 0) * neurons["peak"].abs()
    )

    def first_by(column: str) -> list[JsObject]:
        best = neurons[neurons[column] > 0].nlargest(LISTED_IN_AN_MLP, column)
        return with_visible(
            best[["name", "sentence"]].assign(trust=rounded(best["trust"], 2)), "sentence"
        )

    return {"described": first_by("described"), "writing": first_by("written")}


def _pieces(run: Run) -> Iterator[tuple[str, object]]:
    layers = run.table("neurons/layers")["layer"].tolist()
    if not layers:
        return
    text = run.table("describe/windows")
    windows = text.pivot(index="window", columns="position", values="token_id").to_numpy()
    for_tokens = []
    for layer in layers:
        rows = NeuronRows(
            *(run.rows(f"neurons/{name}", layer=[layer]) for name in NeuronRows._fields)
        )
        pages = list(neuron_pages(rows, windows))
        for start in range(0, len(pages), SHARD_NEURONS):
            yield f"neurons-{layer}-{start // SHARD_NEURONS}", pages[start : start + SHARD_NEURONS]
        yield f"mlp-{layer}", _mlp_page(rows)
        for_tokens.append(_for_tokens(rows))
    reading, raising = (pd.concat(list(side)) for side in zip(*for_tokens, strict=True))
    for number, shard in enumerate(_token_shards(reading, raising, run.arch.vocab)):
        yield f"token-neurons-{number}", shard


def write_shards(run: Run) -> None:
    for name, piece in _pieces(run):
        write_bytes(run.data / SHARDS / f"{name}.js", script(name, piece))


def neurons_overview(run: Run) -> JsObject:
    layers = run.table("neurons/layers")
    return {"shard": SHARD_NEURONS, "layers": plain(layers), "trusted": TRUSTED}


def with_responses(run: Run, rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """With what each neuron that this column names responds to, if its layer is described."""
    if run.table("neurons/layers").empty:
        return rows.assign(responds_to=None)
    return rows.assign(
        responds_to=rows[column].map(run.table("neurons/neurons").set_index("name")["responds_to"])
    )
