"""Which of a model's files are needed, in the Hugging Face layout and in the article's."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from qkov.core.errors import QkovError
from qkov.core.text import read_json

TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
SLOW_TOKENIZER = ("vocab.json", "merges.txt", "tokenizer.model")


def resolve_alias(name: str) -> str:
    """The hub id for a TransformerLens alias, read from its registry without the slow import."""
    spec = find_spec("transformer_lens")
    assert spec and spec.origin, "transformer_lens is a dependency"
    registry = Path(spec.origin).parent / "tools/model_registry/data/model_aliases.json"
    aliases: dict[str, list[str]] = read_json(registry)["aliases"]
    return next((repo for repo, names in aliases.items() if name.lower() in names), name)


def is_legacy(config: dict[str, Any]) -> bool:
    """The older TransformerLens layout, which the article's models and `qkov train` use."""
    return "model_type" not in config and "n_layers" in config


def tokenizer_files(names: list[str]) -> list[str]:
    main = ["tokenizer.json"] if "tokenizer.json" in names else SLOW_TOKENIZER
    found = [name for name in main if name in names]
    return found and found + [name for name in TOKENIZER_SETTINGS if name in names]


def _weight_files(names: list[str], get: Callable[[str], Path]) -> list[str]:
    for single in ("model.safetensors", "pytorch_model.bin"):
        if single in names:
            return [single]
        if (index := f"{single}.index.json") in names:
            shards = read_json(get(index)).get("weight_map", {}).values()
            return [index, *sorted({Path(shard).name for shard in shards})]
    return sorted(name for name in names if name.endswith("final.pth") and "/" not in name)[:1]


def _refusal(config: dict[str, Any]) -> str:
    classes = " ".join(config.get("architectures") or [])
    if is_legacy(config):
        return "" if config.get("attn_only") else "has MLPs in TransformerLens's older layout"
    if "model_type" not in config:
        return "has neither model_type nor n_layers in its config.json"
    if config.get("is_encoder_decoder"):
        return f"is an encoder-decoder ({config['model_type']})"
    if "ForMaskedLM" in classes or "bert" in config["model_type"]:
        return f"is an encoder ({config['model_type']})"
    return ""


def model_files(model: str, names: list[str], get: Callable[[str], Path]) -> list[str]:
    """The config, one copy of the weights, and the tokenizer if it is kept with them."""
    key = f"params.yaml: model.name: {model}"
    if "config.json" not in names:
        raise QkovError(f"{key} has no config.json. Give a whole model's folder or hub id.")
    config = read_json(get("config.json"))
    if reason := _refusal(config):
        raise QkovError(f"{key} {reason}. Choose a model of a kind that docs/models.md lists.")
    if not (weights := _weight_files(names, get)):
        raise QkovError(
            f"{key} has no weights. Add model.safetensors, pytorch_model.bin or model_final.pth."
        )
    tokenizer = tokenizer_files(names)
    if not tokenizer and not config.get("tokenizer_name"):
        raise QkovError(f"{key} has no tokenizer. Add its tokenizer.json.")
    return ["config.json", *weights, *tokenizer]
