"""The tables stage's inputs, for a random one-layer model of any size."""

import shutil
from dataclasses import replace
from pathlib import Path

import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from benchmarks.inputs import CORPUS_STATS
from qkov.core.architecture import FACTORS, Architecture
from qkov.core.atomic import write_json
from qkov.core.factors import Factors
from qkov.core.table import write_table
from qkov.core.weights import Weights, save_tensors

HEADS = 2


def write_random_model(data: Path, vocab: int, d_model: int, d_head: int) -> None:
    """What does not depend on the sizes is taken from the project's own model."""
    torch.manual_seed(0)
    factor, stats = data / FACTORS.name, data / CORPUS_STATS.name
    factor.mkdir()
    arch = replace(
        Architecture.load(), n_layers=1, n_heads=HEADS, d_model=d_model, d_head=d_head, vocab=vocab
    )
    E = torch.randn(vocab, d_model)
    W_Q, W_K, W_V, W_O = (torch.randn(1, HEADS, d_model, d_head) / d_model**0.5 for _ in range(4))
    Weights(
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
    ).save(factor)
    save_tensors(factor / "factors.safetensors", {"normed": E, "W_query": W_Q})
    about = {"layer_embedding": ["normed"], "params": Factors.load().params, "digest": "random"}
    write_json(factor / "factors.json", about)
    words = WordLevel({f"t{n}": n for n in range(vocab)}, unk_token="t0")
    Tokenizer(words).save(str(factor / "tokenizer.json"))

    shutil.copytree(CORPUS_STATS, stats)
    write_table(stats / "frequencies.parquet", "p:float", (torch.full((vocab,), 1 / vocab),), {})
