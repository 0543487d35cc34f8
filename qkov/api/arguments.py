"""Tokens, heads and changes, in the forms that people pass them."""

from collections.abc import Iterable
from numbers import Integral

from qkov.circuits.architecture import Architecture
from qkov.circuits.components import Head
from qkov.circuits.vocabulary import Vocabulary
from qkov.report.tokens import unmarked
from qkov.runtime.errors import QkovError

Token = str | int  # text that is one token, as it is or as qkov prints it, or a token id
Tokens = Token | Iterable[Token]
OneHead = str | tuple[int, int]  # "L9H9" or (9, 9)
Heads = OneHead | Iterable[OneHead]  # or "all"


def token_id(vocabulary: Vocabulary, token: object, key: str) -> int:
    if isinstance(token, str):
        is_pasted = unmarked(token) != token and token not in vocabulary.labels
        return vocabulary.one(unmarked(token) if is_pasted else token, key)
    if not isinstance(token, Integral):
        raise QkovError(f'{key}: {token!r} is no token. Give text such as " Paris", or an id.')
    if not 0 <= int(token) < vocabulary.size:
        raise QkovError(f"{key}: the id {token} must be from 0 to {vocabulary.size - 1:,}.")
    return int(token)


def _as_list(given: object) -> list[object]:
    """One item stands for a list of one. Text is one item."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [given]


def token_ids(vocabulary: Vocabulary, tokens: object, key: str) -> list[int]:
    if hasattr(tokens, "tolist"):  # an array, a tensor or a column
        tokens = tokens.tolist()
    ids = [token_id(vocabulary, token, key) for token in _as_list(tokens)]
    if not ids:
        raise QkovError(f"{key} is empty. Give one token or more.")
    return ids


def _name(head: object) -> str:
    if isinstance(head, tuple | list) and len(head) == 2:
        return str(Head(*head))
    return str(head)


def _names(heads: object) -> list[str]:
    """Two whole numbers are one head's layer and place, and not two heads."""
    items = _as_list(heads)
    if len(items) == 2 and all(isinstance(item, Integral) for item in items):
        return [_name(items)]
    return [_name(item) for item in items]


def chosen_heads(arch: Architecture, heads: object) -> list[Head]:
    chosen = arch.heads(heads if isinstance(heads, str) else _names(heads), "head")
    if not chosen:
        raise QkovError("head: there are no heads to ask. Choose a model with layers.")
    return chosen


def one_head(arch: Architecture, head: object) -> Head:
    first, *others = chosen_heads(arch, head)
    if others:
        raise QkovError(f"head: a circuit belongs to one head. Give one, such as {first}.")
    return first


def whole_number(value: object, key: str, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise QkovError(
            f"{key} is {value!r:.60}, but must be a whole number from {least} to {most:,}."
        )
    return int(value)


def position_in(ids: list[int], position: object, key: str) -> int:
    """From 0. A negative one counts from the end."""
    return whole_number(position, key, -len(ids), len(ids) - 1) % len(ids)


def first_tokens(vocabulary: Vocabulary, given: Tokens | None, key: str) -> list[int]:
    """Of one answer or a set, whose texts may be several tokens. None gives none."""
    if given is None or (isinstance(given, str) and not given):
        return []

    def first(member: object) -> object:
        is_text = isinstance(member, str) and member not in vocabulary.labels
        return vocabulary.pieces(unmarked(str(member)))[0] if is_text else member

    members = _as_list(given.tolist() if hasattr(given, "tolist") else given)
    return list(dict.fromkeys(token_ids(vocabulary, list(map(first, members)), key)))
