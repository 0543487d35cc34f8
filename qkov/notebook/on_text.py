"""Calls that run the model on a text. Each checks its arguments before torch is imported."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from qkov.analyses.prompts.params import Encoded, require_difference
from qkov.circuits.arrays import Array
from qkov.circuits.vocabulary import MOST_PROMPT_TOKENS
from qkov.notebook.arguments import (
    OneHead,
    Token,
    first_token,
    one_head,
    position_in,
    token_ids,
    whole_number,
)
from qkov.notebook.explanation import Explanation
from qkov.notebook.lookups import Lookups
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:
    from qkov.notebook.running import Runner

Text = str | Iterable[Token]
Change = Mapping[Any, float | str] | None  # such as {"L9H9": 0, "MLP10": "mean"}
MOST_SEED = 2**32


class OnText(Lookups):
    """A text is given as text or as ids, and is read after BOS, once.

    A `change` acts at every position, and every later layer runs again.
    """

    @cached_property
    def _runner(self) -> "Runner":
        from qkov.notebook.running import Runner

        return Runner(self._opened)

    def _ids(self, text: Text, extra: int = 0) -> list[int]:
        given = text if isinstance(text, str) else token_ids(self._vocabulary, text, "text")
        return self._vocabulary.prompt(given, self._arch.context, "text", extra)

    def tokens(self, text: Text) -> list[str]:
        """The tokens that the model reads, BOS included."""
        return [self._vocabulary.labels[token] for token in self._ids(text)]

    def attention(self, text: Text, described: bool = False) -> Array:
        """[layer, head, destination, source].

        With `described`, no layer runs: the patterns are those of a project's descriptions.
        """
        ids = self._ids(text)
        return self._runner.attention(ids, described)

    def predict(self, text: Text, k: int = 10, change: Change = None) -> pd.DataFrame:
        """The k likeliest next tokens: token_id, token, probability."""
        ids = self._ids(text)
        k = whole_number(k, "k", 1, self._arch.vocab)
        from qkov.notebook.predicting import predict

        return self._runner.changed(change, predict, ids, k)

    def losses(self, text: Text, change: Change = None) -> Array:
        """Minus the log-probability of each token after the first."""
        ids = self._ids(text)
        from qkov.notebook.predicting import losses

        return self._runner.changed(change, losses, ids)

    def generate(
        self,
        text: Text,
        tokens: int = 20,
        change: Change = None,
        temperature: float = 0,
        seed: int = 0,
    ) -> str:
        """The text of so many more tokens: each the likeliest, or drawn at a `temperature`."""
        tokens = whole_number(tokens, "tokens", 0, MOST_PROMPT_TOKENS)
        seed = whole_number(seed, "seed", 0, MOST_SEED)
        if not isinstance(temperature, Real) or not temperature >= 0:
            raise QkovError(f"temperature is {temperature!r}, but must be a number from 0 up.")
        ids = self._ids(text, extra=max(0, tokens - 1))
        from qkov.notebook.predicting import generate

        return self._runner.changed(change, generate, ids, tokens, temperature, seed)

    def explain(
        self,
        text: Text,
        answer: Token | None = None,
        versus: Token | None = None,
        change: Change = None,
        effects: bool = True,
    ) -> Explanation:
        """What pushes the answer, by default the likeliest token, and what it depends on.

        Of an answer of several tokens, the first is explained. Effects take most of the time.
        """
        ids = Encoded(
            text=self._ids(text),
            answer=first_token(self._vocabulary, answer, "answer"),
            contrast=[],
            versus=first_token(self._vocabulary, versus, "versus"),
        )
        require_difference(self._vocabulary, ids.answer, ids.versus, "explain")
        from qkov.notebook.explaining import explain

        tables = self._runner.changed(change, explain, ids, effects)
        return Explanation(self._arch, self._vocabulary.labels, tables, change or {})

    def why(
        self,
        text: Text,
        head: OneHead,
        source: int,
        versus: int | None = None,
        dest: int = -1,
        change: Change = None,
    ) -> pd.DataFrame:
        """Who made a head's score for the position `source`, less that for `versus`.

        Rows of side (query or key), part and score. Each side sums to `attrs["score"]`.
        """
        ids = self._ids(text)
        chosen = one_head(self._arch, head)
        dest = position_in(ids, dest, "dest")
        source = position_in(ids, source, "source")
        versus = None if versus is None else position_in(ids, versus, "versus")
        from qkov.notebook.predicting import why

        return self._runner.changed(change, why, ids, chosen, dest, source, versus)
