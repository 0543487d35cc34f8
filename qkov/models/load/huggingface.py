"""Loading a model in the Hugging Face layout through TransformerLens."""

import gc
from pathlib import Path
from typing import Any

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformers import CONFIG_MAPPING, AutoTokenizer

from qkov.core.architecture import Architecture
from qkov.core.errors import QkovError
from qkov.core.vocabulary import Vocabulary
from qkov.core.weights import Weights
from qkov.models.fetch.layout import read_json
from qkov.models.load.checkpoint import checked_tensors
from qkov.models.load.fold import check_fit, process
from qkov.models.load.selfcheck import check_rebuild, sample_ids
from qkov.models.run.huggingface import HuggingFaceRunner, load_pretrained

# Within its window, local attention is ordinary attention, so the window serves as the context.
WINDOWS = ("sliding_window", "window_size")


def _refuse(family: str, reason: str) -> QkovError:
    return QkovError(
        f"params.yaml: model.name: the {family} architecture is refused: {reason}. "
        "Choose a model of a kind that docs/models.md lists."
    )


def _known_obstacles(model: Any) -> list[str]:
    """What stops a head from being two fixed tables, named even where its effect is small."""
    parts = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    found = {
        "normed queries or keys": parts & {"q_norm", "k_norm", "q_layernorm", "k_layernorm"},
        "capped scores": getattr(model.config, "attn_logit_softcapping", None),
        "capped logits": getattr(model.config, "final_logit_softcapping", None),
        "clipped queries, keys and values": getattr(model.config, "clip_qkv", None),
        "a norm after attention": parts
        & {"post_feedforward_layernorm", "post_self_attn_layernorm"},
    }
    return [name for name, present in found.items() if present]


def _tokenizer(folder: Path) -> Any:
    try:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except Exception as error:  # tokenizers raises nothing narrower
        raise QkovError(f"{folder}/tokenizer.json cannot be read ({error}). Replace it.") from None


def _describe(bridge: Any, folder: Path, vocabulary: Vocabulary, facts: Any) -> Architecture:
    config, mapping = bridge.cfg, bridge.adapter.component_mapping
    parts = mapping["blocks"].submodules
    attention = parts["attn"].name
    scales = []
    for layer in range(config.n_layers):
        usual = config.d_head**-0.5 if config.use_attn_scale else 1.0
        scales.append(facts["scales"].get(f"{mapping['blocks'].name}.{layer}.{attention}", usual))
    return Architecture(
        source=read_json(folder / "source.json"),
        family=facts["family"],
        n_layers=config.n_layers,
        n_heads=config.n_heads,
        d_model=config.d_model,
        d_head=config.d_head,
        context=min([config.n_ctx, *facts["windows"]]),
        vocab=vocabulary.size,
        bos=vocabulary.bos,
        weight_count=facts["weight_count"],
        attention_only=False,
        norm="rms" if config.normalization_type.startswith("RMS") else "layer",
        eps=facts["eps"] or config.eps,
        positions="rotary" if facts["positions"] else "learned",
        score_scales=scales,
        modules={
            "blocks": mapping["blocks"].name,
            "out": f"{attention}.{parts['attn'].submodules['o'].name}",
            "mlp": parts["mlp"].name,
            "mlp_norm": parts.get("ln2", parts["ln1"]).name,
        },
    )


def _facts(model: Any) -> dict[str, Any]:
    """What is best read from the model itself, before TransformerLens wraps it."""
    modules = dict(model.named_modules())
    rotary = [m.inv_freq.float().clone() for m in modules.values() if hasattr(m, "inv_freq")]
    epsilons = (
        getattr(m, name, None) for m in modules.values() for name in ("eps", "variance_epsilon")
    )
    return {
        "family": model.config.model_type,
        "weight_count": sum(tensor.numel() for tensor in model.parameters()),
        "windows": [size for key in WINDOWS if (size := getattr(model.config, key, None))],
        "eps": next(filter(None, epsilons), None),
        "scales": {name: float(m.scaling) for name, m in modules.items() if hasattr(m, "scaling")},
        "positions": {"frequencies": rotary[0]} if rotary else {},
    }


def _processed(folder: Path, family: str) -> tuple[Weights, Vocabulary]:
    tokenizer = _tokenizer(folder)
    copy = type(tokenizer.backend_tokenizer).from_str(tokenizer.backend_tokenizer.to_str())
    vocabulary = Vocabulary(copy, tokenizer.bos_token_id)
    model = load_pretrained(folder)
    if obstacles := _known_obstacles(model):
        raise _refuse(family, f"it has {' and '.join(obstacles)}")
    check_fit(vocabulary, model.get_input_embeddings().num_embeddings, folder)
    facts = _facts(model)
    bridge = TransformerBridge.boot_transformers(
        str(folder), hf_model=model, tokenizer=tokenizer, device="cpu", dtype=torch.float32
    )
    arch = _describe(bridge, folder, vocabulary, facts)
    return process(bridge, arch, **facts["positions"]), vocabulary


def load_huggingface(folder: Path) -> tuple[Weights, Vocabulary, dict[str, float]]:
    config = read_json(folder / "config.json")
    family = config["model_type"]
    if "auto_map" in config and family not in CONFIG_MAPPING:
        raise _refuse(family, "it needs remote code, which qkov never runs")
    if family not in CONFIG_MAPPING:
        raise _refuse(family, "transformers does not know it")
    for _ in checked_tensors(folder):
        pass
    try:
        weights, vocabulary = _processed(folder, family)
        gc.collect()  # the bridge holds several copies of the weights, in reference cycles
        runner = HuggingFaceRunner(weights, folder)
        ids = sample_ids(vocabulary, weights.arch.context)
        trace, logits = runner(ids), runner.model(torch.tensor([ids])).logits[0]
        return weights, vocabulary, check_rebuild(weights, ids, trace, logits)
    except (AttributeError, KeyError, ValueError, TypeError, RuntimeError) as error:
        problem = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        raise _refuse(family, f"it is not made of attention and MLP blocks ({problem})") from None
