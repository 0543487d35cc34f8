"""What the live page may ask, and the answers. Each is a call of the Python API."""

from concurrent.futures import CancelledError
from functools import lru_cache
from itertools import pairwise
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from qkov.api import Circuits
from qkov.api.arguments import one_head
from qkov.api.change import Change, by_address, change_from_text
from qkov.api.trace import Tracer
from qkov.report.explorer.prompts import prompt_page, trace_page
from qkov.report.explorer.values import JsObject, plain, rounded
from qkov.runtime.errors import QkovError

MOST_TOKENS = 256
MOST_GENERATED = 100
ATTENTION_DIGITS = 4
REMEMBERED = 8  # predictions, whose words' drops are kept


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str | list[dict[str, str]]  # or messages
    change: dict[str, str] = {}
    _is_called_off: bool = False

    def call_off(self) -> None:
        """Its page has moved on."""
        self._is_called_off = True

    def stop_if_called_off(self) -> None:
        if self._is_called_off:
            raise CancelledError

    @property
    def changes(self) -> Change:
        return by_address((part, change_from_text(how)) for part, how in self.change.items())

    def check(self, circuits: Circuits) -> None:
        """Before it waits for its turn."""
        n_tokens = len(circuits.tokens(self.text))
        if n_tokens > MOST_TOKENS:
            raise QkovError(
                f"The text has {n_tokens:,} tokens, but the live page takes {MOST_TOKENS}. "
                "Shorten it, or use `qkov explain`."
            )

    def answer_from(self, circuits: Circuits) -> JsObject:
        raise NotImplementedError


class Explain(Question):
    answer: str = ""
    versus: str = ""

    def _page(self, circuits: Circuits, effects: bool) -> JsObject:
        found = circuits.explain(
            self.text, self.answer, self.versus, self.changes, effects, trace=False
        )
        return prompt_page(found._tables, changed=self.change) | {"notes": found.notes}

    def answer_from(self, circuits: Circuits) -> JsObject:
        return self._page(circuits, effects=False)


class Effects(Explain):
    def answer_from(self, circuits: Circuits) -> JsObject:
        return self._page(circuits, effects=True)


@lru_cache(maxsize=REMEMBERED)
def _tracer(circuits: Circuits, question: str) -> Tracer:
    """Kept, so that the words are measured once, whichever of them is then traced."""
    asked = Words.model_validate_json(question)
    return circuits._tracer(asked.text, asked.answer, asked.versus, asked.target, asked.changes)


class Words(Question):
    answer: str = ""
    versus: str = ""
    target: str = ""

    def tracer(self, circuits: Circuits) -> Tracer:
        return _tracer(circuits, self.model_dump_json(include=set(Words.model_fields)))

    def answer_from(self, circuits: Circuits) -> JsObject:
        return trace_page(self.tracer(circuits).words(self.stop_if_called_off))


class Trace(Words):
    word: str = ""
    contrast: list[str] = []

    def answer_from(self, circuits: Circuits) -> JsObject:
        tracer = self.tracer(circuits)
        choice = circuits._choice(tracer.asked.ids, self.word, self.contrast)
        return trace_page(tracer.trace(choice, self.stop_if_called_off)._tables)


class Attention(Question):
    head: str

    def answer_from(self, circuits: Circuits) -> JsObject:
        head = one_head(circuits._arch, self.head)
        attention = circuits.attention(self.text, change=self.changes)[head]
        return {
            "tokens": circuits.tokens(self.text),
            "template": sorted(circuits._ids(self.text).template),
            "pattern": rounded(attention, ATTENTION_DIGITS),
        }


class Why(Question):
    head: str
    source: int
    versus: int | None = None
    dest: int = -1

    def answer_from(self, circuits: Circuits) -> JsObject:
        rows = circuits.why(self.text, self.head, self.source, self.versus, self.dest, self.changes)
        return {**rows.attrs, "rows": plain(rows)}


class Generate(Question):
    tokens: Annotated[int, Field(ge=1, le=MOST_GENERATED)] = 20
    temperature: float = 0

    def answer_from(self, circuits: Circuits) -> JsObject:
        """The text, and each token's part of it. The first bytes of a character have none."""
        settings = (self.tokens, self.changes, self.temperature)
        ((prompt, new),) = circuits._new_tokens([self.text], *settings, seed=0)
        vocabulary = circuits._vocabulary
        starts = [
            vocabulary.continuation(prompt, new[:end]).rstrip("\N{REPLACEMENT CHARACTER}")
            for end in range(len(new) + 1)
        ]
        pieces = [after[len(before) :] for before, after in pairwise(starts)]
        return {"text": starts[-1], "pieces": pieces}


class AboutNeuron(Question):
    text: str | list[dict[str, str]] = "."  # which only its activations need
    neuron: str

    def answer_from(self, circuits: Circuits) -> JsObject:
        return circuits.neuron(self.neuron)._page()


class Activations(AboutNeuron):
    def answer_from(self, circuits: Circuits) -> JsObject:
        name = f"{self.neuron}@:"
        run = circuits.run(self.text, name, self.changes)
        if run[name].ndim > 1:
            raise QkovError(f"{self.neuron!r:.60} names no neuron. Write one as MLP10N2326.")
        return {"tokens": run.tokens, "activations": rounded(run[name], ATTENTION_DIGITS)}


class Triggers(AboutNeuron):
    def answer_from(self, circuits: Circuits) -> JsObject:
        return {"rows": plain(circuits.neuron(self.neuron).triggers())}


# By route. A quick question never waits behind a slow one.
QUICK: dict[str, type[Question]] = {
    "explain": Explain,
    "attention": Attention,
    "why": Why,
    "neuron": AboutNeuron,
    "activations": Activations,
}
SLOW: dict[str, type[Question]] = {
    "words": Words,
    "trace": Trace,
    "effects": Effects,
    "generate": Generate,
    "triggers": Triggers,
}
