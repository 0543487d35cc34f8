"""A user's changes as edits of a run, and the way into the API's calls that need torch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from jaxtyping import Int
from torch import Tensor

from qkov.api.change import Add, How, Set, finite_numbers
from qkov.api.loaded import Loaded
from qkov.api.opened import Opened
from qkov.circuits.components import Head, Neuron
from qkov.engine.address import Address
from qkov.engine.edits import Edit, Value, hooked_edit, locate
from qkov.engine.run import ModelRun
from qkov.measures.terms import TOP_RUNG
from qkov.models.run.hooks import Site
from qkov.runtime.device import on_device
from qkov.runtime.errors import QkovError, is_out_of_gpu_memory
from qkov.runtime.settings import plain_settings

Ids = Int[Tensor, "*batch pos"]
P = ParamSpec("P")
R = TypeVar("R")
MOST_VALUE = 1e12  # past this, the squares that a norm takes can overflow


def _fitted(address: Address, given: Tensor, own: Value, whose: str) -> Value:
    """A user's value in the shape of a part's own, in which a neuron has a width of 1."""
    n_positions, width = own.shape[-2:]
    of_one: tuple[int, ...] = () if isinstance(address.component, Neuron) else (width,)
    if given.shape not in ((), of_one, (1, *of_one), (n_positions, *of_one)):
        for_one = f"{width} numbers" if of_one else "one number"
        raise QkovError(
            f"change: {address} takes {for_one} for every position alike, or an array of shape "
            f"{[n_positions, *of_one]} with each position's own, but {whose} has the shape "
            f"{list(given.shape)}. To choose positions, write them as {address.component}@2:4, "
            f"or as {address.component}@: for the prompt without the tokens that are generated."
        )
    return (given if of_one else given[..., None]).expand_as(own)


def _through_function(address: Address, function: Callable[[Any], Any], value: Value) -> Value:
    """It is given one text's value at a time. Gradients pass it by, so it may leave torch."""
    is_neuron = isinstance(address.component, Neuron)
    results = []
    for own in value.detach().reshape(-1, *value.shape[-2:]):
        with torch.no_grad():
            returned = function((own[:, 0] if is_neuron else own).clone())
        numbers = finite_numbers(returned, f"change: what {address}'s function returns")
        results.append(_fitted(address, torch.as_tensor(numbers), own, "its function's result"))
    return torch.stack(results).view_as(value) + (value - value.detach())


def _new_value(address: Address, how: How, value: Value) -> Value:
    if isinstance(how, Set | Add):
        given = _fitted(address, torch.as_tensor(how.value), value, type(how).__name__)
        new = given if isinstance(how, Set) else value + given
    else:
        new = _through_function(address, how, value) if callable(how) else value * float(how)
    if (new.abs() > MOST_VALUE).any():
        raise QkovError(
            f"change: {address} would pass {MOST_VALUE:g}, where the model's numbers overflow. "
            "Make the changes smaller."
        )
    return new


class ChangedModel:
    def __init__(self, loaded: Loaded, changes: Mapping[Address, How]) -> None:
        self.loaded = loaded
        self.model = loaded.model
        neurons_last = sorted(changes, key=lambda address: isinstance(address.component, Neuron))
        self.changes = {address: changes[address] for address in neurons_last}
        self._spots = {address: locate(self.model, address.component) for address in changes}
        loaded.prepare_for(address.component for address in changes)

    def run(self, ids: Ids, *sites: Site) -> ModelRun:
        """A run of whole texts, which keeps these sites."""
        return self.applied_to(ModelRun(self.model, ids, sites), ids, ids.shape[-1])

    def applied_to(self, run: ModelRun, text: Ids, prompt_length: int) -> ModelRun:
        """A run of the last positions of `text`, changed. Addresses count in the prompt."""
        chosen = {address: address.indices(prompt_length, "change") for address in self.changes}
        for one, other in combinations(chosen, 2):
            both = set(chosen[one]) & set(chosen[other])
            if both and self._spots[one] == self._spots[other]:
                raise QkovError(
                    f"change: position {min(both)} is changed twice, by {one} and by {other}. "
                    "Keep one."
                )

        n_run = run.ids.shape[-1]
        start = text.shape[-1] - n_run
        edits: list[Edit] = []
        for address, positions in chosen.items():
            places = [position - start for position in positions if position >= start]
            if address.positions is None:
                places = list(range(n_run))
            if places:
                edits += self._edits(address, run, text, places)
        return replace(run, edits=edits)

    def _edits(
        self, address: Address, run: ModelRun, text: Ids, places: list[int]
    ) -> Iterator[Edit]:
        """`places` are among the positions that are run."""
        component = address.component
        how = self.changes[address]
        is_chosen = torch.isin(torch.arange(run.ids.shape[-1]), torch.tensor(places))
        if how == "mean":
            yield self.loaded.means.ablation(run, component).only_where(is_chosen)
        elif how == "described" and isinstance(component, Head):
            yield from self._described(component, text, is_chosen)
        else:
            spot, change = hooked_edit(self.model, component, partial(_new_value, address, how))
            yield Edit(spot.at(places), change)

    def _described(self, head: Head, text: Ids, is_chosen: Tensor) -> Iterator[Edit]:
        """A whole head gets a described pattern and values, so that its push has sources."""
        surrogate = self.loaded.surrogate
        rows = text.view(-1, text.shape[-1])
        n_run = len(is_chosen)
        pattern = surrogate.patterns(head.layer, rows)[TOP_RUNG][:, head.head, -n_run:].clone()
        values = surrogate.values(head.layer, rows)[:, head.head].clone()
        if text.ndim == 1:
            pattern, values = pattern[0], values[0]
        spot = locate(self.model, head)
        if Address(head) in self.changes:
            yield Edit(spot._replace(site="pattern"), lambda _: pattern)
            yield Edit(spot._replace(site="value"), lambda _: values[..., -n_run:, :])
        else:
            yield Edit(spot, lambda _: pattern @ values).only_where(is_chosen)


class Runner:
    """The model is loaded by the first call, and stays loaded.

    A call that does not fit on the GPU starts again on the CPU, and needs a copy there. If no call
    has fitted yet, the model itself is taken to be too large, and it stays on the CPU.
    """

    def __init__(self, opened: Opened) -> None:
        self.opened = opened
        self.by_device: dict[torch.device, Loaded] = {}
        self.fits_gpu: bool | None = None  # until it has been tried

    def _loaded(self) -> Loaded:
        self.opened.require_intact()
        device = torch.get_default_device()
        if device not in self.by_device:
            self.by_device[device] = Loaded(self.opened)
        return self.by_device[device]

    def call(
        self,
        changes: Mapping[Address, How],
        work: Callable[Concatenate[ChangedModel, P], R],
        *args: P.args,
        **named: P.kwargs,
    ) -> R:
        """`work` on the model with these changes."""

        def run() -> R:
            device = torch.get_default_device()
            is_on_gpu = device.type != "cpu"
            try:
                result = work(ChangedModel(self._loaded(), changes), *args, **named)
            except RuntimeError as error:
                if is_on_gpu and is_out_of_gpu_memory(error) and not self.fits_gpu:
                    self.fits_gpu = False
                    self.by_device.pop(device, None)
                raise
            if is_on_gpu:
                self.fits_gpu = True
            return result

        placed = plain_settings() if self.fits_gpu is False else on_device
        return placed(run)()
