"""Running a Hugging Face model as it was published, with hooks that record a Trace.

Only the factor stage pays for importing TransformerLens. Running the unprocessed model also
makes it an independent check of the processed weights.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, logging

from qkov.core.errors import QkovError
from qkov.core.weights import Weights
from qkov.models.run.model import Replacements, Runner, Trace, replace_heads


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


def _main(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output[0] if isinstance(output, tuple) else output


class HuggingFaceRunner(Runner):
    def __init__(self, weights: Weights, folder: Path) -> None:
        super().__init__(weights)
        self.model = load_pretrained(folder)
        self.blocks = self.model.get_submodule(weights.arch.modules["blocks"])

    def _part(self, layer: int, name: str) -> Any:
        return self.blocks[layer].get_submodule(self.weights.arch.modules[name])

    def __call__(self, ids: Sequence[int], replace: Replacements | None = None) -> Trace:
        trace, arch = Trace(), self.weights.arch

        def on_start(_: Any, inputs: Any, named: Any) -> None:
            trace.residual.append((inputs[0] if inputs else named["hidden_states"])[0])

        def on_z(layer: int, _: Any, inputs: Any) -> None:
            z = inputs[0][0].view(len(ids), arch.n_heads, arch.d_head).transpose(0, 1)
            replace_heads(z, layer, replace or {})  # z is a view, so the model sees the change
            trace.z.append(z)

        def keep(into: list[Tensor], _: Any, __: Any, output: Any) -> None:
            into.append(_main(output)[0])

        with ExitStack() as hooks:
            add = hooks.enter_context
            add(self.blocks[0].register_forward_pre_hook(on_start, with_kwargs=True))
            for layer, block in enumerate(self.blocks):
                add(self._part(layer, "out").register_forward_pre_hook(partial(on_z, layer)))
                add(self._part(layer, "mlp").register_forward_hook(partial(keep, trace.mlp)))
                add(block.register_forward_hook(partial(keep, trace.residual)))
            tokens = torch.tensor([list(ids)])
            output = self.model.base_model(tokens, output_attentions=True, use_cache=False)
        trace.pattern = [pattern[0] for pattern in output.attentions]
        return trace

    def final_states(self, batch: Sequence[Sequence[int]]) -> Tensor:
        states = []

        def keep(_: Any, __: Any, output: Any) -> None:
            states.append(_main(output)[:, -1])

        with self.blocks[-1].register_forward_hook(keep):
            for part in torch.tensor(batch).split(128):
                self.model.base_model(part, use_cache=False)
        return torch.cat(states)

    @property
    def first_mlp(self) -> Callable[[Tensor], Tensor]:
        return lambda x: _main(self._part(0, "mlp")(self._part(0, "mlp_norm")(x[None])))[0]
