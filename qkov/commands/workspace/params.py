"""Editing a workspace's params.yaml, with its comments and quotes kept."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from qkov.commands.workspace.template import files_of
from qkov.inputs.text import read_text
from qkov.params.reading import read_yaml

USERS_OWN = ("prompts", "cases")  # an entry missing here was removed on purpose
AS_BEFORE = {"bigrams": "all", "words": 2000}  # new keys whose usual values would change results


def _add_missing(own: Any, defaults: Any) -> bool:
    added = False
    for key, default in defaults.items():
        if key not in own or (
            own[key] is None and isinstance(default, dict) and key not in USERS_OWN
        ):
            own[key], added = {} if key in USERS_OWN else AS_BEFORE.get(key, default), True
        elif isinstance(default, dict) and isinstance(own[key], dict) and key not in USERS_OWN:
            added |= _add_missing(own[key], default)
    return added


def merged_params(own: Path, defaults: Path, model: str | None) -> bytes:
    """The user's file with any new keys added, or the defaults if there is none."""
    start = own if own.exists() else defaults
    read_yaml(start)  # for its messages
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 10_000
    document = yaml.load(read_text(start))
    if not _add_missing(document, yaml.load(read_text(defaults))) and model is None:
        return start.read_bytes()
    if model is not None:
        document["model"]["name"] = DoubleQuotedScalarString(model)
        if showcase := files_of(("models/tiny-*/showcase.yaml",)).get(
            f"{model.rstrip('/')}/showcase.yaml"
        ):
            own_choice = yaml.load(read_text(showcase))
            document["prompts"] = own_choice.pop("prompts")
            for section, keys in own_choice.items():
                document[section].update(keys)
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue().encode()
