"""What a model's config shows that qkov cannot read, so that it is refused before the download."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

# By config key: the values that qkov can read, and what any other means.
SETTINGS: dict[str, tuple[tuple[Any, ...], str]] = {
    "alibi": ((False,), "ALiBi positions"),
    "clip_qkv": ((), "clipped queries, keys and values"),
    "kv_lora_rank": ((), "latent attention"),
    "do_layer_norm_before": ((True,), "norms on the residual stream itself"),
    "use_bidirectional_attention": ((False,), "attention in both directions"),
    "altup_num_inputs": ((), "several residual streams"),
    "hidden_size_per_layer_input": ((0,), "an embedding for each layer"),
    "residual_multiplier": ((1,), "scaled residual connections"),
    "logits_scaling": ((1,), "scaled logits"),
    "logit_scale": ((1,), "scaled logits"),
}
FAMILIES = {
    **dict.fromkeys(("bloom", "mpt"), "ALiBi positions"),
    "gpt_oss": "attention sinks",
    "openai-gpt": "norms on the residual stream itself",
}
RECURRENT = ("mamba", "rwkv", "recurrent", "xlstm", "jamba", "zamba", "bamba", "linear_attention")


def is_legacy(config: dict[str, Any]) -> bool:
    """The older TransformerLens layout, which the article's models and `qkov train` use."""
    return "model_type" not in config and "n_layers" in config


def text_part(config: dict[str, Any]) -> dict[str, Any]:
    """A model that also reads images keeps its language model's settings apart."""
    inner = config.get("text_config")
    return config | inner if isinstance(inner, dict) else config


def _is_in_transformers(family: str) -> bool:
    spec = find_spec("transformers")
    assert spec and spec.origin, "transformers is a dependency"
    if family.isidentifier() and (Path(spec.origin).parent / "models" / family).is_dir():
        return True
    from transformers import CONFIG_MAPPING  # which takes seconds

    return family in CONFIG_MAPPING


def refusal(config: dict[str, Any]) -> str:
    """The end of a sentence about the model, or nothing if it may be read."""
    if is_legacy(config):
        return "" if config.get("attn_only") else "has MLPs in TransformerLens's older layout"
    if "model_type" not in config:
        return "has neither model_type nor n_layers in its config.json"
    family, text = str(config["model_type"]), text_part(config)
    if config.get("is_encoder_decoder"):
        return f"is an encoder-decoder ({family})"
    if "ForMaskedLM" in str(config.get("architectures")) or "bert" in family:
        return f"is an encoder ({family})"
    if isinstance(quantised := text.get("quantization_config"), dict):
        method = quantised.get("quant_method", "bitsandbytes")
        return f"is quantised ({method}), and qkov needs the original weights"
    if any(kind in f"{family} {text.get('layer_types')}" for kind in RECURRENT):
        return f"({family}) has recurrent layers in place of attention"
    found = [what for key, (good, what) in SETTINGS.items() if text.get(key) not in (None, *good)]
    if found := found + ([FAMILIES[family]] if family in FAMILIES else []):
        return f"({family}) has {' and '.join(dict.fromkeys(found))}"
    if not _is_in_transformers(family):
        needs_code = "auto_map" in config
        cause = "needs remote code, which qkov never runs" if needs_code else "is unknown here"
        return f"({family}) {cause}: transformers does not have that architecture"
    return ""
