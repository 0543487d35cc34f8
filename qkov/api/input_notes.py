"""Notes on a text or an answer that the model reads otherwise than it was probably meant."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator

from qkov.circuits.chat import as_chat, contents, continued_text, looks_like_chat
from qkov.circuits.vocabulary import Vocabulary, quote
from qkov.report.tokens import MARKS, unmarked

TYPED_ESCAPES = {r"\n": ("a line break", MARKS["\n"]), r"\t": ("a tab", MARKS["\t"])}


class InputWarning(UserWarning):
    """The input was run as it was given, which is unlikely to be what was meant."""


def warn_of(notes: Iterable[str]) -> None:
    """Each warning points at the user's line, which called the caller of this."""
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=3)


def _follows_a_bare_space(vocabulary: Vocabulary, following: str) -> bool:
    """As a number does in a model that has a token for each digit, and none with a space."""
    is_digit = following[:1].isdigit()
    return is_digit and vocabulary.labels[vocabulary.pieces(f" {following[0]}")[0]] == " "


def text_notes(vocabulary: Vocabulary, text: object, following: str) -> Iterator[str]:
    """`following` is the answer that was asked for, or else what the model writes next."""
    if looks_like_chat(text):
        text = as_chat(text)
    elif not isinstance(text, str):
        return
    for escape, (meant, _) in TYPED_ESCAPES.items():
        if any(escape in content for content in contents(text)):
            on_the_page = "Shift+Enter" if escape == r"\n" else "paste one"
            yield (
                f"text: {escape} is read as a backslash and a letter. For {meant}, write "
                f"$'a{escape}b' in a shell or \"a{escape}b\" in Python, or {on_the_page} on the "
                "live page."
            )
    ends_in_space = re.search(r"\S +\Z", continued_text(text))
    if ends_in_space and not _follows_a_bare_space(vocabulary, following):
        yield (
            "text: it ends in a space, so the next token is unlikely to be a word: a word's token "
            "holds the space before it. Leave the space out, and begin any answer with one."
        )


def answer_notes(
    vocabulary: Vocabulary, given: object, key: str, probability: Callable[[int], float]
) -> Iterator[str]:
    """On the answer or `versus`. `probability` is that of a token after the text."""
    if not isinstance(given, str) or not given:
        return
    labels = vocabulary.labels
    is_label = given in labels
    answer = given if is_label else unmarked(given)
    first, *rest = [labels.index(given)] if is_label else vocabulary.pieces(answer)
    said = []
    if rest:
        said.append(
            f"{quote(answer)} is {1 + len(rest)} tokens, and only the first, "
            f"{quote(labels[first])}, is explained."
        )

    if answer in TYPED_ESCAPES:
        meant, mark = TYPED_ESCAPES[answer]
        said.append(f"{answer} is read as a backslash and a letter. For {meant}, give {mark}.")
    elif rest and labels[first] == " ":
        said.append(f"To explain {quote(labels[rest[0]])}, move the space to the end of the text.")
    elif answer[0].isalnum():
        spaced = vocabulary.pieces(f" {answer}")[0]
        if labels[spaced] != " " and probability(spaced) > probability(first):
            said.append(f"{quote(f' {answer}')}, with a space, is likelier here. Did you mean it?")
    if said:
        yield f"{key}: {' '.join(said)}"
