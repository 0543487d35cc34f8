"""The folder that training writes: a model that `model.name` accepts, and its card."""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from safetensors.torch import save
from tokenizers import Tokenizer

from qkov.models.train.network import Network
from qkov.models.train.recipe import BOS, Recipe
from qkov.store.atomic import write_bytes, write_json, write_text


class TrainingResult(NamedTuple):
    """How far a model was trained, and how well it does."""

    step: int
    train_tokens: int
    held_out_loss: float


def write_model(
    folder: Path, network: Network, tokenizer: Tokenizer, recipe: Recipe, result: TrainingResult
) -> None:
    config = {
        "attn_only": True,
        "n_layers": recipe.layers,
        "n_heads": recipe.heads,
        "d_model": recipe.d_model,
        "d_head": recipe.d_head,
        "n_ctx": recipe.context,
        "d_vocab": tokenizer.get_vocab_size(),
        "normalization_type": "LN",
    }
    write_bytes(folder / "model.safetensors", save(network.checkpoint()))
    write_text(folder / "tokenizer.json", tokenizer.to_str())
    write_json(folder / "tokenizer_config.json", {"bos_token": BOS})
    write_json(folder / "training.json", {"recipe": asdict(recipe), **result._asdict()})
    write_json(folder / "config.json", config)  # last: only a whole model has one


def write_card(folder: Path, recipe: Recipe, result: TrainingResult) -> None:
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in asdict(recipe).items())
    write_text(
        folder / "README.md",
        f"# A {recipe.layers}-layer attention-only model\n\n"
        f"Trained on {result.train_tokens:,} tokens, to a held-out loss of "
        f"{result.held_out_loss:.3f} nats per token.\n\n"
        f"```sh\nqkov train TEXT FOLDER {flags}\n```\n",
    )
