"""What `Circuits.run` gives."""

from collections.abc import Iterator, Mapping

import numpy as np

from qkov.circuits.arrays import Array
from qkov.circuits.components import AllNeurons, Component, Neuron
from qkov.engine.address import Address, parse_address
from qkov.runtime.errors import QkovError

MOST_NAMED = 6


class NotKept(QkovError, KeyError):
    __str__ = QkovError.__str__  # a KeyError would put it in quotes


class Activations(Mapping[str, Array]):
    """The values that a run of one text kept, by address. Each is an array [position, ...].

    A part that was kept whole answers for any of its positions, and a layer's neurons for each.
    """

    def __init__(self, tokens: list[str], values: dict[Address, Array]) -> None:
        self.tokens = tokens
        self._values = values

    def _whole(self, component: Component) -> Array | None:
        if isinstance(component, Neuron):
            layer = self._values.get(Address(AllNeurons(component.layer)))
            if layer is not None and component.neuron < layer.shape[1]:
                return layer[:, component.neuron]
        return self._values.get(Address(component))

    def __getitem__(self, name: object) -> Array:
        address = parse_address(name, "run")
        if address in self._values:
            return self._values[address]
        whole = self._whole(address.component)
        if whole is None:
            raise NotKept(f"{address} was not kept. This run has {self._names()}. Add it to keep=.")
        return whole[address.indices(len(self.tokens), "run")]

    def __contains__(self, name: object) -> bool:
        try:
            return super().__contains__(name)
        except QkovError:  # it names no part, or no position of this text
            return False

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Activations) or set(self) != set(other):
            return False
        return all(np.array_equal(self[name], other[name]) for name in self)

    def __iter__(self) -> Iterator[str]:
        return map(str, self._values)

    def __len__(self) -> int:
        return len(self._values)

    def _names(self) -> str:
        names = list(self)
        more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
        return ", ".join(names[:MOST_NAMED]) + more

    def __repr__(self) -> str:
        return f"<Activations on {len(self.tokens)} tokens: {self._names()}>"
