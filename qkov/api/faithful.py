"""Is a model in memory no more than its weights and its config?

Only those are copied, so a model that computes anything else is refused. There are two checks.
Code that is not the libraries' own is looked for, since it may act on only some texts. Then the
copy must give the model's own logits, which finds the rest, such as an added bias.

`model` is what the user calls. `network` is the same, or else the model inside a bridge.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from qkov.models.load.published import empty_model
from qkov.models.load.selfcheck import SAMPLE, TOLERANCE
from qkov.models.run.model import Model
from qkov.models.run.norms import centre
from qkov.runtime.errors import QkovError

LIBRARIES = ("torch", "transformers", "accelerate", "transformer_lens", "peft", "nnsight")
LENS_HOOKS = "transformer_lens.hook_points"  # which wraps each hook that a user adds
WRAPPER = "._original_component"  # in the name of every module that a bridge has wrapped
SHORT_FLOATS = (torch.float16, torch.bfloat16)
CHECKED_TOKENS = 128


def refusal(reason: str) -> QkovError:
    return QkovError(
        f"This model cannot be read: {reason}. qkov copies only its weights and its config. Remove "
        "any hooks and added parts. To scale or ablate a part, give the call change=, such as "
        '{"L9H9": 0}.'
    )


def savable_config(config: Any) -> Any:
    """A copy that describes the model as it runs, without the sampling that saving refuses."""
    config = copy.deepcopy(config)
    for name in config._get_generation_parameters():
        vars(config).pop(name, None)
    if config._attn_implementation == "sdpa" and getattr(config, "attn_logit_softcapping", None):
        config.attn_logit_softcapping = None  # which that routine does not apply
    return config


def _is_foreign(code: Any) -> bool:
    """Whether a function or a hook object is the user's. A wrapper may carry a library's name."""
    if isinstance(code, partial):
        return _is_foreign(code.func)
    if getattr(code, "_is_caching_hook", False):  # TransformerLens's mark for one that only reads
        return False
    named = getattr(code, "__module__", None) or "torch"  # whose compiled functions name none
    homes = {named, getattr(code, "__globals__", {}).get("__name__", named)}
    return LENS_HOOKS in homes or any(home.split(".")[0] not in LIBRARIES for home in homes)


def _hooks(module: Module) -> list[object]:
    """torch's, and accelerate's, of which one may hold several."""
    hooks: list[object] = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    if placing := getattr(module, "_hf_hook", None):
        hooks += getattr(placing, "hooks", [placing])
    return hooks


def _has_foreign_forward(module: Module) -> bool:
    forwards = (module.forward, getattr(module, "_old_forward", module.forward))  # accelerate's
    return type(module).__module__ != LENS_HOOKS and any(map(_is_foreign, forwards))


def require_own_code(model: Module, network: Module) -> None:
    """The libraries add hooks of their own, to record outputs or to move tensors, and may."""
    everywhere = torch.nn.modules.module
    shared = [*everywhere._global_forward_pre_hooks.values()]
    shared += everywhere._global_forward_hooks.values()
    if any(map(_is_foreign, shared)):
        raise refusal("torch has a hook on every module")
    for path, module in (*model.named_modules(), *network.named_modules()):
        name = path.replace(WRAPPER, "") or type(module).__name__
        if any(map(_is_foreign, _hooks(module))):
            raise refusal(f"{name} has a hook")
        is_subclass = not path and "forward" not in vars(module)  # as for a loss of one's own
        if _has_foreign_forward(module) and not is_subclass:
            raise refusal(f"{name} runs code that is not its library's")


class _InFloat32(TorchFunctionMode):
    """Runs a 16-bit model in 32 bits, whose rounding hides no change. The model is not touched.

    The embedding is widened, no activation is narrowed again, and a weight is widened as it meets
    one. `exact` gives, by id, what the buffers were before they were rounded.
    """

    def __init__(self, exact: dict[int, Tensor]) -> None:
        super().__init__()
        self.exact = exact

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        args = [self.exact.get(id(value), value) for value in args]
        if any(isinstance(value, Tensor) and value.dtype == torch.float32 for value in args):
            args = [_widened(value) for value in args]
            kwargs = {name: _widened(value) for name, value in kwargs.items()}
        result = function(*args, **kwargs)
        return result.float() if function is torch.nn.functional.embedding else result


def _widened(value: object) -> object:
    if isinstance(value, Tensor) and value.dtype in SHORT_FLOATS:
        return value.float()
    return torch.float32 if isinstance(value, torch.dtype) and value in SHORT_FLOATS else value


def _unrounded_buffers(network: Module) -> dict[int, Tensor]:
    """Those that the config gives, such as rotary frequencies, unless they were edited."""
    if not isinstance(network, PreTrainedModel):
        return {}
    from_config = dict(empty_model(network.config).named_buffers())
    exact = {}
    for name, buffer in network.named_buffers():
        original = from_config.get(name.replace(WRAPPER, ""))
        if (
            original is not None
            and buffer.dtype in SHORT_FLOATS
            and original.to(buffer).equal(buffer)
        ):
            exact[id(buffer)] = original.to(buffer.device)
    return exact


@contextmanager
def _for_one_run(model: Module, network: Module) -> Iterator[None]:
    """With no dropout, and with the settings that a run in 32 bits needs. All is put back."""
    with ExitStack() as undo:

        def change(owner: object, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for module in (*model.modules(), *network.modules()):
            change(module, "training", False)
        if isinstance(network, PreTrainedModel):
            for config in (network.config, network.config.get_text_config()):
                change(config, "return_dict", True)
                if "flash" in str(config._attn_implementation):  # which takes only 16 bits
                    change(config, "_attn_implementation", "eager")
        yield


def require_same_logits(model: Module, network: Module, read: Model) -> None:
    text = read.vocabulary.start + list(
        islice(cycle(read.vocabulary.encode(SAMPLE)), CHECKED_TOKENS)
    )
    ids = text[: read.arch.context]
    device = next(network.parameters()).device
    batch = torch.tensor([ids], device="cpu" if device.type == "meta" else device)
    with _for_one_run(model, network), _InFloat32(_unrounded_buffers(network)):
        output = model(batch)
    logits = output if isinstance(output, Tensor) else output.logits
    theirs = centre(logits[0, :, : read.arch.vocab].float().cpu())
    error = float((read.logits(read(ids)) - theirs).norm() / theirs.norm())
    if not error <= TOLERANCE and getattr(model, "_weights_processed", False):
        raise QkovError(
            f"This folded bridge cannot be read: its weights miss its own logits by {error:.1%}. "
            "Folding gives it parts that its family has no place for. Give it to "
            "from_model before enable_compatibility_mode, since qkov folds the weights itself."
        )
    if not error <= TOLERANCE:
        raise refusal(f"its weights, as qkov reads them, miss its own logits by {error:.1%}")
