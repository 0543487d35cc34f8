"""The rough size of a full run or of an explanation, and whether this machine has room for it.

It follows from the model's sizes, which come from its config alone.
"""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from huggingface_hub import constants

from qkov.catalogue import tables
from qkov.models.fetch.files import local_folder
from qkov.models.fetch.hub import cached_snapshot, peek
from qkov.models.fetch.layout import ADAPTER_CONFIG, WEIGHT_ENDINGS, resolve_alias
from qkov.models.fetch.refusals import is_legacy, refusal, text_part
from qkov.params.scaling import GPT2_WEIGHTS
from qkov.runtime.errors import QkovError
from qkov.store.parquet import DATA
from qkov.store.stored import read_json

Config = Mapping[str, object]
GATED = ("silu", "gelu_pytorch_tanh")  # the activations that come with a third matrix

# Straight lines through two measured runs, in bytes. GPT-2 took 3.3 GB of memory and 3.5 GB of
# disk, and SmolLM2-1.7B took 9.2 GB and 15 GB. A result is on disk twice: in data/ and DVC's cache.
BASE_MEMORY = 2.85e9
MEMORY_PER_WEIGHT = 3.7
BASE_DISK = 2.3e9
DISK_PER_WEIGHT = 7.3
DISK_PER_ROW = 16
# The same for the first `qkov explain`. gpt2-medium took 5.7 GB of memory, and SmolLM2-1.7B 9.9.
# On disk the download is there twice, in the hub's cache and in qkov's, with 1.7 and 3.5 GB more.
LIBRARIES_MEMORY = 1.2e9
WORKING_MEMORY = 3.4e9  # this and WORKING_DISK grow with the model, as far as gpt2-medium's size
WORKING_DISK = 1.25e9
MEDIUM_WEIGHTS = 355e6
EXPLAINING_MEMORY_PER_WEIGHT = 3.1
EXPLAINING_DISK_PER_WEIGHT = 1.3

DVC_CACHE = Path(".dvc/cache")
CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int  # in each layer
    vocab: int
    attention_only: bool
    weights: int  # less biases, norms and positions


def _settings_file(name: str, revision: str, file_name: str) -> Path | None:
    if folder := local_folder(name):
        return folder / file_name if (folder / file_name).is_file() else None
    repo = resolve_alias(name)
    cached = cached_snapshot(repo, revision) / file_name
    return cached if cached.is_file() else peek(repo, revision, file_name)


def config_file(name: str, revision: str) -> Path | None:
    """A model's, or an adapter's base model's. None unless it is at hand or within reach."""
    if own := _settings_file(name, revision, "config.json"):
        return own
    adapter_file = _settings_file(name, revision, ADAPTER_CONFIG)
    adapter = read_json(adapter_file) if adapter_file else {}
    if base := adapter.get("base_model_name_or_path"):
        return _settings_file(str(base), adapter.get("revision") or "main", "config.json")
    return None


def _size(config: Config, *names: str) -> int | None:
    """Families have different names for one size."""
    for name in names:
        size = config.get(name)
        if isinstance(size, int):
            return size
    return None


def _attention_weights(config: Config, d_model: int, heads: int) -> int:
    """In one layer. Heads may share their keys and values."""
    d_head = _size(config, "d_head", "head_dim") or d_model // heads
    key_heads = _size(config, "num_key_value_heads") or (1 if config.get("multi_query") else heads)
    return 2 * (heads + key_heads) * d_model * d_head


def _mlp_weights(config: Config, d_model: int) -> int:
    """In one layer."""
    d_mlp = _size(config, "moe_intermediate_size", "intermediate_size", "n_inner", "ffn_dim")
    activation = config.get("hidden_activation", config.get("hidden_act"))
    matrices = 3 if activation in GATED else 2
    experts = _size(config, "num_local_experts", "num_experts", "n_routed_experts") or 1
    return experts * matrices * d_model * (d_mlp or 4 * d_model)


def _shape(config: Config) -> Shape | None:
    """None if the config leaves out a size."""
    config = text_part(config)
    layers = _size(config, "n_layers", "n_layer", "num_hidden_layers", "num_layers")
    heads = _size(config, "n_heads", "n_head", "num_attention_heads", "num_heads")
    d_model = _size(config, "d_model", "n_embd", "hidden_size")
    vocab = _size(config, "d_vocab", "vocab_size")
    if layers is None or not heads or d_model is None or vocab is None:
        return None

    attention_only = is_legacy(config)
    layer_weights = _attention_weights(config, d_model, heads)
    if not attention_only:
        layer_weights += _mlp_weights(config, d_model)
    is_tied = config.get("tie_word_embeddings", not attention_only)
    embedding_weights = (1 if is_tied else 2) * vocab * d_model
    return Shape(layers, heads, vocab, attention_only, layers * layer_weights + embedding_weights)


