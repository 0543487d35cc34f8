"""Small random models of each kind, and a plain forward pass to check qkov against."""

import json
from functools import cache
from pathlib import Path

import torch
from tokenizers import Tokenizer

from qkov.models.train.data import train_tokenizer

ROOT = Path(__file__).parent.parent
VOCAB = 600
GEMMA = {"num_key_value_heads": 2, "head_dim": 16, "query_pre_attn_scalar": 12, "sliding_window": 7}
TODAY = {  # caps are low enough to bite, and 16 bits would round Gemma's scale of the root of 32
    "qwen3": {"num_key_value_heads": 2, "head_dim": 16, "bos": None},
    "gemma2": GEMMA | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0},
    "gemma3_text": GEMMA
    | {"layer_types": ["sliding_attention", "full_attention"], "dtype": torch.bfloat16},
    "olmo2": {"num_key_value_heads": 2},
}
GROUPED = {"num_key_value_heads": 2}
ROUTED = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
FAMILIES = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {"vocab_size": VOCAB + 40, "rotary_pct": 0.5},
    "gpt_bigcode": {},
    "llama": GROUPED | {"dtype": torch.bfloat16},
    "mistral": GROUPED | {"sliding_window": 7},
    "mixtral": GROUPED,
    "qwen2_moe": GROUPED | {"num_experts": 4, "shared_expert_intermediate_size": 8},
    "granitemoe": GROUPED,
    "glm4_moe": GROUPED | ROUTED,
    "phi3": GROUPED,
    "stablelm": GROUPED,
    "starcoder2": GROUPED,
    "olmo": GROUPED,
    "arcee": GROUPED,
    "phi": GROUPED,
    "gemma": GROUPED | {"head_dim": 16},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 7, "num_layers": 2},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "gptj": {"rotary_dim": 4},
    "falcon": {},
    "smollm3": GROUPED | {"no_rope_layers": [1, 0]},
    **TODAY,
}
CHAT_TEMPLATE = """{% for message in messages %}
{% if message.role == "tool" %}{{ raise_exception("No tools") }}{% endif %}
{{ message.role }}: {{ message.content | trim }}{{ bos_token }}
{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %}"""


@cache
def _tokenizer_json():
    return train_tokenizer(sorted(ROOT.glob("data/corpus/*.txt")), VOCAB).to_str()


def write_tokenizer(folder, bos="<|BOS|>"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(_tokenizer_json(), encoding="utf-8")
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": bos}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return Tokenizer.from_str(_tokenizer_json())


def legacy_state(layers=2, heads=3, d_model=24, d_head=8, context=64, vocab=VOCAB, seed=0):
    """Every gain and bias is far from its initial value, so that folding them in is tested."""
    generator = torch.Generator().manual_seed(seed)

    def draw(*shape, std=d_model**-0.5):
        return torch.randn(shape, generator=generator) * std

    state = {
        "embed.W_E": draw(vocab, d_model, std=1),
        "pos_embed.W_pos": draw(context, d_model, std=0.3),
        "ln_final.w": 1 + draw(d_model),
        "ln_final.b": draw(d_model),
        "unembed.W_U": draw(d_model, vocab),
        "unembed.b_U": draw(vocab),
    }
    for block in (f"blocks.{layer}" for layer in range(layers)):
        state |= {f"{block}.ln1.w": 1 + draw(d_model), f"{block}.ln1.b": draw(d_model)}
        for part in "QKV":
            state[f"{block}.attn.W_{part}"] = draw(heads, d_model, d_head)
            state[f"{block}.attn.b_{part}"] = draw(heads, d_head)
        state[f"{block}.attn.W_O"] = draw(heads, d_head, d_model)
        state[f"{block}.attn.b_O"] = draw(d_model)
        state[f"{block}.attn.mask"] = torch.ones(context, context).tril().bool()
        state[f"{block}.attn.IGNORE"] = torch.tensor(-torch.inf)
    return state


def write_legacy(folder, state=None, tokenizer=True, **config):
    """A folder in the layout of the article's models."""
    state = state or legacy_state()
    folder.mkdir(parents=True, exist_ok=True)
    if tokenizer:
        write_tokenizer(folder)
    vocab, d_model = state["embed.W_E"].shape
    heads, _, d_head = state.get("blocks.0.attn.W_Q", torch.zeros(1, 1, 4)).shape
    sizes = {"d_model": d_model, "d_mlp": 4 * d_model, "d_head": d_head, "n_heads": heads}
    sizes |= {"n_layers": sum(name.endswith("W_Q") for name in state), "d_vocab": vocab}
    sizes |= {"n_ctx": len(state["pos_embed.W_pos"])}
    kind = {"act_fn": "solu_ln", "attn_only": True, "normalization": "LN"}
    (folder / "config.json").write_text(json.dumps(sizes | kind | config))
    torch.save(state, folder / "model_final.pth")
    return folder


def plain_logits(state, ids, shortformer=False, eps=1e-5):
    """Centred logits in float64, from the unprocessed tensors, with none of qkov's code."""
    w = {name: tensor.double() for name, tensor in state.items()}

    def ln(x, name):
        if f"{name}.w" not in w:
            return x
        return torch.nn.functional.layer_norm(x, x.shape[-1:], w[f"{name}.w"], w[f"{name}.b"], eps)

    positions = w["pos_embed.W_pos"][: len(ids)]
    x = w["embed.W_E"][ids] + (0 if shortformer else positions)
    for layer in range(sum(name.endswith("W_Q") for name in w)):
        read, attn = ln(x, f"blocks.{layer}.ln1"), f"blocks.{layer}.attn"
        q, k, v = (
            (read + positions * (shortformer and part != "V")) @ w[f"{attn}.W_{part}"]
            + w[f"{attn}.b_{part}"][:, None]
            for part in "QKV"
        )
        z = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + (z @ w[f"{attn}.W_O"]).sum(0) + w[f"{attn}.b_O"]
    logits = ln(x, "ln_final") @ w["unembed.W_U"] + w["unembed.b_U"]
    return logits - logits.mean(-1, keepdim=True)


def write_huggingface(folder, family, bos="<|BOS|>", dtype=torch.float32, **settings):
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"vocab_size": VOCAB, "hidden_size": 32, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "max_position_embeddings": 64, "intermediate_size": 48}
    sizes |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes | settings))
    with torch.no_grad():
        for tensor in model.parameters():
            tensor += torch.randn_like(tensor) * 0.2
        for name, buffer in model.named_buffers():
            if name.endswith("e_score_correction_bias"):  # learned: it chooses among experts
                buffer += torch.randn_like(buffer) * 0.2
    model.to(dtype).save_pretrained(folder)
    write_tokenizer(folder, bos)
    return folder
