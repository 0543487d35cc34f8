"""Tokens and heads, in the forms that people pass them."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from qkov.circuits.architecture import Architecture
from qkov.circuits.components import Head
from qkov.circuits.vocabulary import Vocabulary
from qkov.report.tokens import unmarked
from qkov.runtime.errors import QkovError

Token = str | int  # text that is one token, as it is or as qkov prints it, or a token id
Tokens = Token | Iterable[Token]
OneHead = str | tuple[int, int]  # "L9H9" or (9, 9)
Heads = OneHead | Iterable[OneHead]  # or "all"


def token_id(vocabulary: Vocabulary, token: Any, key: str) -> int:
    if isinstance(token, str):
        pasted = unmarked(token) != token and token not in vocabulary.labels
        return vocabulary.one(unmarked(token) if pasted else token, key)
    if not isinstance(token, Integral):
        raise QkovError(f'{key}: {token!r} is no token. Give text such as " Paris", or an id.')
    if not 0 <= int(token) < vocabulary.size:
        raise QkovError(f"{key}: the id {token} must be from 0 to {vocabulary.size - 1:,}.")
    return int(token)


def token_ids(vocabulary: Vocabulary, tokens: Any, key: str) -> list[int]:
    tokens = tokens.tolist() if hasattr(tokens, "tolist") else tokens
    several = isinstance(tokens, Iterable) and not isinstance(tokens, str)
    if not (ids := [token_id(vocabulary, x, key) for x in (tokens if several else [tokens])]):
        raise QkovError(f"{key} is empty. Give one token or more.")
    return ids


def _name(head: Any) -> str:
    is_pair = isinstance(head, tuple | list) and len(head) == 2
    return str(Head(*head)) if is_pair else str(head)


def chosen_heads(arch: Architecture, heads: Any) -> list[Head]:
    if not isinstance(heads, str):
        heads = list(heads) if isinstance(heads, Iterable) else [heads]
        is_one = len(heads) == 2 and all(isinstance(part, Integral) for part in heads)
        heads = [_name(heads)] if is_one else list(map(_name, heads))
    if not (chosen := arch.heads(heads, "head")):
        raise QkovError("head: there are no heads to ask. Choose a model with layers.")
    return chosen


def one_head(arch: Architecture, head: Any) -> Head:
    first, *others = chosen_heads(arch, head)
    if others:
        raise QkovError(f"head: a circuit belongs to one head. Give one, such as {first}.")
    return first
