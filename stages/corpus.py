"""Token frequencies, and attention by distance on real text."""

import numpy as np
import torch

from qkov.analyses.corpus.params import CorpusParams
from qkov.core.architecture import FACTORS
from qkov.core.corpus import CORPUS_STATS, scan
from qkov.core.digest import unchanged
from qkov.core.progress import progress
from qkov.core.stage import run_stage
from qkov.core.table import write_table
from qkov.core.vocabulary import Vocabulary
from qkov.core.weights import Weights
from qkov.models.run.attention import sum_by_distance
from qkov.models.run.model import logits
from qkov.models.run.runners import open_runner

PRIOR_TOKENS = 10_000  # the model's mean prediction counts as this many tokens of text


@torch.no_grad()
def measure(params: CorpusParams) -> None:
    weights, vocabulary, files = Weights.load(), Vocabulary.load(FACTORS), params.files()
    arch, first = weights.arch, len(vocabulary.start)
    window = min(params.window, arch.context, params.run_tokens)
    text = scan(files, vocabulary, window - first, params.run_tokens // window)
    windows = [vocabulary.start + ids for ids in text.windows]
    count, length = len(windows), len(windows[0]) - first

    run = open_runner(weights)
    prediction = torch.zeros(arch.vocab, dtype=torch.float64)
    by_distance = torch.zeros(arch.n_layers, arch.n_heads, length)
    with progress("corpus", count, "window") as bar:
        for ids in windows:
            trace = run(ids)
            prediction += logits(weights, trace.residual[-1]).softmax(-1).mean(0) / count
            for layer, pattern in enumerate(trace.pattern):
                by_distance[layer] += sum_by_distance(pattern[:, first:, first:])
            bar.update()
    on_bos = (1 - by_distance.sum(-1) / (count * length)).clamp(min=0) * first
    by_distance /= count * torch.arange(length, 0, -1)  # the queries that reach so far back

    total = int(text.counts.sum())
    p = (text.counts + PRIOR_TOKENS * prediction.numpy()) / (total + PRIOR_TOKENS)
    origin = arch.origin(corpus=params)
    origin["corpus"] = {"files": len(files), "tokens": total, "run_tokens": count * length}
    heads = arch.head_columns()
    rows, followers = text.followers.nonzero()
    tables = {
        "frequencies": (
            "token_id:int token:text count:long p:float",
            (range(arch.vocab), vocabulary.labels, text.counts, p),
        ),
        "followers": (
            "source_id:int token_id:int count:long",
            (text.common[rows], followers, text.followers[rows, followers]),
        ),
        "windows": (
            "window:int position:int token_id:int",
            (*np.indices(np.shape(windows)).reshape(2, -1), np.ravel(windows)),
        ),
        "heads": ("layer:int head:int bos_attention:float", (*heads.values(), on_bos.ravel())),
        "attention": (
            "layer:int head:int distance:int attention:float",
            (*np.indices(by_distance.shape).reshape(3, -1), by_distance.ravel()),
        ),
    }
    for name, (columns, values) in tables.items():
        write_table(CORPUS_STATS / f"{name}.parquet", columns, values, origin)


def main(params: CorpusParams) -> None:
    with unchanged(params.files, "params.yaml: corpus.path"):
        measure(params)


if __name__ == "__main__":
    run_stage("corpus", CorpusParams, main)
