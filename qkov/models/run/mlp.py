"""MLPs. qkov reads nothing from them, so they are stored as they came."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.nn.functional import gelu, linear, relu, silu

from qkov.core.architecture import Layer

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": gelu,
    **dict.fromkeys(
        ("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), partial(gelu, approximate="tanh")
    ),
    "relu": relu,
    "silu": silu,
}


@cache
def _published(folder: Path, _source: str) -> Any:
    """Importing transformers takes seconds, so only a model that needs it pays."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, local_files_only=True)
    return model.float().eval().requires_grad_(False)


def run_mlp(layer: Layer, parts: dict[str, Tensor], x: Tensor, files: Path, source: str) -> Tensor:
    """`x` is normed, but without the norm's gain and bias. `files` holds the published model."""

    def through(name: str, x: Tensor) -> Tensor:
        return linear(x, parts[f"W_{name}"].float(), parts[f"b_{name}"])

    x = x * parts["gain"] + parts["bias"]
    if layer.mlp == "module":
        module = _published(files.resolve(), source).get_submodule(layer.activation)
        output = module(x.reshape(1, -1, x.shape[-1]))
        result: Tensor = output[0] if isinstance(output, tuple) else output
        return result.view_as(x)
    activation = ACTIVATIONS[layer.activation]
    if layer.mlp == "gated":
        return through("out", activation(through("gate", x)) * through("in", x))
    return through("out", activation(through("in", x)))
