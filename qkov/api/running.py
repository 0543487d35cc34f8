"""The way into the API's calls that need torch, which is imported only when one is made."""

from collections.abc import Callable, Mapping
from typing import Concatenate, ParamSpec, TypeVar

import torch

from qkov.api.change import How
from qkov.api.changed_model import ChangedModel
from qkov.api.loaded import Loaded
from qkov.api.opened import Opened
from qkov.engine.address import Address
from qkov.runtime.device import on_device

P = ParamSpec("P")
R = TypeVar("R")


class Runner:
    """The model is loaded by the first call, and stays loaded."""

    def __init__(self, opened: Opened) -> None:
        self.opened = opened
        self.by_device: dict[torch.device, Loaded] = {}

    def _loaded(self) -> Loaded:
        """A call that does not fit on the GPU starts again on the CPU, and needs a copy there."""
        self.opened.require_intact()
        device = torch.get_default_device()
        if device not in self.by_device:
            self.by_device[device] = Loaded(self.opened)
        return self.by_device[device]

    @on_device
    def call(
        self,
        changes: Mapping[Address, How],
        work: Callable[Concatenate[ChangedModel, P], R],
        *args: P.args,
        **named: P.kwargs,
    ) -> R:
        """`work` on the model with these changes."""
        return work(ChangedModel(self._loaded(), changes), *args, **named)
