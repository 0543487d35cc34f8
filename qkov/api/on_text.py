"""Calls that run the model on a text. Each checks its arguments before torch is imported."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from functools import cache, cached_property, partial
from itertools import starmap, takewhile
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from qkov.analyses.prompts.params import require_difference
from qkov.analyses.prompts.trace.choice import Choice, checked_choice
from qkov.api.activations import Activations
from qkov.api.arguments import (
    OneHead,
    Tokens,
    first_tokens,
    one_head,
    position_in,
    token_ids,
    whole_number,
)
from qkov.api.change import Change, checked_change, shown_change
from qkov.api.explanation import Explanation
from qkov.api.input_notes import answer_notes, text_notes, warn_of
from qkov.api.lookups import Lookups
from qkov.api.trace import Asked, Trace, Tracer
from qkov.circuits.arrays import Array
from qkov.circuits.chat import Chat, as_chat, looks_like_chat
from qkov.circuits.components import Neuron
from qkov.circuits.vocabulary import MOST_PROMPT_TOKENS, TextIds
from qkov.engine.address import Span, parse_address
from qkov.runtime.errors import QkovError

if TYPE_CHECKING:
    from qkov.api.changed_model import Runner

TextOrIds = str | Iterable[Mapping[str, str]] | Chat | Iterable[int]
Texts = TextOrIds | Iterable[TextOrIds]
Answer = Tokens | None  # one, or a set
MOST_SEED = 2**32


def as_texts(given: Any) -> tuple[list[Any], bool]:
    """The texts that were given, and whether they came as a list. Ids or messages are one text."""
    if isinstance(given, Mapping | pd.DataFrame | bytes):
        raise QkovError(
            f"text is a {type(given).__name__}, but must be a string, token ids, a list of "
            "messages, or a list of those. Give a table's column, a tokenizer's "
            '["input_ids"], or decoded bytes.'
        )
    given = given.tolist() if hasattr(given, "tolist") else given  # an array, a tensor or a column
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given], False
    items = list(given)
    if looks_like_chat(items):
        try:
            return [as_chat(items)], False
        except ValueError as error:
            raise QkovError(f"text {error}") from None
    is_ids = not items or isinstance(items[0], Integral) or getattr(items[0], "ndim", None) == 0
    if is_ids:
        return [items], False
    return [as_texts(one)[0][0] if looks_like_chat(one) else one for one in items], True


def _before(tokens: list[int], ends: Collection[int]) -> list[int]:
    return list(takewhile(lambda token: token not in ends, tokens))


class OnText(Lookups):
    """A text is a string, which is read after the model's BOS, or ids, which are run as they are.

    It may also be a chat: a list of messages, each with a role and a content. A last one from the
    assistant is continued.

    `run`, `predict`, `losses` and `generate` also take a list of texts, and then give a list.
    A `change` maps addresses to what becomes of them, and every later layer runs again.
    """

    @cached_property
    def _runner(self) -> "Runner":
        from qkov.api.changed_model import Runner

        return Runner(self._opened)

    def _next_token_probability(self, ids: list[int]) -> Callable[[int], float]:
        """By token id. The model runs when the first is asked for."""

        @cache
        def probabilities() -> "pd.Series[float]":
            every_token: pd.DataFrame = self.predict(ids, self._arch.vocab)
            return every_token.set_index("token_id")["probability"]

        return lambda token: probabilities()[token]

    def _one_text(self, text: TextOrIds, key: str = "text") -> str | Chat | list[int]:
        (one, *_), is_list = as_texts(text)
        if is_list:
            raise QkovError(f"{key} is a list of texts, but this call takes one text, or its ids.")
        if isinstance(one, str):
            return one
        return as_chat(one) if looks_like_chat(one) else token_ids(self._vocabulary, one, key)

    def _ids(self, text: TextOrIds, extra: int = 0) -> TextIds:
        return self._vocabulary.prompt(self._one_text(text), self._arch.context, "text", extra)

    def _on_each(
        self, change: Change, work: Any, ids: Sequence[list[int]], n_new_tokens: int = 0
    ) -> list[Any]:
        """`work`'s result for each text, from batches."""
        from qkov.api.predicting import in_batches

        return self._runner.call(checked_change(change), in_batches, work, ids, n_new_tokens)

    def _labels(self, ids: list[int]) -> list[str]:
        return [self._vocabulary.labels[token] for token in ids]

    def tokens(self, text: TextOrIds) -> list[str]:
        """The tokens that the model reads, BOS included."""
        return self._labels(self._ids(text))

    def run(
        self, text: Texts, keep: str | Iterable[object] | None = None, change: Change = None
    ) -> Any:
        """The `Activations` at the addresses in `keep`, or of every part, as hooks see them."""
        texts, is_list = as_texts(text)
        ids = list(map(self._ids, texts))
        names = keep if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
        addresses = None if keep is None else [parse_address(name, "keep") for name in names]
        if addresses == []:
            raise QkovError('keep is empty. Name some parts, as in keep=["resid8", "L7H4@-1"].')
        from qkov.api.predicting import kept_values

        values = self._on_each(change, partial(kept_values, keep=addresses), ids)
        kept = list(map(Activations, map(self._labels, ids), values))
        return kept if is_list else kept[0]

    def attention(self, text: TextOrIds, described: bool = False, change: Change = None) -> Array:
        """[layer, head, destination, source].

        With `described`, no layer runs: the patterns are those of a project's descriptions.
        """
        ids = self._ids(text)
        if described and change:
            raise QkovError(
                "Described patterns come from the tokens alone, so they take no change."
            )
        from qkov.api.predicting import attention

        return self._runner.call(checked_change(change), attention, ids, described)

    def predict(self, text: Texts, k: int = 10, change: Change = None) -> Any:
        """A DataFrame of the k likeliest next tokens: token_id, token, probability."""
        texts, is_list = as_texts(text)
        ids = list(map(self._ids, texts))
        k = whole_number(k, "k", 1, self._arch.vocab)
        from qkov.api.predicting import predict

        tables = self._on_each(change, partial(predict, k=k), ids)
        for one, likeliest in zip(texts, tables, strict=True):
            warn_of(text_notes(self._vocabulary, one, likeliest["token"].iloc[0]))
        return tables if is_list else tables[0]

    def losses(self, text: Texts, change: Change = None) -> Any:
        """An array of minus the log-probability of each token after the first."""
        texts, is_list = as_texts(text)
        ids = list(map(self._ids, texts))
        from qkov.api.predicting import losses

        arrays = self._on_each(change, losses, ids)
        return arrays if is_list else arrays[0]

    def _new_tokens(
        self, texts: list[Any], tokens: int, change: Change, temperature: float, seed: int
    ) -> list[tuple[list[int], list[int]]]:
        """Each text's ids, and those that the model writes after them."""
        tokens = whole_number(tokens, "tokens", 0, MOST_PROMPT_TOKENS)
        seed = whole_number(seed, "seed", 0, MOST_SEED)
        if not isinstance(temperature, Real) or not temperature >= 0:
            raise QkovError(f"temperature is {temperature!r}, but must be a number from 0 up.")
        ids = [self._ids(one, extra=max(0, tokens - 1)) for one in texts]
        ends = [self._vocabulary.ends_of_turn if looks_like_chat(one) else () for one in texts]
        from qkov.api.predicting import generate

        settings = {"n_tokens": tokens, "temperature": temperature, "seed": seed}
        write = partial(generate, **settings, ends=min(ends, key=len))
        written = self._on_each(change, write, ids, tokens)
        return list(zip(ids, map(_before, written, ends), strict=True))

    def generate(
        self,
        text: Texts,
        tokens: int = 20,
        change: Change = None,
        temperature: float = 0,
        seed: int = 0,
    ) -> Any:
        """The text of so many more tokens: each the likeliest, or drawn at a `temperature`.

        After a chat it stops at the end of the turn. A change's positions are the prompt's. One
        with none also acts on the new tokens.
        """
        texts, is_list = as_texts(text)
        new_tokens = self._new_tokens(texts, tokens, change, temperature, seed)
        written = list(starmap(self._vocabulary.continuation, new_tokens))
        for one, more in zip(texts, written, strict=True):
            warn_of(text_notes(self._vocabulary, one, more))
        return written if is_list else written[0]

    def _answers(self, answer: Answer, versus: Answer, key: str) -> tuple[list[int], list[int]]:
        answers = first_tokens(self._vocabulary, answer, "answer")
        rivals = first_tokens(self._vocabulary, versus, "versus")
        require_difference(self._vocabulary, answers, rivals, key)
        return answers, rivals

    def _input_notes(self, text: TextOrIds, answer: Answer, versus: Answer, top: str) -> list[str]:
        """`top` is the answer that is explained."""
        probability = self._next_token_probability(self._ids(text))
        return [
            *text_notes(self._vocabulary, text, top),
            *answer_notes(self._vocabulary, answer, "answer", probability),
            *answer_notes(self._vocabulary, versus, "versus", probability),
        ]

    def _tracer(
        self, text: TextOrIds, answer: Answer, versus: Answer, target: str | None, change: Change
    ) -> Tracer:
        ids = self._ids(text)
        answers, rivals = self._answers(answer, versus, "trace")
        neuron = None
        if target:
            part, position = address = parse_address(target, "target")
            if not isinstance(part, Neuron) or isinstance(position, Span) or answers or rivals:
                raise QkovError(
                    f"target is {target!r:.60}, but must be a neuron on one token, such as "
                    "MLP11N2627 or MLP11N2627@3. It takes the place of answer and versus."
                )
            neuron = part
            ids = ids.until(1 + address.indices(len(ids), "target")[-1])
        return Tracer(self._runner, checked_change(change), Asked(ids, answers, rivals, neuron))

    def _choice(self, ids: TextIds, word: object, contrast: Texts | None) -> Choice:
        is_none = contrast is None or (isinstance(contrast, Sized) and not len(contrast))
        contrasts = [
            one
            if isinstance(one, str)
            else self._vocabulary.prompt(
                self._one_text(one, "contrast"), self._arch.context, "contrast"
            )
            for one in ([] if is_none else as_texts(contrast)[0])
        ]
        return checked_choice(self._vocabulary, ids, word, contrasts)

    def trace(
        self,
        text: TextOrIds,
        answer: Answer = None,
        versus: Answer = None,
        word: object = None,
        contrast: Texts | None = None,
        target: str | None = None,
        change: Change = None,
    ) -> Trace:
        """The words that the answer rests on, and the heads that carry one of them to it.

        `word` is a word's text, a position, or a span such as (2, 4). By default it is the one with
        the largest drop, the last aside. `contrast` has your own replacements for it. `target` is a
        neuron whose activation is traced in place of an answer.
        """
        tracer = self._tracer(text, answer, versus, target, change)
        trace = tracer.trace(self._choice(tracer.asked.ids, word, contrast))
        warn_of(self._input_notes(text, answer, versus, "".join(trace.answer[:1])))
        return trace

    def explain(
        self,
        text: TextOrIds,
        answer: Answer = None,
        versus: Answer = None,
        change: Change = None,
        effects: bool = True,
        *,
        trace: bool | None = None,
        word: object = None,
        contrast: Texts | None = None,
    ) -> Explanation:
        """The answer's trace, what pushes it, and what it depends on.

        The answer is the likeliest token, the first of several, or a set. Effects and the trace
        take most of the time, so with no effects there is by default no trace.
        """
        ids = self._ids(text)
        answers, rivals = self._answers(answer, versus, "explain")
        choice = self._choice(ids, word, contrast)
        changes = checked_change(change)
        from qkov.api.predicting import explain
        from qkov.api.probing import with_responses

        given = self._one_text(text)
        tables = self._runner.call(changes, explain, given, ids, answers, rivals, effects)
        if effects:
            tables["parts"] = self._runner.call({}, with_responses, tables["parts"])
        notes = self._input_notes(text, answer, versus, tables["summary"]["answer"].iloc[0])
        warn_of(notes)
        if trace is None:
            trace = bool(effects or choice.stretches or choice.contrasts)
        tracer = Tracer(self._runner, changes, Asked(ids, answers, rivals, None))
        traced = tracer.trace(choice) if trace else None
        labels = self._vocabulary.labels
        return Explanation(self._arch, labels, tables, shown_change(changes), notes, traced)

    def why(
        self,
        text: TextOrIds,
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

        return self._runner.call(checked_change(change), why, ids, chosen, dest, source, versus)
