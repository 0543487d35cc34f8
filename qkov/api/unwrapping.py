"""The transformers model or bridge inside whatever `from_model` was given, which is only read."""

import copy
from typing import Any

from torch.nn import DataParallel
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils.prune import is_pruned
from transformers import PreTrainedModel

from qkov.api.faithful import require_own_code
from qkov.models.fetch.refusals import refusal
from qkov.runtime.errors import QkovError


def _merged_copy(adapted: Any) -> Any:
    from qkov.models.fetch.adapter import ADVICE, CannotMerge, merged  # peft imports slowly

    if reason := refusal(adapted.config.to_dict()):
        raise QkovError(f"This adapter's base model {reason}. See docs/models.md.")
    require_own_code(adapted, adapted)
    require_readable(adapted.get_base_model())
    try:
        return merged(copy.deepcopy(adapted))
    except CannotMerge as error:
        raise QkovError(
            f"The adapter {adapted.active_adapter!r} cannot be merged: {error}. {ADVICE}"
        ) from None


def _is_of(library: str, model: object) -> bool:
    return any(kind.__module__.startswith(f"{library}.") for kind in type(model).__mro__)


def unwrapped(model: Any) -> Any:
    """Without torch.compile, DataParallel and nnsight, and with any adapter merged into a copy."""
    if _is_of("nnsight", model):
        if getattr(model, "_edits", None):
            raise QkovError(
                "This nnsight model has edits, which its weights do not hold. Call clear_edits, "
                "and give qkov's calls change=."
            )
        return unwrapped(model._module)
    if isinstance(model, DataParallel | DistributedDataParallel):
        return unwrapped(model.module)
    if "_orig_mod" in getattr(model, "_modules", ()):
        return unwrapped(model._orig_mod)
    if _is_of("peft", model):
        return _merged_copy(model)
    if isinstance(model, PreTrainedModel) and hasattr(model, "peft_config"):
        raise QkovError(
            "This model has an adapter's layers inside it. Give from_model the PeftModel that "
            "holds it, or the adapter's folder."
        )
    return model


def require_readable(network: Any) -> None:
    """Weights that a device_map has offloaded also seem to be on the meta device, and are read."""
    places = set(getattr(network, "hf_device_map", {}).values())
    empty = [name for name, weight in network.named_parameters() if weight.is_meta]
    if empty and places.isdisjoint({"cpu", "disk"}):
        raise QkovError(
            f"This model's {empty[0]} is on the meta device, and so has no values. Load its "
            "weights first, or give from_model its name or folder."
        )
    if is_pruned(network):
        raise QkovError(
            "This model is pruned by masks. Call torch.nn.utils.prune.remove on each pruned part, "
            "which writes its mask into its weights."
        )
    if isinstance(network, PreTrainedModel) and network.get_output_embeddings() is None:
        raise QkovError(
            f"This {type(network).__name__} has no head that predicts tokens. Load it with "
            "AutoModelForCausalLM."
        )
