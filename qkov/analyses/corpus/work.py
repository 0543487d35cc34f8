from collections.abc import Iterator

import torch
from torch import Tensor

from qkov.analyses.corpus.params import KEY, CorpusParams
from qkov.analyses.corpus.scan import scan
from qkov.analyses.corpus.tables import ATTENTION, FOLLOWERS, FREQUENCIES, HEADS, WINDOWS
from qkov.models.run.model import Model, batches
from qkov.runtime.progress import progress
from qkov.store.digest import unchanged
from qkov.store.table import Rows, long_form

PRIOR_TOKENS = 10_000  # the model's mean prediction counts as this many tokens of text


def _measure(model: Model, windows: Tensor) -> tuple[Tensor, Tensor]:
    """The mean prediction, and each head's total attention at each distance, per window."""
    arch, first = model.arch, model.arch.first
    prediction = torch.zeros(arch.vocab, dtype=torch.float64)
    by_distance = torch.zeros(arch.n_layers, arch.n_heads, windows.shape[1] - first)

    def add_up(layer: int, pattern: Tensor) -> None:
        total = pattern.sum(0)[:, first:, first:]
        steps = [total.diagonal(-back, -2, -1).sum(-1) for back in range(total.shape[-1])]
        by_distance[layer] += torch.stack(steps, dim=-1)

    for ids in progress("corpus", batches(windows, 512), "batch"):
        for logits in model.predictions(model(ids, pattern=add_up)):
            prediction += logits.softmax(-1).sum(0)
    return prediction / windows.numel(), by_distance / len(windows)


def analyse(model: Model, params: CorpusParams) -> Iterator[Rows]:
    arch, vocabulary = model.arch, model.vocabulary
    run_tokens = arch.amount("corpus.run_tokens", params.run_tokens)
    window = min(params.window, arch.context, run_tokens)
    with unchanged(params.files, KEY) as inputs:
        files = params.files()
        params.size()
        text = scan(files, vocabulary, window - arch.first, run_tokens // window, params.column)
        windows = torch.tensor([vocabulary.start + ids for ids in text.windows])
        prediction, by_distance = _measure(model, windows)

    total, length = int(text.counts.sum()), by_distance.shape[-1]
    p = (text.counts + PRIOR_TOKENS * prediction.numpy(force=True)) / (total + PRIOR_TOKENS)
    on_bos = (1 - by_distance.sum(-1) / length).clamp(min=0) * arch.first
    reaching = torch.arange(length, 0, -1)  # the queries that reach so far back
    rows, followers = text.followers.nonzero()
    tokens = {"token_id": range(arch.vocab), "token": vocabulary.labels}
    pairs = {"source_id": text.common[rows], "token_id": followers}
    sizes = {"files": len(files), "tokens": total, "run_tokens": len(windows) * length}
    for table, data in {
        FREQUENCIES: tokens | {"count": text.counts, "p": p},
        FOLLOWERS: pairs | {"count": text.followers[rows, followers]},
        WINDOWS: long_form("window", "position", token_id=windows),
        HEADS: long_form("layer", "head", bos_attention=on_bos),
        ATTENTION: long_form("layer", "head", "distance", attention=by_distance / reaching),
    }.items():
        yield table.rows(data, corpus=sizes, **inputs)
