"""Calls about neurons: one of them, or those that raise a token or tell some texts from others."""

import numpy as np
import pandas as pd

from qkov.api.arguments import Token, token_id, whole_number
from qkov.api.neuron import NeuronProfile
from qkov.api.on_text import OnText, Texts, as_texts
from qkov.circuits.components import Neuron, parse_component
from qkov.runtime.errors import QkovError

MOST_LISTED = 10_000


class OnNeurons(OnText):
    """What neurons read comes from a project's `neurons` stage, or else from the sample corpus."""

    def neuron(self, name: str) -> NeuronProfile:
        neuron = parse_component(str(name))
        if not isinstance(neuron, Neuron):
            raise QkovError(f"neuron: {name!r:.60} names no neuron. Write one as MLP10N2326.")
        from qkov.api.probing import neuron_rows

        return NeuronProfile(self, neuron, *self._runner.call({}, neuron_rows, neuron))

    def neurons(
        self,
        raising: Token | None = None,
        *,
        lowering: Token | None = None,
        on: Texts | None = None,
        off: Texts | None = None,
        k: int = 10,
    ) -> pd.DataFrame:
        """The k neurons that write most for or against a token, or best tell `on` from `off`.

        A `weight` is on the token's logit, by the direct path. A `margin` is the lowest activation
        on the last token of an `on` text, less the highest on that of an `off` text.
        """
        k = whole_number(k, "k", 1, MOST_LISTED)
        if sum(one is not None for one in (raising, lowering, on)) != 1 or (
            on is None and off is not None
        ):
            raise QkovError("Give one of raising=, lowering= and on=. off= goes with on=.")
        from qkov.api.probing import best_neurons, direct_weights, last_activations

        if on is None:
            key, token = ("raising", raising) if lowering is None else ("lowering", lowering)
            sign = 1 if lowering is None else -1
            weights = self._runner.call({}, direct_weights, token_id(self._vocabulary, token, key))
            best = self._runner.call({}, best_neurons, {"weight": sign * weights}, k)
            return best.assign(weight=sign * best["weight"])

        def activations(texts: Texts) -> np.ndarray:
            ids = list(map(self._ids, as_texts(texts)[0]))
            return np.stack(self._on_each(None, last_activations, ids))

        on_texts = activations(on)
        off_texts = np.zeros_like(on_texts) if off is None else activations(off)
        columns = {"margin": on_texts.min(0) - off_texts.max(0), "on": on_texts.mean(0)}
        columns |= {} if off is None else {"off": off_texts.mean(0)}
        return self._runner.call({}, best_neurons, columns, k)
