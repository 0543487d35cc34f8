"""Differences between nested mappings, as parameters and metrics are."""

from collections.abc import Mapping
from typing import NamedTuple

ABSENT = object()  # the value of a key that a run lacks; None is a value that it may have


class Change(NamedTuple):
    key: str
    a: object
    b: object


def flatten(mapping: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """A nested mapping as a flat one, with keys such as tables.top_k."""
    flat: dict[str, object] = {}
    for key, value in mapping.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def changes(a: Mapping[str, object], b: Mapping[str, object]) -> list[Change]:
    in_a = flatten(a)
    in_b = flatten(b)
    keys = sorted(in_a | in_b)
    pairs = [Change(key, in_a.get(key, ABSENT), in_b.get(key, ABSENT)) for key in keys]
    return [pair for pair in pairs if pair.a != pair.b]
