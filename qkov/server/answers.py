"""What the live page may ask, and the answers. Each is a call of the Python API."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from qkov.api import Circuits
from qkov.api.arguments import one_head
from qkov.api.change import Change, by_address, change_from_text
from qkov.report.explorer.prompts import prompt_page
from qkov.report.explorer.values import JsObject, plain, rounded
from qkov.runtime.errors import QkovError

MOST_TOKENS = 256
MOST_GENERATED = 100
ATTENTION_DIGITS = 4


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str
    change: dict[str, str] = {}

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
        found = circuits.explain(self.text, self.answer, self.versus, self.changes, effects)
        return prompt_page(found._tables) | {"notes": found.notes}

    def answer_from(self, circuits: Circuits) -> JsObject:
        return self._page(circuits, effects=False)


class Effects(Explain):
    def answer_from(self, circuits: Circuits) -> JsObject:
        return self._page(circuits, effects=True)


class Attention(Question):
    head: str

    def answer_from(self, circuits: Circuits) -> JsObject:
        head = one_head(circuits._arch, self.head)
        attention = circuits.attention(self.text, change=self.changes)[head]
        return {
            "tokens": circuits.tokens(self.text),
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
        return {"text": circuits.generate(self.text, self.tokens, self.changes, self.temperature)}


# By route. A quick question never waits behind a slow one.
QUICK: dict[str, type[Question]] = {"explain": Explain, "attention": Attention, "why": Why}
SLOW: dict[str, type[Question]] = {"effects": Effects, "generate": Generate}
