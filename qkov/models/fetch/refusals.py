"""What a model's config shows that qkov cannot read, so that it is refused before the download."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

# By config key: the values that qkov can read, and what any other means.
SETTINGS: dict[str, tuple[tuple[object, ...], str]] = {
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
NEIGHBOURS = "rotary positions that pair neighbouring entries"
LLAMA_4 = "attention in chunks, with scores that grow with the position"
# By family: what qkov cannot read in those whose configs do not show it.
FAMILIES = {
    "bloom": "ALiBi positions",
    "mpt": "ALiBi positions",
    "glm": NEIGHBOURS,
    "glm4": NEIGHBOURS,
    "llama4": LLAMA_4,
    "llama4_text": LLAMA_4,
    "mistral3": "a text part that transformers does not load by itself",
    "gpt_oss": "attention sinks",
    "openai-gpt": "norms on the residual stream itself",
}
RECURRENT = ("mamba", "rwkv", "recurrent", "xlstm", "jamba", "zamba", "bamba", "linear_attention")


def is_legacy(config: Mapping[str, object]) -> bool:
    """The older TransformerLens layout, which the article's models and `qkov train` use."""
    return "model_type" not in config and "n_layers" in config


def text_part(config: Mapping[str, object]) -> Mapping[str, object]:
    """A model that also reads images keeps its language model's settings apart."""
    inner = config.get("text_config")
    return {**config, **inner} if isinstance(inner, dict) else config


def _is_in_transformers(family: str) -> bool:
    spec = find_spec("transformers")
    assert spec and spec.origin, "transformers is a dependency"
    if family.isidentifier() and (Path(spec.origin).parent / "models" / family).is_dir():
        return True
    from transformers import CONFIG_MAPPING  # which takes seconds

    return family in CONFIG_MAPPING


def _unreadable_features(family: str, config: Mapping[str, object]) -> list[str]:
    features = []
    for key, (readable_values, feature) in SETTINGS.items():
        if config.get(key) not in (None, *readable_values):
            features.append(feature)
    if family in FAMILIES:
        features.append(FAMILIES[family])
    return list(dict.fromkeys(features))


def refusal(config: Mapping[str, object]) -> str:
    """The end of a sentence about the model, or nothing if it may be read."""
    if is_legacy(config):
        return "" if config.get("attn_only") else "has MLPs in TransformerLens's older layout"
    if "model_type" not in config:
        return "has neither model_type nor n_layers in its config.json"
    family = str(config["model_type"])
    text_config = text_part(config)
    if config.get("is_encoder_decoder"):
        return f"is an encoder-decoder ({family})"
    if "ForMaskedLM" in str(config.get("architectures")) or "bert" in family:
        return f"is an encoder ({family})"
    quantisation = text_config.get("quantization_config")
    if isinstance(quantisation, dict):
        method = quantisation.get("quant_method", "bitsandbytes")
        return f"is quantised ({method}), and qkov needs the original weights"
    if any(kind in f"{family} {text_config.get('layer_types')}" for kind in RECURRENT):
        return f"({family}) has recurrent layers in place of attention"
    if features := _unreadable_features(family, text_config):
        return f"({family}) has {' and '.join(features)}"
    if not _is_in_transformers(family):
        needs_code = "auto_map" in config
        cause = "needs remote code, which qkov never runs" if needs_code else "is unknown here"
        return f"({family}) {cause}: transformers does not have that architecture"
    return ""
