"""Count the corpus's tokens, and run the model once over windows from all through it."""

from collections.abc import Iterator

import torch
from jaxtyping import Int
from torch import Tensor

from qkov.analyses.corpus.params import HELD_OUT, KEY, CorpusParams
from qkov.analyses.corpus.raw_trust import RawTrust
from qkov.analyses.corpus.scan import Scan, scan
from qkov.analyses.corpus.schema import (
    ATTENTION,
    FOLLOWERS,
    FREQUENCIES,
    HEADS,
    HELD_OUT_WINDOWS,
    WINDOWS,
)
from qkov.circuits.factors import Factors
from qkov.engine.baselines import Means
from qkov.engine.edits import OUTPUT_SITES
from qkov.measures.corpus import smoothed
from qkov.measures.distances import sum_by_distance
from qkov.measures.resting import is_text, text_pairs
from qkov.models.run.model import Model, batches
from qkov.runtime.errors import QkovError
from qkov.runtime.progress import progress
from qkov.store.table import Rows, long_form

RECORDED_TOKENS = 512  # a recording holds every layer's patterns
HELD_OUT_ONE_IN = 4  # there is one held-out window for so many others, at most


class Totals:
    """Sums over the windows."""

    def __init__(self, model: Model, factors: Factors, means: Means, length: int) -> None:
        arch = model.arch
        self.model = model
        self.means = means
        self.prediction = torch.zeros(arch.vocab, dtype=torch.float64)
        self.raw_trust = RawTrust(model, factors)
        # Over the destinations and sources that are text.
        self.by_distance = torch.zeros(arch.n_layers, arch.n_heads, length)
        self.pairs_by_distance = torch.zeros(length)

    def add(self, ids: Int[Tensor, "window pos"]) -> None:
        recording = self.model.record(ids, *OUTPUT_SITES, "value", "pattern")
        text = is_text(recording)
        self.means.add(recording.values(*OUTPUT_SITES), text)
        pairs = text_pairs(text)
        self.pairs_by_distance += sum_by_distance(pairs.sum(0)).squeeze(0)
        for layer, pattern in enumerate(recording.pattern):
            self.by_distance[layer] += sum_by_distance((pattern * pairs).sum(0))
        for logits in self.model.logit_batches(recording.final):
            self.prediction += logits.softmax(-1).sum(0)
        self.raw_trust.add(ids, text, recording)


def read_corpus(model: Model, params: CorpusParams) -> tuple[Scan, Int[Tensor, "window pos"]]:
    arch = model.arch
    run_tokens = arch.resolve_auto("corpus.run_tokens", params.run_tokens)
    window = min(params.window, arch.context, run_tokens)
    length = window - arch.first
    text = scan(
        params.fitted_files(), model.vocabulary, length, run_tokens // window, params.column
    )
    return text, torch.tensor([model.vocabulary.start + ids for ids in text.windows])


def _held_out_rows(model: Model, params: CorpusParams, like: Tensor) -> Rows:
    """Windows of the documents that are held out, which are as long as the others."""
    start = model.vocabulary.start
    length = like.shape[1] - len(start)
    windows = []
    if files := params.held_out_files():
        n_windows = max(1, len(like) // HELD_OUT_ONE_IN)
        text = scan(files, model.vocabulary, length, n_windows, params.column)
        windows = [start + ids for ids in text.windows if len(ids) == length]
        if not windows:
            raise QkovError(
                f"{KEY}: {HELD_OUT}/ has fewer than the {length} tokens of one window. Add text "
                "to it, or remove it."
            )
    ids = torch.tensor(windows, dtype=torch.int64).view(-1, like.shape[1])
    return HELD_OUT_WINDOWS.rows(long_form("window", "position", token_id=ids), files=len(files))


def mean_outputs(model: Model, params: CorpusParams) -> Means:
    """Those of `analyse`, with none of its other work."""
    _, windows = read_corpus(model, params)
    means = Means()
    for ids in progress("each part's mean", batches(windows, RECORDED_TOKENS), "batch"):
        recording = model.record(ids, *OUTPUT_SITES)
        means.add(recording.values(*OUTPUT_SITES), is_text(recording))
    return means


def analyse(model: Model, factors: Factors, params: CorpusParams, means: Means) -> Iterator[Rows]:
    """It also fills `means`."""
    arch = model.arch
    vocabulary = model.vocabulary
    text, windows = read_corpus(model, params)
    yield _held_out_rows(model, params, windows)
    totals = Totals(model, factors, means, windows.shape[1])
    for ids in progress("corpus", batches(windows, RECORDED_TOKENS), "batch"):
        totals.add(ids)

    n_tokens = int(text.counts.sum())
    n_run = windows[:, arch.first :].numel()
    facts = {
        "corpus": {"files": len(params.fitted_files()), "tokens": n_tokens, "run_tokens": n_run}
    }

    mean_prediction = (totals.prediction / windows.numel()).numpy(force=True)
    p = smoothed(text.counts, mean_prediction)
    tokens = {"token_id": range(arch.vocab), "token": vocabulary.labels}
    yield FREQUENCIES.rows(tokens | {"count": text.counts, "p": p}, **facts)

    common, follower = text.followers.nonzero()
    pairs = {"source_id": text.common[common], "token_id": follower}
    yield FOLLOWERS.rows(pairs | {"count": text.followers[common, follower]}, **facts)
    yield WINDOWS.rows(long_form("window", "position", token_id=windows), **facts)

    n_queries = totals.pairs_by_distance[0]
    on_resting = (1 - totals.by_distance.sum(-1) / n_queries).clamp(min=0)
    yield HEADS.rows(long_form("layer", "head", bos_attention=on_resting), **facts)

    attention = totals.by_distance / totals.pairs_by_distance.clamp(min=1)
    attention = attention[..., :-1]  # only the first token is so far back
    yield ATTENTION.rows(long_form("layer", "head", "distance", attention=attention), **facts)
    yield totals.raw_trust.rows(**facts)
