from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from qkov.params.values import Section, TopK, head, listed, text, whole
from qkov.runtime.errors import QkovError

PAIRS = {"auto": 400_000, "likely": 800_000}  # of a head and a source
MOST_ROWS = 10**9


def _heads(value: Any) -> str | list[str]:
    if value in (None, []):
        raise ValueError("is empty. Write all, or a list such as [L0H0, L0H1].")
    return "all" if str(value).lower() == "all" else listed(head, value, 100_000)


def _sources(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in ("likely", "auto", "all"):
        return value.lower()
    if value in (None, []):
        raise ValueError(
            'is empty. Write likely, auto, all, a number, or a list such as [" keep"].'
        )
    if isinstance(value, str | list):
        return listed(text, value, 1_000_000)
    return whole(1, 10**7).func(value)  # type: ignore[call-arg]


class TablesParams(Section):
    top_k: TopK = 10
    heads: Annotated[Literal["all"] | list[str], BeforeValidator(_heads)] = "all"
    sources: Annotated[
        Literal["likely", "auto", "all"] | int | list[str], BeforeValidator(_sources)
    ] = "likely"
    ranking: Literal["auto", "raw", "paper", "fitted"] = "auto"
    bigrams: Literal["auto", "all"] = "all"
    notable: Annotated[int, whole(1, 1000)] = 50

    def source_count(self, heads: int, vocab: int) -> int:
        if isinstance(self.sources, list):
            return len(self.sources)
        named = {"all": vocab} | {name: max(1, n // max(1, heads)) for name, n in PAIRS.items()}
        return min(vocab, self.sources if isinstance(self.sources, int) else named[self.sources])

    def rows(self, heads: int, vocab: int) -> int:
        """Rows in the QK, OV and bigram tables together, which must be within the limit."""
        rows = (2 * heads + 1) * self.source_count(heads, vocab) * self.top_k
        if rows > MOST_ROWS:
            raise QkovError(
                f"params.yaml: tables asks for {rows:,} rows, but the limit is {MOST_ROWS:,}. "
                "Lower tables.top_k, tables.sources or tables.heads."
            )
        return rows
