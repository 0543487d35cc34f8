"""A model in memory, written out as a folder of the kind that qkov loads. It is only read.

A TransformerLens bridge splits fused matrices, and may have folded its norms. Its present weights
are put together again under their published names, and `faithful` checks the result.
"""

import copy
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from qkov.analyses.factor.params import FactorParams
from qkov.analyses.factor.work import store_factors
from qkov.api.faithful import (
    WRAPPER,
    refusal,
    require_own_code,
    require_same_logits,
    savable_config,
)
from qkov.api.opened import MODEL
from qkov.api.unwrapping import require_readable, unwrapped
from qkov.circuits.architecture import FACTORS
from qkov.models.fetch.files import KEY
from qkov.models.fetch.layout import files_in, model_files, switch_off_bos
from qkov.models.load.published import empty_model
from qkov.models.run.model import Model
from qkov.params.reading import parse
from qkov.runtime.errors import QkovError
from qkov.runtime.progress import quiet_transformers
from qkov.runtime.settings import plain_settings
from qkov.store.atomic import write_json
from qkov.store.digest import digest_of
from qkov.store.tensors import save_tensors

FUSED = ("c_attn", "query_key_value", "qkv_proj")
NATIVE = "TransformerLensNative"
NATIVE_SETTINGS = (
    *("n_layers", "n_heads", "d_model", "d_head", "n_ctx", "d_vocab", "attn_only", "eps"),
    *("normalization_type", "positional_embedding_type"),
)


def _from_origin(kind: Any, network: Any) -> Any:
    """The tokenizer or config of the files that a model came from, if they can be had."""
    if origin := getattr(network, "name_or_path", ""):
        commit = getattr(network.config, "_commit_hash", None)
        with suppress(OSError, ValueError):
            return kind.from_pretrained(origin, revision=commit, trust_remote_code=False)
    return None


def _own_tokenizer(given: Any, network: Any) -> object:
    """TransformerLens and nnsight keep one. A transformers model knows only where it came from."""
    tokenizer = getattr(given, "tokenizer", None)
    if tokenizer is None:
        tokenizer = _from_origin(AutoTokenizer, network)
        if tokenizer is None or len(tokenizer) <= len(tokenizer.all_special_ids):  # no files
            raise QkovError(
                "This model has no tokenizer that can be found. Give one as tokenizer=."
            )
    if published := _from_origin(AutoConfig, network):
        rows = len(network.get_input_embeddings().weight)
        if rows not in (len(tokenizer), published.get_text_config().vocab_size):
            raise QkovError(
                f"This model's embedding was resized to {rows:,} rows, but the tokenizer that it "
                f"came with has {len(tokenizer):,} tokens. Give the present one as tokenizer=."
            )
    return tokenizer


def _write_tokenizer(tokenizer: Any, folder: Path) -> None:
    if isinstance(tokenizer, PreTrainedTokenizerBase):
        tokenizer.save_pretrained(folder)
    elif isinstance(tokenizer, Tokenizer):
        tokenizer.save(str(folder / "tokenizer.json"))
    else:
        raise QkovError(
            f"tokenizer is a {type(tokenizer).__name__}. Give one of transformers or tokenizers."
        )


def _write_transformers(model: Any, folder: Path) -> None:
    twin = copy.copy(model)  # which shares the weights. Saving writes into the config
    twin.config = savable_config(model.config)
    twin.generation_config = GenerationConfig()  # the model's own may be one that saving refuses
    twin.save_pretrained(folder)


def _native_tensors(bridge: Any) -> dict[str, Tensor]:
    """In TransformerLens's older layout."""
    tensors = {"embed.W_E": bridge.W_E, "pos_embed.W_pos": bridge.W_pos}
    tensors |= {"unembed.W_U": bridge.W_U, "unembed.b_U": bridge.b_U}
    for name in ("W_Q", "W_K", "W_V", "W_O", "b_Q", "b_K", "b_V", "b_O"):
        for layer, tensor in enumerate(getattr(bridge, name)):
            tensors[f"blocks.{layer}.attn.{name}"] = tensor
    for name, tensor in bridge.state_dict().items():
        module, _, kind = name.rpartition(".")
        if module.endswith(("ln1", "ln_final")):
            tensors[f"{module}.{kind[0]}"] = tensor  # w or b
    return tensors


