"""One circuit, read in tokens."""

import numpy as np
import pandas as pd
import pyarrow as pa

from qkov.circuits import circuit as core
from qkov.circuits.arrays import Array
from qkov.circuits.vocabulary import Vocabulary, check_k
from qkov.notebook.arguments import Tokens, token_ids
from qkov.runtime.errors import QkovError
from qkov.store.table import entries


class Circuit:
    """A table of sources by tokens: destinations for a QK circuit, and outputs for an OV one."""

    def __init__(self, name: str, circuit: core.FactoredCircuit, vocabulary: Vocabulary) -> None:
        self._name, self._circuit, self._vocabulary = name, circuit, vocabulary
        self._labels = np.array(vocabulary.labels, object)
        self.rank: int = circuit.sources.matrix.shape[1]

    def __repr__(self) -> str:
        return f"<{self._name}: {len(self._labels):,} by {len(self._labels):,}, rank {self.rank}>"

    def block(self, sources: Tokens, tokens: Tokens | None = None) -> pd.DataFrame:
        """A row for each source, and a column for each token: by default, the same ones."""
        rows = token_ids(self._vocabulary, sources, "sources")
        columns = rows if tokens is None else token_ids(self._vocabulary, tokens, "tokens")
        index, header = pd.Index(self._labels[rows], name="source"), self._labels[columns]
        return pd.DataFrame(
            self._circuit.block(rows, columns), index, pd.Index(header, name="token")
        )

    def top(self, sources: Tokens, k: int = 10, *, negative: bool = False) -> pd.DataFrame:
        """Each source's k largest entries, or its most negative."""
        check_k(k, len(self._labels), "k")
        ids, sign = token_ids(self._vocabulary, sources, "sources"), -1 if negative else 1
        scores, tokens = core.top_of([self._circuit.scaled(sign)], ids, k)[0]
        columns = entries(pa.array(self._vocabulary.labels), ids, sign * scores, tokens)
        table: pd.DataFrame = pa.table(columns).to_pandas()
        return table.astype({"source": str, "token": str})

    def eigenvalues(self) -> Array:
        """Complex, largest first, and without the zeros that the low rank forces."""
        return self._circuit.eigenvalues().astype(complex)

    def copy_score(self) -> float:
        """1 if every eigenvalue is positive, and -1 if every one is negative."""
        return self._circuit.copy_score()

    def singular_vectors(self, k: int = 5) -> tuple[Array, Array, Array]:
        """U [source, k], S [k] and V [token, k], so that (U * S) @ V.T is nearest the table."""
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
        words = {
            name: self._labels[core.largest(x.T, tokens)[1]].tolist() for name, x in ends.items()
        }
        return pd.DataFrame({"singular_value": values, **words})