def _with_defaults(config: Config) -> Config:
    """With the family's value for each setting that it leaves out."""
    from transformers import AutoConfig  # which takes seconds

    try:
        return dict(AutoConfig.for_model(**config).to_dict())
    except Exception as error:  # each family checks its settings in its own way
        problem = " ".join(str(error).split())
        raise QkovError(
            f"params.yaml: model.name: transformers cannot read its config.json ({problem:.200}). "
            "Restore that file."
        ) from None


def read_shape(config: Config) -> Shape:
    shape = _shape(config)
    if shape is None and "model_type" in config:
        shape = _shape(_with_defaults(config))
    if shape is None:
        raise QkovError(
            "params.yaml: model.name: its config.json does not give its layers, heads, width and "
            "vocabulary. Choose a model of a kind that docs/models.md lists."
        )
    return shape


class Size(NamedTuple):
    memory: float
    disk: float
    rows: int

    @property
    def summary(self) -> str:
        return (
            f"A full run takes roughly {self.memory / 1e9:.1f} GB of memory and "
            f"{max(0.1, self.disk / 1e9):.1f} GB of disk, for {self.rows:,} table rows."
        )


def rough_size(weights: int, rows: int) -> Size:
    memory = BASE_MEMORY + MEMORY_PER_WEIGHT * weights
    base_share = min(1, weights / GPT2_WEIGHTS)  # all of a tiny model's results are small
    disk = BASE_DISK * base_share + DISK_PER_WEIGHT * weights + DISK_PER_ROW * rows
    return Size(memory, disk, rows)


def before_download(name: str, revision: str) -> str:
    """What explaining with a model takes. Empty if its weights are here, or its size is unknown."""
    file = config_file(name, revision)
    if file is None or any(one.suffix in WEIGHT_ENDINGS for one in file.parent.iterdir()):
        return ""
    config = read_json(file)
    shape = _shape(config)
    if shape is None or refusal(config) or not file.is_relative_to(constants.HF_HUB_CACHE):
        return ""
    is_short = "16" in str(config.get("dtype") or config.get("torch_dtype"))
    download = shape.weights * (2 if is_short else 4)
    share = min(1, shape.weights / MEDIUM_WEIGHTS)
    memory = LIBRARIES_MEMORY + share * WORKING_MEMORY
    memory += EXPLAINING_MEMORY_PER_WEIGHT * shape.weights
    disk = 2 * download + share * WORKING_DISK + EXPLAINING_DISK_PER_WEIGHT * shape.weights
    free = shutil.disk_usage(file).free
    return (
        f"{name} is a download of {download / 1e9:.1f} GB. It needs roughly {memory / 1e9:.1f} GB "
        f"of memory and {disk / 1e9:.1f} GB of disk, and this machine has "
        f"{machine_memory() / 1e9:,.0f} and {free / 1e9:,.0f}."
    )


def machine_memory() -> int:
    """With swap, and within a container's limit."""
    memory = psutil.virtual_memory().total
    for file in CONTAINER_LIMITS:
        limit = file.read_text().strip() if file.exists() else ""
        if limit.isdigit():  # "max" means that there is none
            memory = min(memory, int(limit))
    return int(memory + psutil.swap_memory().total)


def _disk_held() -> int:
    """The bytes that results already take, in data/ and in DVC's cache."""
    table_folders = {(DATA / table.name).parent for table in tables()}
    folders = [DATA / "model", *table_folders, DVC_CACHE]
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return sum(file.stat().st_size for file in files)


def shortfalls(size: Size) -> list[str]:
    """A warning for each thing that the machine seems to have too little of."""
    needed_and_available = {
        "memory": (size.memory, machine_memory()),
        "free disk": (size.disk - _disk_held(), shutil.disk_usage(".").free),
    }
    return [
        f"Warning: this run needs roughly {needed / 1e9:,.1f} GB of {resource}, and this machine "
        f"has {available / 1e9:,.1f}. If it fails, choose a smaller model, or a larger machine."
        for resource, (needed, available) in needed_and_available.items()
        if needed > available
    ]
