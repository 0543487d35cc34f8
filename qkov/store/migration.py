"""Tables that an earlier format stored, with the columns that the present one has."""

import math
from collections.abc import Callable

import pandas as pd

# By table: each column that was added, and its value or how it follows from the others.
ADDED_COLUMNS: dict[str, dict[str, object | Callable[[pd.DataFrame], object]]] = {
    "patching/summary": {
        "kept_empty": math.nan,
        "answer_tokens": 1,
        "versus_tokens": 1,
        "patched": lambda summary: summary["prompts"],
    },
    "graph/nodes": {"position_effect": lambda nodes: nodes["effect"]},
}


def migrated(name: str, table: pd.DataFrame) -> pd.DataFrame:
    added = ADDED_COLUMNS.get(name, {})
    return table.assign(**{column: how for column, how in added.items() if column not in table})
