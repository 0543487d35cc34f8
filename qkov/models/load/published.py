"""A model as transformers runs it, with one part at a time in memory and in 32 bits."""

import copy
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import init_empty_weights
from torch import Tensor
from torch.nn import Module
from transformers import AutoConfig, AutoModelForCausalLM

from qkov.circuits.mlp_files import Place
from qkov.models.load.checkpoint import read_checkpoint, read_file
from qkov.models.load.families import find, need, norms_of
from qkov.models.load.selfcheck import Reference
from qkov.runtime.errors import QkovError

Part = TypeVar("Part", bound=Module)
LAYER_IN_NAME = re.compile(r"(?:^|\.)(?:h|layers)\.(\d+)\.")


def empty_model(config: Any) -> Any:
    """With the buffers that the config gives, and no weights."""
    with init_empty_weights():
        return AutoModelForCausalLM.from_config(
            copy.deepcopy(config), dtype=torch.float32, attn_implementation="eager"
        )


def _check_names(
    folder: Path, report: dict[str, Any], tensors: dict[str, Tensor], n_layers: int
) -> None:
    """transformers would fill a gap with random values, and drop what is left over."""
    fix = "Use weights and a config that belong together."
    misshapen = [name for name, *_ in report["mismatched_keys"]]
    if wrong := sorted([*report["missing_keys"], *misshapen]):
        raise QkovError(
            f"{folder}: the tensor {wrong[0]} is missing, or not of the shape that config.json "
            f"gives. {fix}"
        )
    unused = sorted(report["unexpected_keys"])
    for name in unused:
        layer = LAYER_IN_NAME.search(name)
        if layer and int(layer[1]) >= n_layers:
            raise QkovError(
                f"{folder} has {name}, but config.json gives only {n_layers} layers. {fix}"
            )
    if weights := [name for name in unused if name in tensors and tensors[name].ndim in (1, 2)]:
        message = f"{folder}: {weights[0]} is no part of this model, and is not read."
        print(message, file=sys.stderr)


def _stored_dtype(tensors: dict[str, Tensor]) -> torch.dtype:
    """The dtype of all the matrices, so that none is copied. If they differ, float32."""
    matrices = [tensor for tensor in tensors.values() if tensor.ndim == 2]
    dtypes = {matrix.dtype for matrix in matrices if matrix.is_floating_point()}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def _set_buffers(module: Module, empty: Module, tensors: dict[str, Tensor]) -> None:
    """Undo what loading in 16 bits has rounded.

    A buffer is either worked out from the config, as Gemma's scale is, or learned and stored with
    the weights, as the bias that chooses among experts is.
    """
    learned = empty.state_dict().keys()
    for name, from_config in empty.named_buffers():
        buffer = module.get_buffer(name)
        exact = tensors.get(name, buffer) if name in learned else from_config
        buffer.data = exact.to(from_config.dtype)


def _mapped_weights(
    module: Module, tensors: dict[str, Tensor], places: dict[str, Place]
) -> dict[Tensor, Place]:
    """Where each weight lies, if it is still a view of a safetensors file.

    transformers renames tensors, so they are matched by their memory.
    """

    def identity(tensor: Tensor) -> tuple[int, torch.Size]:
        return tensor.data_ptr(), tensor.shape

    place_of = {
        identity(tensors[name]): place
        for name, place in places.items()
        if place.file.endswith(".safetensors")
    }
    mapped = [weight for weight in module.parameters() if identity(weight) in place_of]
    return {weight: place_of[identity(weight)] for weight in mapped}


def _keep_output(
    into: list[Tensor], _: Module, _inputs: object, output: Tensor | tuple[Tensor, ...]
) -> None:
    batch = output[0] if isinstance(output, tuple) else output
    into.append(batch[0].clone())


class Published:
    def __init__(self, folder: Path) -> None:
        tensors, places = read_checkpoint(folder)
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        config.return_dict = config.get_text_config().return_dict = True
        empty = empty_model(config)
        self.module, report = type(empty).from_pretrained(
            None,
            config=config,
            state_dict=tensors,
            dtype=_stored_dtype(tensors),
            attn_implementation="eager",
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
        self.folder = folder
        self.config = self.module.config.get_text_config()
        _check_names(folder, report, tensors, self.config.num_hidden_layers)
        self.module.eval().requires_grad_(False)
        _set_buffers(self.module, empty, tensors)
        self.places = _mapped_weights(self.module, tensors, places)
        self.body = self.module.base_model
        self.body = getattr(self.body, "language_model", self.body)  # beside a vision model
        self.blocks: list[Module] = list(need(self.body, "blocks"))

    @contextmanager
    def widened(self, part: Part) -> Iterator[Part]:
        """Each weight is read through a new mapping, which lets go of its pages afterwards."""
        stored = {weight: weight.data for weight in part.parameters()}
        try:
            for weight, data in stored.items():
                if place := self.places.get(weight):
                    data = read_file(self.folder / place.file)[place.key]
                weight.data = data.float()
            yield part
        finally:
            for weight, data in stored.items():
                weight.data = data

    def _parts(self) -> list[Module]:
        """The blocks, and each module outside them that has weights of its own."""
        in_blocks = {module for block in self.blocks for module in block.modules()}
        outside = [module for module in self.module.modules() if module not in in_blocks]
        with_weights = [module for module in outside if list(module.parameters(recurse=False))]
        return self.blocks + with_weights

    @contextmanager
    def _widening_in_turn(self) -> Iterator[None]:
        """Each part is widened as it starts to run, until the next one starts."""
        with ExitStack() as hooks, ExitStack() as running:

            def widen(part: Module, _inputs: object) -> None:
                running.close()
                running.enter_context(self.widened(part))

            for part in self._parts():
                hooks.enter_context(part.register_forward_pre_hook(widen))
            yield

    def run(self, ids: list[int]) -> Reference:
        stream: list[Tensor] = []  # before the first block, and after each
        written: list[Tensor] = []  # by each attention layer

        def keep_first(_: Module, inputs: tuple[Tensor, ...], named: dict[str, Tensor]) -> None:
            batch = inputs[0] if inputs else named["hidden_states"]
            stream.append(batch[0].clone())

        with self._widening_in_turn(), ExitStack() as hooks:
            first = self.blocks[0]
            hooks.enter_context(first.register_forward_pre_hook(keep_first, with_kwargs=True))
            for block in self.blocks:
                writer = norms_of(block).after_attention or find(block, "attention")
                hooks.enter_context(writer.register_forward_hook(partial(_keep_output, written)))
                hooks.enter_context(block.register_forward_hook(partial(_keep_output, stream)))
            output = self.module(torch.tensor([ids]), output_attentions=True, use_cache=False)
        patterns = [batch[0] for batch in output.attentions]
        return Reference(ids, stream, patterns, written, output.logits[0])
