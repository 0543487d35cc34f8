"""A PEFT adapter, merged into its base model by the peft library."""

import shutil
from pathlib import Path
from typing import Any
from warnings import catch_warnings, filterwarnings

import torch
from peft import PeftConfig, PeftModel
from torch.nn import Module, Parameter
from transformers import AutoModelForCausalLM, GenerationConfig

from qkov.models.fetch.layout import files_in, tokenizer_files
from qkov.runtime.errors import QkovError, is_out_of_memory
from qkov.runtime.progress import quiet_transformers
from qkov.runtime.settings import plain_settings

CHECKED_TOKENS = 32
TOLERANCE = 2e-3
ADVICE = "Give one that changes its base model's weights, such as LoRA."


class CannotMerge(Exception):
    """The message is the reason."""


def _untie(model: Module) -> None:
    """An adapter may change the unembedding, and leave the embedding that it was tied to."""
    seen: set[Parameter] = set()
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight in seen:
                setattr(module, name, Parameter(weight.clone()))
            seen.add(weight)


def merged(adapted: Any) -> Any:
    """The plain model that gives a PeftModel's logits, in 32 bits. The PeftModel is used up."""
    if adapted.active_peft_config.is_prompt_learning:
        raise CannotMerge("it adds tokens to the text, and changes no weight")
    adapted.to("cpu", torch.float32).eval()
    ids = torch.arange(CHECKED_TOKENS)[None]
    before = adapted(input_ids=ids, return_dict=True).logits
    _untie(adapted)
    try:
        with catch_warnings():
            filterwarnings("ignore", "Input and output embeddings are no longer tied")  # see below
            model = adapted.merge_and_unload(safe_merge=True)
    except (ValueError, NotImplementedError, AttributeError) as error:
        raise CannotMerge(f"peft says: {error}") from None
    after = model(ids, return_dict=True).logits
    if not (miss := float((after - before).norm() / before.norm())) <= TOLERANCE:
        raise CannotMerge(f"merged, it misses its own logits by {miss:.1%}")
    is_tied = model.get_input_embeddings().weight.equal(model.get_output_embeddings().weight)
    for config in (model.config, model.config.get_text_config()):
        config.tie_word_embeddings = is_tied
    model.tie_weights()
    return model


def _adapted(base: Path, adapter: Path) -> Any:
    """peft only warns of a tensor that it lacks, and the model is then the base model."""
    model, loading = AutoModelForCausalLM.from_pretrained(
        base, dtype=torch.float32, local_files_only=True, output_loading_info=True
    )
    if loading["missing_keys"]:
        raise CannotMerge(f"its base model lacks {min(loading['missing_keys'])}")
    if unread := [name for name in loading["unexpected_keys"] if name.endswith(".weight")]:
        raise CannotMerge(f"its base model has {min(unread)}, which its config does not give")
    adapted = PeftModel(model, PeftConfig.from_pretrained(str(adapter)))
    report = adapted.load_adapter(str(adapter), adapted.active_adapter, torch_device="cpu")
    if strays := [*report.missing_keys, *report.unexpected_keys]:
        raise CannotMerge(f"it does not fit its base model at {strays[0]}")
    return adapted


@plain_settings()
@torch.no_grad()
@quiet_transformers()
def write_merged(base: Path, adapter: Path, out: Path, key: str) -> None:
    """A whole model's folder, with the adapter's tokenizer if it has one."""
    try:
        model = merged(_adapted(base, adapter))
    except Exception as error:  # each kind of adapter fails in its own way
        if is_out_of_memory(error):
            raise
        reason = " ".join(str(error).split())
        raise QkovError(
            f"{key} is an adapter that cannot be merged: {reason:.300}. {ADVICE}"
        ) from None
    model.generation_config = GenerationConfig()  # its own may be one that saving refuses
    model.save_pretrained(out)
    own, inherited = (
        files_in(one, lambda names, _: tokenizer_files(names)) for one in (adapter, base)
    )
    for name, file in (own or inherited).items():
        shutil.copyfile(file, out / name)