def _fused(state: dict[str, Tensor], name: str, config: Any) -> Tensor:
    """The bridge runs a query, a key and a value matrix, and leaves the fused one as it was."""
    attention, _, kind = name.rsplit(".", 2)
    parts = [state[f"{attention}.{part}.{kind}"] for part in "qkv"]
    if config.model_type == "gpt_neox":  # which keeps each head's three together
        by_head = [part.unflatten(0, (config.num_attention_heads, -1)) for part in parts]
        return torch.stack(by_head, dim=1).flatten(0, 2)
    return torch.cat(parts).t() if config.model_type == "gpt2" else torch.cat(parts)


def _published_tensors(bridge: Any, config: Any) -> dict[str, Tensor]:
    own = bridge.original_model.state_dict()
    state = {name.replace(WRAPPER, ""): tensor for name, tensor in own.items()}
    return {
        name: _fused(state, name, config) if name.split(".")[-2] in FUSED else state[name]
        for name in empty_model(config).state_dict()
    }


def _moved_bias(bridge: Any) -> Tensor | None:
    """Folding moves the final norm's bias onto the logits, where most models have none."""
    if bridge.cfg.architecture == NATIVE:
        return None
    has_own = empty_model(bridge.original_model.config).get_output_embeddings().bias is not None
    return None if has_own else bridge.b_U.detach().float().cpu()


def _write_bridge(bridge: Any, folder: Path) -> None:
    if bridge.cfg.architecture == NATIVE:
        if not bridge.cfg.attn_only:
            raise QkovError(
                "Of models built in TransformerLens itself, qkov reads those with no MLPs. Build "
                "this one in transformers instead."
            )
        write_json(
            folder / "config.json", {key: getattr(bridge.cfg, key) for key in NATIVE_SETTINGS}
        )
        tensors = _native_tensors(bridge)
    else:
        config = savable_config(bridge.original_model.config)
        config.tie_word_embeddings = False  # since folding changes one and not the other
        config.save_pretrained(folder)
        try:
            tensors = _published_tensors(bridge, config)
        except KeyError as missing:
            raise refusal(f"it has no tensor {missing}") from None
    save_tensors(folder / "model.safetensors", {name: t.clone() for name, t in tensors.items()})


@plain_settings()
@torch.no_grad()
@quiet_transformers()
def store_model(
    given: Any, tokenizer: object, embedding: str, project: Path, bos: bool = True
) -> None:
    """Its files and factors, which are known to give the model's own logits."""
    params = parse({"embedding": embedding}, FactorParams, Path("from_model"))
    model = unwrapped(given)
    is_bridge = hasattr(model, "original_model") and hasattr(model, "cfg")
    if not is_bridge and not isinstance(model, PreTrainedModel):
        raise QkovError(
            f"from_model was given a {type(model).__name__}. Give a model's name or folder, a "
            "transformers model, or a TransformerLens bridge."
        )
    network = model.original_model if is_bridge else model
    require_readable(network)
    require_own_code(model, network)

    folder = project / MODEL
    folder.mkdir(parents=True)
    _write_tokenizer(_own_tokenizer(given, network) if tokenizer is None else tokenizer, folder)
    (_write_bridge if is_bridge else _write_transformers)(model, folder)
    if not bos or (is_bridge and model.cfg.default_prepend_bos is False):
        switch_off_bos(folder)

    origin = model.cfg.model_name if is_bridge else model.name_or_path
    name = f"{Path(origin or type(model).__name__).name}, in memory"
    try:
        files = files_in(folder, partial(model_files, name))
        write_json(folder / "source.json", {"name": name, "sha256": digest_of(files.values())})
        store_factors(folder, project / FACTORS, params, _moved_bias(model) if is_bridge else None)
    except QkovError as error:  # the loader's messages name a project's key, or this folder
        raise QkovError(str(error).replace(KEY, "from_model").replace(str(folder), name)) from None
    require_same_logits(model, network, Model.load(project / FACTORS))
