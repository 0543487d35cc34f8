"""Loading a model in the Hugging Face layout, and running it as published for the self-check."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import CONFIG_MAPPING, AutoModelForCausalLM, AutoTokenizer, logging

from qkov.core.architecture import Architecture
from qkov.core.errors import QkovError
from qkov.core.text import read_json
from qkov.core.vocabulary import Vocabulary
from qkov.models.load import families
from qkov.models.load.checkpoint import checked_tensors
from qkov.models.load.families import find, need, read_linear, read_norm
from qkov.models.load.fold import check_fit, fold
from qkov.models.load.selfcheck import Reference, refuse, sample_ids
from qkov.models.run.model import Model


def load_pretrained(folder: Path) -> Any:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, report = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        trust_remote_code=False,
        local_files_only=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
    )
    # transformers would carry on with random values in their place.
    if wrong := sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]):
        raise QkovError(
            f"{folder}: the tensor {wrong[0]} is missing, or not of the shape that config.json "
            "gives. Use weights and a config that belong together."
        )
    return model.eval().requires_grad_(False)


def _known_obstacles(model: Any) -> list[str]:
    """What stops a head from being two fixed tables, named even where its effect is small."""
    parts = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    setting = partial(families.setting, model.config)
    found = {
        "normed queries or keys": parts & {"q_norm", "k_norm", "q_layernorm", "k_layernorm"},
        "capped scores": setting("attn_logit_softcapping"),
        "capped logits": setting("final_logit_softcapping"),
        "clipped queries, keys and values": setting("clip_qkv"),
        "a norm after attention": parts
        & {"post_feedforward_layernorm", "post_self_attn_layernorm"},
        "ALiBi positions": setting("alibi") or model.config.model_type in ("bloom", "mpt"),
    }
    return [name for name, present in found.items() if present]


def _vocabulary(folder: Path) -> Vocabulary:
    try:
        loaded = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True
        )
    except Exception as error:  # tokenizers raises nothing narrower
        raise QkovError(f"{folder}/tokenizer.json cannot be read ({error}). Replace it.") from None
    return Vocabulary(loaded.backend_tokenizer, loaded.bos_token_id)


def _read(published: Any, vocabulary: Vocabulary, folder: Path) -> Model:
    config, body = published.config, published.base_model
    blocks, final_norm, width = need(body, "blocks"), need(body, "final norm"), config.hidden_size
    layers = [families.read_layer(published, block, n) for n, block in enumerate(blocks)]
    frequencies, context = families.rotary_frequencies(published), config.max_position_embeddings
    if frequencies is None:
        positions = {"W_pos": need(body, "positions").weight[-context:].float()}
    else:
        positions = {"frequencies": frequencies}
    ignores_mean = torch.allclose(
        final_norm(torch.ones(width)), final_norm(torch.zeros(width)), atol=1e-3
    )
    arch = Architecture(
        source=read_json(folder / "source.json"),
        family=config.model_type,
        n_heads=config.num_attention_heads,
        d_model=width,
        d_head=families.head_size(config),
        context=context,
        vocab=vocabulary.size,
        bos=vocabulary.bos,
        weight_count=sum(tensor.numel() for tensor in published.parameters()),
        norm="layer" if ignores_mean else "rms",
        eps=families.setting(final_norm, "eps", "variance_epsilon") or 1e-5,
        positions="learned" if frequencies is None else "rotary",
        layers=[layer for layer, _ in layers],
    )
    weights = fold(
        arch,
        published.get_input_embeddings()(torch.arange(arch.vocab)),
        positions,
        (families.read_attention(block, config) for block in blocks),
        read_norm(final_norm, width),
        read_linear(published.get_output_embeddings()),
    )
    return Model(weights, vocabulary, [tensors for _, tensors in layers], folder)


def run_published(published: Any, ids: list[int]) -> Reference:
    blocks = need(published.base_model, "blocks")
    stream: list[Tensor] = []
    written: list[Tensor] = []

    def keep_input(_: Any, inputs: Any, named: Any) -> None:
        stream.append((inputs[0] if inputs else named["hidden_states"])[0].clone())

    def keep_output(into: list[Tensor], _: Any, __: Any, output: Any) -> None:
        into.append((output[0] if isinstance(output, tuple) else output)[0].clone())

    with ExitStack() as hooks:
        hooks.enter_context(blocks[0].register_forward_pre_hook(keep_input, with_kwargs=True))
        for block in blocks:
            for module, into in ((find(block, "attention"), written), (block, stream)):
                hooks.enter_context(module.register_forward_hook(partial(keep_output, into)))
        output = published(torch.tensor([ids]), output_attentions=True, use_cache=False)
    return Reference(ids, stream, [x[0] for x in output.attentions], written, output.logits[0])


def load_huggingface(folder: Path) -> tuple[Model, Reference]:
    config = read_json(folder / "config.json")
    family = config["model_type"]
    if "auto_map" in config and family not in CONFIG_MAPPING:
        raise refuse(family, "it needs remote code, which qkov never runs")
    if family not in CONFIG_MAPPING:
        raise refuse(family, "transformers does not know it")
    for _ in checked_tensors(folder):
        pass
    vocabulary = _vocabulary(folder)
    try:
        published = load_pretrained(folder)
        if obstacles := _known_obstacles(published):
            raise refuse(family, f"it has {' and '.join(obstacles)}")
        check_fit(vocabulary, published.get_input_embeddings().num_embeddings, folder)
        model = _read(published, vocabulary, folder)
        return model, run_published(published, sample_ids(vocabulary, model.arch.context))
    except (AttributeError, LookupError, ValueError, TypeError, RuntimeError) as error:
        problem = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        raise refuse(family, f"it is not made of attention and MLP blocks ({problem})") from None
