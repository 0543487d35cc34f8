from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictInt

from qkov.params.values import Section, TopK, head, listed, text
from qkov.runtime.errors import QkovError

PAIRS = {"auto": 400_000, "likely": 800_000}  # of a head and a source
MOST_ROWS = 10**9
MOST_LISTED_HEADS = 100_000
MOST_LISTED_SOURCES = 1_000_000
Count = Annotated[StrictInt, Field(ge=1, le=10**7)]


def _heads(value: object) -> str | list[str]:
    if value in (None, []):
        raise ValueError("is empty. Write all, or a list such as [L0H0, L0H1].")
    return "all" if str(value).lower() == "all" else listed(head, value, MOST_LISTED_HEADS)


def _sources(value: object) -> object:
    if isinstance(value, str) and value.lower() in ("likely", "auto", "all"):
        return value.lower()
    if value in (None, []):
        raise ValueError(
            'is empty. Write likely, auto, all, a number, or a list such as [" keep"].'
        )
    if isinstance(value, str | list):
        return listed(text, value, MOST_LISTED_SOURCES)
    return value


class TablesParams(Section):
    top_k: TopK
    heads: Annotated[Literal["all"] | list[str], BeforeValidator(_heads)]
    sources: Annotated[
        Literal["likely", "auto", "all"] | Count | list[str], BeforeValidator(_sources)
    ]
    ranking: Literal["auto", "raw", "paper", "fitted"]
    bigrams: Literal["auto", "all"]
    notable: Annotated[StrictInt, Field(ge=1, le=1000)]

    def source_count(self, heads: int, vocab: int) -> int:
        if isinstance(self.sources, list):
            return len(self.sources)
        if isinstance(self.sources, int):
            return min(vocab, self.sources)
        if self.sources == "all":
            return vocab
        per_head = PAIRS[self.sources] // max(1, heads)
        return min(vocab, max(1, per_head))

    def rows(self, heads: int, vocab: int) -> int:
        """Rows in the QK, OV and bigram tables together, which must be within the limit."""
        n_circuits = 2 * heads + 1
        rows = n_circuits * self.source_count(heads, vocab) * self.top_k
        if rows > MOST_ROWS:
            raise QkovError(
                f"params.yaml: tables asks for {rows:,} rows, but the limit is {MOST_ROWS:,}. "
                "Lower tables.top_k, tables.sources or tables.heads."
            )
        return rows
