"""A rough forecast of a full run, from the model's shape alone."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qkov.core.text import read_json
from qkov.models.fetch.refusals import is_legacy

FLOPS_PER_CORE = 38e9  # what the stages average on the machine of docs/performance.md
START_SECONDS = 70  # imports and hashing, over all the stages
BYTES_PER_ROW = 8
TASK_TOKENS = 5  # in a row, from the first that differs
NAMES = {
    "layers": ("n_layers", "n_layer", "num_hidden_layers", "num_layers"),
    "heads": ("n_heads", "n_head", "num_attention_heads", "num_heads"),
    "d_model": ("d_model", "n_embd", "hidden_size"),
    "vocab": ("d_vocab", "vocab_size"),
}


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    d_model: int
    vocab: int
    d_head: int
    attention_only: bool


def read_shape(config_file: Path) -> Shape | None:
    config = read_json(config_file)
    sizes: dict[str, Any] = {
        size: next((config[name] for name in names if name in config), None)
        for size, names in NAMES.items()
    }
    if not all(isinstance(value, int) for value in sizes.values()) or not sizes["heads"]:
        return None
    d_head = config.get("d_head") or config.get("head_dim") or sizes["d_model"] // sizes["heads"]
    return Shape(**sizes, d_head=d_head, attention_only=is_legacy(config))


def estimate(shape: Shape, params: dict[str, Any], chosen_heads: int, corpus_bytes: int) -> str:
    vocab, d_model, d_head, heads = (
        shape.vocab,
        shape.d_model,
        shape.d_head,
        shape.layers * shape.heads,
    )
    tables, corpus, induction = params["tables"], params["corpus"], params["induction"]
    embedding, attention = vocab * d_model, 4 * heads * d_model * d_head
    weights = (
        2 * embedding + attention + (0 if shape.attention_only else 8 * shape.layers * d_model**2)
    )
    sources = tables.source_count(chosen_heads, vocab)
    tokens = 2 * corpus.run_tokens + 2 * induction.length * induction.sequences * (
        induction.ablations + 2
    )
    # A patched run crosses half the layers, and the budget holds larger models to GPT-2's cost.
    patched = min(5 * heads * (weights - 2 * embedding) / 2, 3e10)
    multiplies = (
        chosen_heads * 2 * d_head * (embedding + sources * vocab)
        + sources * embedding
        + heads * 2 * d_head * (embedding + len(params["eigen"].token_ids(vocab)) * vocab / 20)
        + (tokens + 4000) * (weights - embedding)
        + (params["describe"].tokens * 3 + 8192) * (weights - embedding)
        + TASK_TOKENS * sum(task.wanted or len(task.lines) for task in params["tasks"]) * patched
        + shape.attention_only * corpus.run_tokens * (2 + 4 * shape.layers) * embedding
    )
    rows, cores = tables.rows(chosen_heads, vocab), min(os.cpu_count() or 1, 8)
    seconds = (
        START_SECONDS + 2 * multiplies / (FLOPS_PER_CORE * cores) + rows / 3e6 + corpus_bytes / 2e6
    )
    memory = 0.6e9 + 20 * weights
    # The model, its factors and the tables, each in the project and again in DVC's cache.
    disk = 2 * (4 * (weights + 4 * embedding + attention) + BYTES_PER_ROW * rows)
    return (
        f"A full run takes roughly {max(1, round(seconds / 60))} min on {cores} cores, "
        f"{memory / 1e9:.1f} GB of memory and {disk / 1e9:.1f} GB of disk, for {rows:,} table rows."
    )
