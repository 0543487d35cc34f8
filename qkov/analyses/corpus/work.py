"""Count the corpus's tokens, and run the model once over windows from all through it."""

from collections.abc import Iterator

import torch
from jaxtyping import Float, Int
from torch import Tensor

from qkov.analyses.corpus.params import CorpusParams
from qkov.analyses.corpus.raw_trust import RawTrust
from qkov.analyses.corpus.scan import scan
from qkov.analyses.corpus.tables import ATTENTION, FOLLOWERS, FREQUENCIES, HEADS, WINDOWS
from qkov.circuits.factors import Factors
from qkov.models.run.model import Model, batches
from qkov.runtime.progress import progress
from qkov.store.table import Rows, long_form

PRIOR_TOKENS = 10_000  # the model's mean prediction counts as this many tokens of text
TRACED_TOKENS = 512  # a trace holds every layer's patterns


def _by_distance(pattern: Float[Tensor, "head pos pos"]) -> Float[Tensor, "head distance"]:
    """The sum of each diagonal."""
    positions = torch.arange(pattern.shape[-1])
    source_at = positions[:, None] - positions  # [destination, distance]
    by_dest = pattern.gather(-1, source_at.clamp(min=0).expand_as(pattern))
    return (by_dest * (source_at >= 0)).sum(-2)


class Totals:
    """Sums over the windows."""

    def __init__(self, model: Model, factors: Factors, length: int) -> None:
        arch = model.arch
        self.model = model
        self.prediction = torch.zeros(arch.vocab, dtype=torch.float64)
        self.by_distance = torch.zeros(arch.n_layers, arch.n_heads, length)  # with BOS left out
        self.raw_trust = RawTrust(model, factors)

    def add(self, ids: Int[Tensor, "window pos"]) -> None:
        text = slice(self.model.arch.first, None)
        trace = self.model.trace(ids, "value", "pattern", "output")
        for layer, pattern in enumerate(trace.pattern):
            self.by_distance[layer] += _by_distance(pattern[..., text, text].sum(0))
        for logits in self.model.logit_batches(trace.final):
            self.prediction += logits.softmax(-1).sum(0)
        self.raw_trust.add(ids, trace)


def analyse(model: Model, factors: Factors, params: CorpusParams) -> Iterator[Rows]:
    arch = model.arch
    vocabulary = model.vocabulary
    run_tokens = arch.resolve_auto("corpus.run_tokens", params.run_tokens)
    window = min(params.window, arch.context, run_tokens)
    files = params.files()
    text = scan(files, vocabulary, window - arch.first, run_tokens // window, params.column)
    windows = torch.tensor([vocabulary.start + ids for ids in text.windows])
    length = windows.shape[1] - arch.first
    totals = Totals(model, factors, length)
    for ids in progress("corpus", batches(windows, TRACED_TOKENS), "batch"):
        totals.add(ids)

    n_tokens = int(text.counts.sum())
    sizes = {"files": len(files), "tokens": n_tokens, "run_tokens": len(windows) * length}
    facts = {"corpus": sizes}

    mean_prediction = (totals.prediction / windows.numel()).numpy(force=True)
    p = (text.counts + PRIOR_TOKENS * mean_prediction) / (n_tokens + PRIOR_TOKENS)
    tokens = {"token_id": range(arch.vocab), "token": vocabulary.labels}
    yield FREQUENCIES.rows(tokens | {"count": text.counts, "p": p}, **facts)

    common, follower = text.followers.nonzero()
    pairs = {"source_id": text.common[common], "token_id": follower}
    yield FOLLOWERS.rows(pairs | {"count": text.followers[common, follower]}, **facts)
    yield WINDOWS.rows(long_form("window", "position", token_id=windows), **facts)

    per_window = totals.by_distance / len(windows)
    off_text = (1 - per_window.sum(-1) / length).clamp(min=0)
    on_bos = torch.zeros_like(off_text) if arch.bos is None else off_text
    yield HEADS.rows(long_form("layer", "head", bos_attention=on_bos), **facts)

    queries_reaching = length - torch.arange(length)  # so far back
    attention = per_window / queries_reaching
    yield ATTENTION.rows(long_form("layer", "head", "distance", attention=attention), **facts)
    yield totals.raw_trust.rows(**facts)
