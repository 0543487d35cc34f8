"""Messages, and the template by which a chat model reads them as one text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from operator import eq
from typing import TypeGuard

from qkov.runtime.errors import QkovError

MOST_MESSAGES = 200
MARK = "\ue000"  # a character for private use, to see where a template puts a message
EXAMPLE = '[{"role": "user", "content": "Hello"}]'


@dataclass(frozen=True)
class Message:
    role: str
    content: str


Chat = tuple[Message, ...]


def looks_like_chat(value: object) -> TypeGuard[Sequence[object]]:
    first = next(iter(value), None) if isinstance(value, list | tuple) else None
    return isinstance(first, Mapping | Message)


def _message(item: object) -> Message:
    match item:
        case Message():
            return item
        case {"role": str(role), "content": str(content), **others} if not others:
            return Message(role, content)
    raise ValueError(
        f"has {item!r:.80}, but a message has a role and a content, both text, and no other key. "
        f"Write a chat as {EXAMPLE}."
    )


def as_chat(items: Sequence[object]) -> Chat:
    """The error's message continues a sentence that starts with the key."""
    if len(items) > MOST_MESSAGES:
        raise ValueError(f"has {len(items):,} messages, but the limit is {MOST_MESSAGES}.")
    return tuple(map(_message, items))


def contents(text: str | Chat) -> list[str]:
    """All that the user wrote."""
    return [text] if isinstance(text, str) else [message.content for message in text]


def rewritten(text: str | Chat, rewrite: Callable[[str], str]) -> str | Chat:
    if isinstance(text, str):
        return rewrite(text)
    return tuple(replace(message, content=rewrite(message.content)) for message in text)


def continued_text(text: str | Chat) -> str:
    """What the next token follows on from, which is nothing at the start of a reply."""
    if isinstance(text, str):
        return text
    return text[-1].content if text[-1].role == "assistant" else ""


def transcript(text: str | Chat) -> str:
    """For people to read."""
    if isinstance(text, str):
        return text
    return "\n".join(f"{message.role}: {message.content}" for message in text)


def _n_shared(text: str, other: str) -> int:
    """How many characters they begin with alike."""
    return sum(takewhile(bool, map(eq, text, other)))


def _with_content(chat: Chat, number: int, content: str) -> Chat:
    return (*chat[:number], replace(chat[number], content=content), *chat[number + 1 :])


@dataclass(frozen=True)
class ChatTemplate:
    source: str  # in Jinja
    tokens: dict[str, str]  # those that it may name, such as eos_token

    def _render(self, chat: Chat, **ending: bool) -> str:
        from transformers.utils.chat_template_utils import render_jinja_template  # in a sandbox

        messages = [asdict(message) for message in chat]
        try:
            (text,), _ = render_jinja_template(
                [messages], chat_template=self.source, **ending, **self.tokens
            )
        except Exception as error:  # a template may raise anything
            problem = " ".join(str(error).split())
            raise QkovError(
                f"The model's chat template does not take these messages: {problem:.200}"
            ) from None
        return str(text)

    def text_of(self, chat: Chat) -> str:
        """A last message from the assistant is continued. Otherwise its reply comes next."""
        if continued_text(chat):
            return self._render(chat, continue_final_message=True)
        asked = chat[:-1] if chat[-1].role == "assistant" else chat
        return self._render(asked, add_generation_prompt=True)

    def spans(self, chat: Chat) -> Iterator[tuple[int, int]]:
        """Where the contents stand in `text_of`, which may have trimmed or dropped some.

        Each is the stretch that changes when the content is replaced by a mark.
        """
        whole = self.text_of(chat)
        for number, message in enumerate(chat):
            if message.content:
                marked = self.text_of(_with_content(chat, number, MARK))
                start = _n_shared(whole, marked)
                n_after = _n_shared(whole[start:][::-1], marked[start:][::-1])
                yield start, len(whole) - n_after

    def place_of(self, chat: Chat, offset: int) -> int:
        """Where a place in the joined contents is, in `text_of`. A seam counts as an end."""
        number = 0
        while offset > len(chat[number].content):
            offset -= len(chat[number].content)
            number += 1
        content = chat[number].content
        marked = _with_content(chat, number, content[:offset] + MARK + content[offset:])
        return _n_shared(self.text_of(chat), self.text_of(marked))

    def after_a_reply(self) -> str:
        """The text with which it ends the assistant's turn."""
        chat = (Message("user", "Hello"), Message("assistant", MARK))
        return self._render(chat).partition(MARK)[2]
