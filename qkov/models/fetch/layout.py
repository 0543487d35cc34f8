"""Which of a model's files are needed, in the Hugging Face layout and in the article's."""

import json
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from qkov.models.fetch.refusals import is_legacy, refusal
from qkov.runtime.errors import QkovError
from qkov.store.stored import read_json

LAST_FILE = "tokenizer_config.json"  # to be downloaded, so a tokenizer that has it is whole
TOKENIZER_SETTINGS = (
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    LAST_FILE,
)
SLOW_TOKENIZER = ("vocab.json", "merges.txt", "tokenizer.model")
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
WEIGHT_ENDINGS = (".pth", ".pt", ".safetensors", ".bin")

# Picks from a model's file names, given a way to get a file that it needs to read.
Chooser = Callable[[list[str], Callable[[str], Path]], list[str]]


def files_in(folder: Path, choose: Chooser) -> dict[str, Path]:
    names = choose([file.name for file in folder.iterdir()], folder.joinpath)
    return {name: folder / name for name in names}


def resolve_alias(name: str) -> str:
    """The hub id for a TransformerLens alias, read from its registry without the slow import."""
    spec = find_spec("transformer_lens")
    assert spec and spec.origin, "transformer_lens is a dependency"
    registry = Path(spec.origin).parent / "tools/model_registry/data/model_aliases.json"
    aliases: dict[str, list[str]] = read_json(registry)["aliases"]
    for repo, repo_aliases in aliases.items():
        if name.lower() in map(str.lower, repo_aliases):
            return repo
    return name


def switch_off_bos(folder: Path) -> None:
    """Have qkov's own copy of a model, in either layout, load with no BOS."""
    file = folder / "config.json"
    file.write_text(json.dumps(read_json(file) | {"default_prepend_bos": False}, indent=2))


def tokenizer_files(names: list[str]) -> list[str]:
    """The files among these that make a tokenizer. Settings alone make none."""
    wanted = ["tokenizer.json"] if "tokenizer.json" in names else SLOW_TOKENIZER
    essentials = [name for name in wanted if name in names]
    if not essentials:
        return []
    return essentials + [name for name in TOKENIZER_SETTINGS if name in names]


def _weight_files(names: list[str], get: Callable[[str], Path], legacy: bool) -> list[str]:
    """One copy of the weights, by the usual names first. Empty if it is not clear which."""
    for single in ("model.safetensors", "pytorch_model.bin"):
        if single in names:
            return [single]
        index = f"{single}.index.json"
        if index in names:
            shards = read_json(get(index)).get("weight_map", {}).values()
            return [index, *sorted({Path(shard).name for shard in shards})]
    others = sorted(name for name in names if name.endswith(WEIGHT_ENDINGS) and "/" not in name)
    final = [name for name in others if name.endswith("final.pth")]
    if final:
        return [final[0]]
    return others if legacy and len(others) == 1 else []


def _adapter_files(key: str, names: list[str], get: Callable[[str], Path]) -> list[str]:
    if _weight_files(names, get, legacy=False):
        raise QkovError(
            f"{key} has both an adapter and a whole model, which may have it merged already. Keep "
            "each in a folder of its own."
        )
    config = read_json(get(ADAPTER_CONFIG))
    if not config.get("base_model_name_or_path"):
        raise QkovError(f"{key}: its {ADAPTER_CONFIG} has no base_model_name_or_path. Add it.")
    if config.get("megatron_config"):  # with which peft imports any module that the file names
        raise QkovError(f"{key} is an adapter for Megatron. Merge it, and give the whole model.")
    weights = [name for name in ADAPTER_WEIGHTS if name in names]
    if not weights:
        raise QkovError(f"{key} is an adapter with no weights. Add its {ADAPTER_WEIGHTS[0]}.")
    return [ADAPTER_CONFIG, weights[0], *tokenizer_files(names)]


def model_files(model: str, names: list[str], get: Callable[[str], Path]) -> list[str]:
    """The config, one copy of the weights, and the tokenizer if it is kept with them."""
    key = f"params.yaml: model.name: {model}"
    if ADAPTER_CONFIG in names:
        return _adapter_files(key, names, get)
    if "config.json" not in names:
        raise QkovError(f"{key} has no config.json. Give a whole model's folder or hub id.")
    config = read_json(get("config.json"))
    if reason := refusal(config):
        raise QkovError(f"{key} {reason}. Choose a model of a kind that docs/models.md lists.")
    weights = _weight_files(names, get, legacy=is_legacy(config))
    if not weights:
        raise QkovError(
            f"{key} has no weights, or several files and none with a usual name. Call the one "
            "to read model.safetensors, pytorch_model.bin or model_final.pth."
        )
    tokenizer = tokenizer_files(names)
    if not tokenizer and not config.get("tokenizer_name"):
        raise QkovError(f"{key} has no tokenizer. Add its tokenizer.json.")
    return ["config.json", *weights, *tokenizer]
