"""A random model with Gemma 3's vocabulary and heads, as transformers saves one."""

import json
from pathlib import Path

import torch
from tokenizers import Tokenizer

from qkov.circuits.architecture import FACTORS


def write_random_model(folder: Path, vocab: int, d_model: int) -> None:
    """The tokenizer is the project's own model's, filled up with tokens that no text has."""
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    parts = json.loads((FACTORS / "tokenizer.json").read_bytes())
    known = parts["model"]["vocab"]
    known |= {token["content"]: token["id"] for token in parts["added_tokens"]}
    known |= {f"Ġfiller{token}": token for token in range(len(known), vocab)}
    tokenizer = Tokenizer.from_str(json.dumps(parts))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    config = AutoConfig.for_model(
        "gemma3_text",
        vocab_size=vocab,
        hidden_size=d_model,
        intermediate_size=2 * d_model,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=256,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    model.bfloat16().save_pretrained(folder)
