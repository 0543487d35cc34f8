"""Editing a workspace's params.yaml, with its comments and quotes kept."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from qkov.inputs.text import read_text
from qkov.params.reading import read_yaml
from qkov.shipped import files_of
from qkov.store.migration import RETIRED_KEYS, VALUES_BEFORE

USERS_OWN = ("prompts", "cases")  # an entry missing here was removed on purpose
NEVER_WRAP = 10_000  # as the width of a line


def _editor() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = NEVER_WRAP
    return yaml


def _add_missing(mapping: dict[str, Any], defaults: dict[str, Any], within: str = "") -> bool:
    """At every depth. Returns whether anything was added."""
    added = False
    for key, default in defaults.items():
        has_standard_keys = isinstance(default, dict) and key not in USERS_OWN
        if key not in mapping:
            mapping[key] = {} if key in USERS_OWN else VALUES_BEFORE.get(within + key, default)
            added = True
        elif has_standard_keys and isinstance(mapping[key], dict | None):
            if mapping[key] is None:
                mapping[key] = {}
                added = True
            added |= _add_missing(mapping[key], default, f"{within}{key}.")
    return added


def _remove_retired(document: dict[str, Any]) -> bool:
    """Returns whether anything was removed."""
    removed = False
    for name, key in (retired.split(".") for retired in RETIRED_KEYS):
        if isinstance(document[name], dict) and key in document[name]:
            del document[name][key]
            removed = True
    return removed


def _choose_model(document: dict[str, Any], model: str) -> None:
    """A model that ships also brings prompts, tokens and a bug case that it has learnt."""
    document["model"]["name"] = DoubleQuotedScalarString(model)
    showcases = files_of(("models/tiny-*/showcase.yaml",))
    showcase_file = showcases.get(f"{model.rstrip('/')}/showcase.yaml")
    if showcase_file:
        showcase = _editor().load(read_text(showcase_file))
        document["prompts"] = showcase.pop("prompts")  # in place of the usual ones
        for section, values in showcase.items():
            document[section].update(values)


def merged_params(users_file: Path, defaults_file: Path, model: str | None) -> bytes:
    """The user's file with this release's keys, or the defaults if there is none."""
    start = users_file if users_file.exists() else defaults_file
    read_yaml(start)  # for its messages
    yaml = _editor()
    document = yaml.load(read_text(start))
    has_new_keys = _add_missing(document, yaml.load(read_text(defaults_file)))
    had_retired_keys = _remove_retired(document)
    if model is not None:
        _choose_model(document, model)
    elif not (has_new_keys or had_retired_keys):
        return start.read_bytes()
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue().encode()
