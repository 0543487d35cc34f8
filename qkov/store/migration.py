"""All that is known of what earlier releases stored. Readers get it from here in the present form.

The formats are those of the factors' folder, and tests/data has a project in each.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qkov.store.stored import read_stored

if TYPE_CHECKING:
    from pandas import DataFrame

# Keys of params.yaml that an upgrade removes.
RETIRED_KEYS = ("patching.circuit_heads",)
# What a params.yaml that lacks one of these keys ran under, which is not today's default.
VALUES_BEFORE = {
    "tables.bigrams": "all",
    "examples.tokens": [],
    "bugs.search": "always",
    "bugs.words": 2000,
    "patching.rows": 2000,
    "patching.negligible": 0,
}

UNMEASURED = math.nan
# By table: each later column that is read, and its value or how it follows from the others.
LATER_COLUMNS: dict[str, dict[str, Any]] = {
    "describe/heads": {"row_trust": UNMEASURED, "on_last_three": UNMEASURED},
    "describe/rules": {"example": lambda rules: [[]] * len(rules)},
    "describe/substitution": {"spared": None},
    "graph/neurons": {"direct": lambda neurons: neurons["effect"]},
    "graph/nodes": {"position_effect": lambda nodes: nodes["effect"]},
    "relations/heads": {"doubt": None},
    "roles/heads": dict.fromkeys(("trust", "row_trust", "direct_share"), UNMEASURED),
}
# Each later table that is read, with the columns that its readers look at even if it has no rows.
LATER_TABLES: dict[str, dict[str, type]] = {
    "corpus_stats/held_out": dict.fromkeys(("window", "position", "token_id"), int),
    "describe/rules": {"layer": int, "head": int, "holds": bool, "covers": float},
    "describe/sampled_examples": {
        **dict.fromkeys(("layer", "head", "source_id", "out_id"), int),
        **dict.fromkeys(("source", "dest", "out"), str),
        **dict.fromkeys(("attention", "gain"), float),
    },
    "graph/summary": {"task": str},
    "graph/left_out": {"task": str},
    "graph/values": {"task": str, "layer": int, "neuron": int},
    "neurons/layers": {"layer": int},
    **{
        f"prompts/{name}": {"prompt": str}
        for name in ("trace", "words", "steps", "trace_mlps", "trace_neurons")
    },
}


def without_retired_keys(name: str, section: object) -> object:
    """A section of params.yaml, as a project that has not been upgraded may have it."""
    if not isinstance(section, dict):
        return section
    return {key: value for key, value in section.items() if f"{name}.{key}" not in RETIRED_KEYS}


def table(name: str, file: Path) -> DataFrame:
    """A table that was not yet made has no rows."""
    import pandas as pd  # which the readers of parameters and factors do without

    from qkov.store.parquet import read_table

    if name in LATER_TABLES and not file.is_file():
        return pd.DataFrame(columns=list(LATER_TABLES[name])).astype(LATER_TABLES[name])
    stored = read_table(file)
    later = LATER_COLUMNS.get(name, {})
    return stored.assign(**{column: how for column, how in later.items() if column not in stored})


def architecture(stored: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 state no number. Format 1 knew only each layer's scale, and stored no MLP."""
    present = {"format_version": 2, **stored}
    if "score_scales" in stored:
        mlp = "none" if stored["attention_only"] else "module"
        layer = {"window": stored["context"], "mlp": mlp}
        present["layers"] = [layer | {"scale": scale} for scale in stored["score_scales"]]
    return present


def weights(tensors: dict[str, Any]) -> dict[str, Any]:
    """Before format 3 no matrix was transposed, and all layers shared their rotary frequencies."""
    if "W_Q" not in tensors:
        return tensors
    present = dict(tensors)
    for name in ("W_Q", "W_K", "W_V", "W_U"):
        present[f"{name}.T"] = present.pop(name).mT
    if "frequencies" in tensors:
        n_layers = len(tensors["W_Q"])
        present["frequencies"] = tensors["frequencies"][None][[0] * n_layers]
    return present


def mlp_places(file: Path, format_version: int) -> dict[str, Any]:
    """Before format 3 the factors held all of an MLP, and left none in the published files."""
    return read_stored(file) if format_version >= 3 else {}


def surrogate(tensors: dict[str, Any]) -> dict[str, Any]:
    """Formats 2 and 3 knew one resting token, the first, and read it as text unless it was BOS."""
    if "first" not in tensors:
        return tensors
    present = dict(tensors)
    first = present.pop("first")
    return present | {
        "resting_positions": 0 * tensors["destinations"][:1],
        "resting_markers": tensors["destinations"][:0],
        "resting_input": first[:, None],
        "resting_is_long": 0 * first[:, :1],
    }


def is_from_other_factors(
    origins: Iterable[dict[str, Any]], model: dict[str, str], params: dict[str, Any]
) -> bool:
    """Before format 4 a stage left no record, and only its tables' metadata can tell."""
    return any(
        origin["model"] != model or origin["params"].get("factor", params) != params
        for origin in origins
    )
