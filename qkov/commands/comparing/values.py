"""Differences between nested mappings, as parameters and metrics are."""

from typing import Any, NamedTuple

ABSENT: Any = object()


class Change(NamedTuple):
    key: str
    a: Any
    b: Any


def flatten(mapping: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in mapping.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def changes(first: dict[str, Any], second: dict[str, Any]) -> list[Change]:
    a, b = flatten(first), flatten(second)
    every = (Change(key, a.get(key, ABSENT), b.get(key, ABSENT)) for key in sorted(a | b))
    return [one for one in every if one.a != one.b]
