"""A model as transformers runs it, with one part at a time in memory and in 32 bits."""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, logging

from qkov.models.load.checkpoint import read_checkpoint, read_file
from qkov.models.load.families import find, need, norms_of
from qkov.models.load.selfcheck import Reference
from qkov.models.run.mlp import Place
from qkov.runtime.errors import QkovError


def _check_names(folder: Path, report: dict[str, Any], tensors: dict[str, Tensor], n: int) -> None:
    """transformers would fill a gap with random values, and drop what is left over."""
    fix = "Use weights and a config that belong together."
    if wrong := sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]):
        raise QkovError(
            f"{folder}: the tensor {wrong[0]} is missing, or not of the shape that config.json "
            f"gives. {fix}"
        )
    unused = sorted(report["unexpected_keys"])
    for key in unused:
        if (layer := re.search(r"(?:^|\.)(?:h|layers)\.(\d+)\.", key)) and int(layer[1]) >= n:
            raise QkovError(f"{folder} has {key}, but config.json gives only {n} layers. {fix}")
    if weights := [key for key in unused if key in tensors and tensors[key].ndim == 2]:
        print(f"{folder}: {weights[0]} is no part of this model, and is not read.", file=sys.stderr)


class Published:
    def __init__(self, folder: Path) -> None:
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        tensors, places = read_checkpoint(folder)
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        with init_empty_weights():
            empty = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        widths = {x.dtype for x in tensors.values() if x.is_floating_point() and x.ndim == 2}
        self.module, report = type(empty).from_pretrained(
            None,
            config=config,
            state_dict=tensors,
            dtype=widths.pop() if len(widths) == 1 else torch.float32,  # so that none is copied
            attn_implementation="eager",
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        self.folder, self.config = folder, self.module.config.get_text_config()
        _check_names(folder, report, tensors, self.config.num_hidden_layers)
        self.module.eval().requires_grad_(False)
        for name, exact in empty.named_buffers():  # such as Gemma's scale, which 16 bits round
            self.module.get_buffer(name).data = exact
        mapped = [name for name, place in places.items() if place.file.endswith(".safetensors")]
        at = {(tensors[name].data_ptr(), tensors[name].shape): places[name] for name in mapped}
        self.places: dict[Tensor, Place] = {
            x: at[key] for x in self.module.parameters() if (key := (x.data_ptr(), x.shape)) in at
        }
        self.body = self.module.base_model
        self.body = getattr(self.body, "language_model", self.body)  # beside a vision model
        self.blocks = list(need(self.body, "blocks"))

    @contextmanager
    def widened(self, part: Any) -> Iterator[Any]:
        """Each weight is read through a new mapping, which lets go of its pages afterwards."""
        stored = {weight: weight.data for weight in part.parameters()}
        try:
            for weight, data in stored.items():
                place = self.places.get(weight)
                data = read_file(self.folder / place.file)[place.key] if place else data
                weight.data = data.float()
            yield part
        finally:
            for weight, data in stored.items():
                weight.data = data

    def run(self, ids: list[int]) -> Reference:
        stream: list[Tensor] = []
        written: list[Tensor] = []

        def keep_input(_: Any, inputs: Any, named: Any) -> None:
            stream.append((inputs[0] if inputs else named["hidden_states"])[0].clone())

        def keep_output(into: list[Tensor], _: Any, __: Any, output: Any) -> None:
            into.append((output[0] if isinstance(output, tuple) else output)[0].clone())

        within = {module for block in self.blocks for module in block.modules()}
        others = [m for m in self.module.modules() if m not in within and [*m.parameters(False)]]
        with ExitStack() as hooks, ExitStack() as running:

            def widen(part: Any, _: Any) -> None:
                running.close()
                running.enter_context(self.widened(part))

            for part in (*self.blocks, *others):
                hooks.enter_context(part.register_forward_pre_hook(widen))
            first = self.blocks[0]
            hooks.enter_context(first.register_forward_pre_hook(keep_input, with_kwargs=True))
            for block in self.blocks:
                writer = norms_of(block).after_attention or find(block, "attention")
                for part, into in ((writer, written), (block, stream)):
                    hooks.enter_context(part.register_forward_hook(partial(keep_output, into)))
            output = self.module(torch.tensor([ids]), output_attentions=True, use_cache=False)
        return Reference(ids, stream, [x[0] for x in output.attentions], written, output.logits[0])
