"""Calls that run the model on a text. Each checks its arguments before torch is imported."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import pandas as pd

from qkov.analyses.prompts.params import Encoded, require_difference
from qkov.api.arguments import (
    OneHead,
    Token,
    changes_by_name,
    first_token,
    one_head,
    position_in,
    token_ids,
    whole_number,
)
from qkov.api.explanation import Explanation
from qkov.api.input_notes import answer_notes, text_notes, warn_of
from qkov.api.lookups import Lookups
from qkov.circuits.arrays import Array
from qkov.circuits.vocabulary import MOST_PROMPT_TOKENS
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:
    from qkov.api.changes import Changes
    from qkov.api.running import Runner

TextOrTokens = str | Iterable[Token]
Change = Mapping[Any, float | str] | None  # such as {"L9H9": 0, "MLP10": "mean"}
MOST_SEED = 2**32
P = ParamSpec("P")
R = TypeVar("R")


class OnText(Lookups):
    """A text is given as text or as ids, and is read after BOS, once.

    A `change` acts at every position, and every later layer runs again.
    """

    @cached_property
    def _runner(self) -> "Runner":
        from qkov.api.running import Runner

        return Runner(self._opened)

    def _changed(
        self,
        change: Change,
        work: "Callable[Concatenate[Changes, P], R]",
        *args: P.args,
        **named: P.kwargs,
    ) -> R:
        """`work` on the model with these changes."""
        checked = changes_by_name(change.items()) if isinstance(change, Mapping) else change
        return self._runner.changed(checked, work, *args, **named)

    def _next_token_probability(self, ids: list[int]) -> Callable[[int], float]:
        """By token id. The model runs when the first is asked for."""

        @cache
        def probabilities() -> "pd.Series[float]":
            return self.predict(ids, self._arch.vocab).set_index("token_id")["probability"]

        return lambda token: probabilities()[token]

    def _ids(self, text: TextOrTokens, extra: int = 0) -> list[int]:
        given = text if isinstance(text, str) else token_ids(self._vocabulary, text, "text")
        return self._vocabulary.prompt(given, self._arch.context, "text", extra)

    def tokens(self, text: TextOrTokens) -> list[str]:
        """The tokens that the model reads, BOS included."""
        return [self._vocabulary.labels[token] for token in self._ids(text)]

    def attention(self, text: TextOrTokens, described: bool = False) -> Array:
        """[layer, head, destination, source].

        With `described`, no layer runs: the patterns are those of a project's descriptions.
        """
        ids = self._ids(text)
        return self._runner.attention(ids, described)

    def predict(self, text: TextOrTokens, k: int = 10, change: Change = None) -> pd.DataFrame:
        """The k likeliest next tokens: token_id, token, probability."""
        ids = self._ids(text)
        k = whole_number(k, "k", 1, self._arch.vocab)
        from qkov.api.predicting import predict

        likeliest = self._changed(change, predict, ids, k)
        warn_of(text_notes(self._vocabulary, text, likeliest["token"].iloc[0]))
        return likeliest

    def losses(self, text: TextOrTokens, change: Change = None) -> Array:
        """Minus the log-probability of each token after the first."""
        ids = self._ids(text)
        from qkov.api.predicting import losses

        return self._changed(change, losses, ids)

    def generate(
        self,
        text: TextOrTokens,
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
        from qkov.api.predicting import generate

        written = self._changed(change, generate, ids, tokens, temperature, seed)
        warn_of(text_notes(self._vocabulary, text, written))
        return written

    def explain(
        self,
        text: TextOrTokens,
        answer: Token | None = None,
        versus: Token | None = None,
        change: Change = None,
        effects: bool = True,
    ) -> Explanation:
        """What pushes the answer, by default the likeliest token, and what it depends on.

        Of an answer of several tokens, the first is explained, with a warning. Effects take most
        of the time.
        """
        ids = Encoded(
            text=self._ids(text),
            answer=first_token(self._vocabulary, answer, "answer"),
            contrast=[],
            versus=first_token(self._vocabulary, versus, "versus"),
        )
        require_difference(self._vocabulary, ids.answer, ids.versus, "explain")
        from qkov.api.explaining import explain

        tables = self._changed(change, explain, ids, effects)
        probability = self._next_token_probability(ids.text)
        notes = [
            *text_notes(self._vocabulary, text, tables["summary"]["answer"].iloc[0]),
            *answer_notes(self._vocabulary, answer, "answer", probability),
            *answer_notes(self._vocabulary, versus, "versus", probability),
        ]
        warn_of(notes)
        return Explanation(self._arch, self._vocabulary.labels, tables, change or {}, notes)

    def why(
        self,
        text: TextOrTokens,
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
        from qkov.api.predicting import why

        return self._changed(change, why, ids, chosen, dest, source, versus)
