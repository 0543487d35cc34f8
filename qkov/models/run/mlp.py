"""MLPs, whose matrices are used as they were published."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import gelu, relu, rms_norm, silu

from qkov.circuits.architecture import Architecture
from qkov.circuits.arrays import onednn_product, suits_onednn
from qkov.circuits.mlp_files import OWN_FILE, PLACES_FILE, MlpFiles
from qkov.models.run.hooks import Hooks, apply_hook
from qkov.models.run.norms import rms
from qkov.models.run.products import through
from qkov.models.run.shapes import Neurons, Stream
from qkov.runtime.progress import quiet_transformers
from qkov.store.atomic import write_json
from qkov.store.tensors import save_tensors

Activation = Callable[[Tensor], Tensor]
tanh_gelu = partial(gelu, approximate="tanh")
ACTIVATIONS: dict[str, Activation] = {
    "gelu": gelu,
    "gelu_new": tanh_gelu,
    "gelu_fast": tanh_gelu,
    "gelu_pytorch_tanh": tanh_gelu,
    "relu": relu,
    "silu": silu,
}


def _unchanged(values: Tensor) -> Tensor:
    return values


def _published_modules(folder: Path, paths: list[str]) -> dict[str, torch.nn.Module]:
    """These parts of the model, by path. Only a model that needs transformers pays its import."""
    with quiet_transformers(), torch.device("cpu"):
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, local_files_only=True
        )
    return {path: model.get_submodule(path).eval().requires_grad_(False) for path in paths}


@dataclass
class Mlps:
    """Parts are named like 3.W_in. A matrix is [outputs, inputs], and may be in 16 bits."""

    arch: Architecture
    files: MlpFiles
    tensors: dict[str, Tensor] = field(default_factory=dict)  # the parts that are in memory

    @classmethod
    def load(cls, arch: Architecture, files: MlpFiles) -> "Mlps":
        """The published matrices wait until they are first used."""
        own = files.own
        return cls(arch, files, {name: own.tensor(name) for name in own.layouts} if own else {})

    def save(self, folder: Path) -> None:
        places = self.files.places
        own = {name: tensor for name, tensor in self.tensors.items() if name not in places}
        save_tensors(folder / OWN_FILE, own)
        write_json(folder / PLACES_FILE, places)

    def n_neurons(self, layer: int) -> int:
        """0 for a layer with no MLP, and for one that is a module, such as a mixture of experts."""
        if self.arch.layers[layer].mlp in ("none", "module"):
            return 0
        return len(self.tensors[f"{layer}.b_in"])

    def _part(self, layer: int, part: str, device: torch.device) -> Tensor:
        name = f"{layer}.{part}"
        if name not in self.tensors:
            self.tensors[name] = self.files.matrix(name).to(device)
        return self.tensors[name]

    def _linear(
        self, layer: int, name: str, rows: Tensor, activation: Activation = _unchanged
    ) -> Tensor:
        W = self._part(layer, f"W_{name}", rows.device).T
        bias = self._part(layer, f"b_{name}", rows.device)
        if not suits_onednn(rows, W):
            return activation(through(rows, W) + bias)
        is_fused = activation is tanh_gelu  # by itself it takes a fifth as long as the product
        product: Tensor = onednn_product(rows, W, bias, tanh_gelu=is_fused)
        return product if is_fused else activation(product)

    def _neurons(self, layer: int, inputs: Stream) -> Neurons:
        layer_spec = self.arch.layers[layer]
        activation = ACTIVATIONS[layer_spec.activation]
        if layer_spec.mlp == "gated":
            return self._linear(layer, "gate", inputs, activation) * self._linear(
                layer, "in", inputs
            )
        return self._linear(layer, "in", inputs, activation)

    @cached_property
    def _modules(self) -> dict[str, torch.nn.Module]:
        paths = [layer.activation for layer in self.arch.layers if layer.mlp == "module"]
        return _published_modules(self.files.published, paths)

    def _run_module(self, layer: int, inputs: Stream) -> Stream:
        module = self._modules[self.arch.layers[layer].activation].to(inputs.device)
        result = module(inputs.reshape(1, -1, self.arch.d_model))
        output: Tensor = result[0] if isinstance(result, tuple) else result  # less router logits
        return output.view_as(inputs)

    def _norm_output(self, layer: int, summed: Stream) -> Stream:
        if not self.arch.norm_after:
            return summed
        gain = self._part(layer, "gain_after", summed.device)
        return rms_norm(summed, [self.arch.d_model], gain, self.arch.eps)

    def project_out(self, layer: int, neurons: Neurons) -> Stream:
        """What an MLP with these activations adds to the stream."""
        return self._norm_output(layer, self._linear(layer, "out", neurons))

    def output_scale(self, layer: int, neurons: Neurons) -> Float[Tensor, "*batch pos 1"]:
        """What a norm after the MLP divides every neuron's output by, and 1 without one."""
        if not self.arch.norm_after:
            return torch.ones_like(neurons[..., :1])
        return rms(self._linear(layer, "out", neurons), self.arch.eps)

    def output_vectors(
        self, layer: int, neurons: list[int] | slice = slice(None)
    ) -> Float[Tensor, "neuron d_model"]:
        """What each neuron writes for an activation of 1, before `output_scale`."""
        device = torch.get_default_device()
        vectors = self._part(layer, "W_out", device).T[neurons].float()
        if not self.arch.norm_after:
            return vectors
        return vectors * self._part(layer, "gain_after", device)

    def input_vectors(
        self, layer: int, neurons: list[int] | slice = slice(None)
    ) -> dict[str, Float[Tensor, "neuron d_model"]]:
        """What each neuron reads of the normed stream: its "in", and first any "gate"."""
        device = torch.get_default_device()
        names = ["gate", "in"] if self.arch.layers[layer].mlp == "gated" else ["in"]
        gain = self._part(layer, "gain", device)
        return {name: self._part(layer, f"W_{name}", device)[neurons] * gain for name in names}

    def _with_gain(self, layer: int, normed: Stream) -> Stream:
        gain = self._part(layer, "gain", normed.device)
        return torch.addcmul(self._part(layer, "bias", normed.device), normed, gain)

    def activations(self, layer: int, normed: Stream) -> Neurons:
        return self._neurons(layer, self._with_gain(layer, normed))

    def __call__(self, layer: int, normed: Stream, hooks: Hooks | None = None) -> Stream:
        """What the MLP adds to the stream. `normed` still lacks the norm's gain and bias."""
        hooks = hooks or {}
        inputs = self._with_gain(layer, normed)
        if self.arch.layers[layer].mlp == "module":
            output = self._norm_output(layer, self._run_module(layer, inputs))
        else:
            neurons = apply_hook(hooks, "neurons", layer, self._neurons(layer, inputs))
            output = self.project_out(layer, neurons)
        return apply_hook(hooks, "mlp", layer, output)
