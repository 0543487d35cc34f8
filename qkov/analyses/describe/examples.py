"""The skip-trigrams that really help each head predict a text."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from qkov.analyses.describe.schema import EXAMPLES, SAMPLED_EXAMPLES
from qkov.engine.decomposition import Decomposition, at_positions
from qkov.measures.resting import Mask, is_text, mean_over
from qkov.measures.slopes import log_p_slopes
from qkov.models.run.hooks import Recording
from qkov.models.run.model import Model
from qkov.models.run.shapes import Stream, Windows
from qkov.store.table import HEAD, Rows, Table, long_form

TRIGRAM = [*HEAD, "source_id", "dest_id", "out_id"]
LEAST_GAIN = 1e-3
CONTEXT = 4  # tokens that a passage shows before its source
LONGEST_WHOLE = 24  # a passage with more tokens from source to destination loses its middle
SEARCHED_TOKENS = 4096  # of the model's own text


def gains(
    model: Model, text: Mask, recording: Recording, normed_slopes: Stream
) -> Iterator[Float[Tensor, "window head dest source"]]:
    """For each layer, how much each source raises the real next token's log-probability.

    That is to first order, straight to the logits, and beside the text's mean value. The last
    position has no next token, and so no slope of its log-probability in the normed final stream.
    """
    decomposition = Decomposition(model, recording, at_positions(slice(-1)))
    slopes = normed_slopes / decomposition.final_scale()
    for layer, values in enumerate(recording.value):
        yield decomposition.source_pushes(layer, slopes, values - mean_over(text, values))


class Examples:
    """Keeps each destination's most helpful earlier source, but no white space or resting token."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.is_readable = torch.tensor([bool(label.strip()) for label in model.vocabulary.labels])
        self.is_readable[model.vocabulary.start] = False
        self.windows: list[list[int]] = []
        self.sightings: list[pd.DataFrame] = []
        self.predicted = torch.zeros(model.arch.vocab)  # the sum of the model's predictions

    def next_token_slopes(self, ids: Windows, final: Stream) -> Stream:
        """At every position but the last. Logits are costly, so these also add to `predicted`."""
        next_tokens = ids[:, 1:].reshape(-1, 1)

        def choose(span: slice, p: Tensor) -> Tensor:
            self.predicted += p.sum(0)
            return next_tokens[span]

        with_next = final[:, :-1]
        return log_p_slopes(self.model, with_next.flatten(0, 1), choose).view_as(with_next)

    def add(self, ids: Windows, text: Mask, recording: Recording) -> None:
        normed_slopes = self.next_token_slopes(ids, recording.final)
        is_readable = self.is_readable[ids] & text
        with_its_output = is_readable[:, :-1] & self.is_readable[ids[:, 1:]]
        may_count = (with_its_output[:, :, None] & is_readable[:, None, :]).tril(-1)
        for layer, gain in enumerate(gains(self.model, text, recording, normed_slopes)):
            best_gain, sources = gain.mul_(may_count[:, None]).max(-1)
            attention = recording.pattern[layer].gather(-1, sources[..., None]).squeeze(-1)
            columns = long_form(
                "window", "head", "dest_at", gain=best_gain, source_at=sources, attention=attention
            )
            columns["window"] += len(self.windows)
            sightings = pd.DataFrame(columns | {"layer": layer})
            self.sightings.append(sightings[columns["gain"] >= LEAST_GAIN])
        self.windows += ids.tolist()

    def _passage(self, window: int, source_at: int, dest_at: int) -> str:
        ids = self.windows[window]
        decode = self.model.vocabulary.tokenizer.decode
        start = max(self.model.arch.first, source_at - CONTEXT)
        end = dest_at + 2  # after the output
        if dest_at - source_at <= LONGEST_WHOLE:
            return str(decode(ids[start:end]))
        round_source = decode(ids[start : source_at + 1 + CONTEXT])
        round_dest = decode(ids[dest_at - 2 * CONTEXT : end])
        return f"{round_source} … {round_dest}"

    def _trigrams(self) -> pd.DataFrame:
        """Each once, at the place where it helped most, with its count and its mean gain."""
        sightings = pd.concat(self.sightings).sort_values("gain", ascending=False, kind="stable")
        tokens = np.array(self.windows)
        sightings["source_id"] = tokens[sightings["window"], sightings["source_at"]]
        sightings["dest_id"] = tokens[sightings["window"], sightings["dest_at"]]
        sightings["out_id"] = tokens[sightings["window"], sightings["dest_at"] + 1]
        by_trigram = sightings.groupby(TRIGRAM, sort=False)["gain"]
        counts = by_trigram.transform("size")
        mean_gains = by_trigram.transform("mean")
        return sightings.assign(count=counts, gain=mean_gains).drop_duplicates(TRIGRAM)

    def rows(self, per_head: int, table: Table = EXAMPLES) -> Rows:
        """Repeats count, but less and less, and a source and its output are listed once."""
        trigrams = self._trigrams()
        trigrams["merit"] = trigrams["gain"] * (1 + np.log(trigrams["count"]))
        ranked = trigrams.sort_values([*HEAD, "merit"], ascending=[True, True, False])
        distinct = ranked.drop_duplicates([*HEAD, "source_id", "out_id"])
        best = distinct.groupby(list(HEAD)).head(per_head).copy()
        labels = self.model.vocabulary.labels
        for name in ("source", "dest", "out"):
            best[name] = [labels[token] for token in best[f"{name}_id"]]
        best["text"] = list(map(self._passage, best["window"], best["source_at"], best["dest_at"]))
        return table.rows(best)


def sampled_examples(model: Model, sampled: Windows, per_head: int) -> Rows:
    """Those in the first windows that the model wrote. Each is run alone, to spare memory."""
    if not len(sampled):
        return SAMPLED_EXAMPLES.rows()
    examples = Examples(model)
    for ids in sampled[: SEARCHED_TOKENS // sampled.shape[1], None]:
        recording = model.record(ids, "stream", "value", "pattern", "output")
        examples.add(ids, is_text(recording), recording)
    return examples.rows(per_head, SAMPLED_EXAMPLES)
