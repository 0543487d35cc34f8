"""One circuit, read in tokens."""

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from qkov.api.arguments import Tokens, token_ids
from qkov.api.opened import Opened
from qkov.circuits.circuit import FactoredCircuit, largest, top_of
from qkov.circuits.vocabulary import check_k
from qkov.runtime.errors import QkovError
from qkov.store.table import entries

Doubles = NDArray[np.float64]


class Circuit:
    """A table of sources by tokens: destinations for a QK circuit, and outputs for an OV one."""

    def __init__(self, name: str, circuit: FactoredCircuit, opened: Opened) -> None:
        self._name = name
        self._factored = circuit
        self._opened = opened
        self._vocabulary = opened.factors.vocabulary
        self._labels = np.array(self._vocabulary.labels, object)
        self.rank: int = circuit.sources.matrix.shape[1]

    @property
    def _circuit(self) -> FactoredCircuit:
        self._opened.require_intact()
        return self._factored

    def __repr__(self) -> str:
        return f"<{self._name}: {len(self._labels):,} by {len(self._labels):,}, rank {self.rank}>"

    def block(self, sources: Tokens, tokens: Tokens | None = None) -> pd.DataFrame:
        """A row for each source, and a column for each token: by default, the same ones."""
        rows = token_ids(self._vocabulary, sources, "sources")
        columns = rows if tokens is None else token_ids(self._vocabulary, tokens, "tokens")
        return pd.DataFrame(
            self._circuit.block(rows, columns),
            index=pd.Index(self._labels[rows], name="source"),
            columns=pd.Index(self._labels[columns], name="token"),
        )

    def top(self, sources: Tokens, k: int = 10, *, negative: bool = False) -> pd.DataFrame:
        """Each source's k largest entries, or its most negative."""
        check_k(k, len(self._labels), "k")
        ids = token_ids(self._vocabulary, sources, "sources")
        sign = -1 if negative else 1
        scores, tokens = top_of([self._circuit.scaled(sign)], ids, k)[0]
        columns = entries(pa.array(self._vocabulary.labels), ids, sign * scores, tokens)
        table: pd.DataFrame = pa.table(columns).to_pandas()
        return table.astype({"source": str, "token": str})

    def eigenvalues(self) -> NDArray[np.complex128]:
        """Complex, largest first, and without the zeros that the low rank forces."""
        return np.array(self._circuit.eigenvalues(), np.complex128)

    def copy_score(self) -> float:
        """1 if every eigenvalue is positive, and -1 if every one is negative."""
        return self._circuit.copy_score()

    def singular_vectors(self, k: int = 5) -> tuple[Doubles, Doubles, Doubles]:
        """U [source, k], S [k] and V [token, k], so that (U * S) @ V.T is nearest the table.

        In each column of U, the entry of the largest size is positive.
        """
        if not 1 <= k <= self.rank:
            raise QkovError(f"k is {k}, but must be from 1 to {self.rank}, the circuit's rank.")
        return self._circuit.svd(k)

    def svd(self, k: int = 5, tokens: int = 6) -> pd.DataFrame:
        """The k strongest directions, as the tokens at each end.

        `sources` go with `tokens`, and `opposite_sources` with `opposite_tokens`.
        """
        check_k(tokens, len(self._labels), "tokens")
        left, values, right = self.singular_vectors(k)
        ends = {
            "sources": left,
            "tokens": right,
            "opposite_sources": -left,
            "opposite_tokens": -right,
        }
        words = {}
        for name, vectors in ends.items():
            _, ids = largest(vectors.T, tokens)
            words[name] = self._labels[ids].tolist()
        return pd.DataFrame({"singular_value": values, **words})
