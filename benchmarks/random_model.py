"""The tables stage's inputs, for a random one-layer model of any size."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from benchmarks.inputs import CORPUS_STATS
from qkov.analyses.corpus.tables import FREQUENCIES
from qkov.core.architecture import FACTORS, Architecture
from qkov.core.circuit import Tokens
from qkov.core.factors import Factors
from qkov.core.parquet import write_tables
from qkov.core.vocabulary import Vocabulary
from qkov.core.weights import Weights

HEADS = 2


def write_random_model(data: Path, vocab: int, d_model: int, d_head: int) -> None:
    """What does not depend on the sizes is taken from the project's own model."""
    torch.manual_seed(0)
    factor, stats = data / FACTORS.name, data / CORPUS_STATS.name
    factor.mkdir()
    own = Architecture.load()
    sizes: dict[str, Any] = {"n_heads": HEADS, "d_model": d_model, "d_head": d_head, "vocab": vocab}
    arch = replace(own, layers=own.layers[:1], **sizes)
    E = torch.randn(vocab, d_model)
    W_Q, W_K, W_V, W_O = (torch.randn(1, HEADS, d_model, d_head) / d_model**0.5 for _ in range(4))
    weights = Weights(
        arch,
        W_E=E,
        W_U=torch.randn(d_model, vocab).div_(d_model**0.5),
        b_U=torch.zeros(vocab),
        W_Q=W_Q,
        W_K=W_K,
        W_V=W_V,
        W_O=W_O.mT,
        b_Q=torch.zeros(1, HEADS, d_head),
        b_K=torch.zeros(1, HEADS, d_head),
        b_O=torch.zeros(1, d_model),
        positions={},
    )
    words = Tokenizer(WordLevel({f"t{n}": n for n in range(vocab)}, unk_token="t0"))
    vocabulary, params = Vocabulary(words, arch.bos), Factors.load().params
    weights.save(factor)
    vocabulary.save(factor)
    Factors(weights, vocabulary, {"normed": Tokens(E)}, W_Q, ["normed"], params).save(factor, {})

    shutil.copytree(CORPUS_STATS, stats)
    uniform = {"token_id": range(vocab), "token": vocabulary.labels, "count": [1] * vocab}
    frequencies = FREQUENCIES.rows(uniform | {"p": [1 / vocab] * vocab})
    write_tables([frequencies], arch.origin(corpus={}), data)
