"""Fail unless two metrics files agree, apart from what another processor may round differently."""

import json
import math
import sys
from fnmatch import fnmatchcase
from pathlib import Path

# Rounding can change a token that the model samples, and so the fit, and a head near a threshold.
ALLOWANCES = {
    "metrics.described_heads": 2,
    "metrics.worst_divergence": 0.05,
    "metrics.trusted_rows": 2,
    "metrics.heads_with_*rules": 6,  # the classes of tokens follow from that fit
    "metrics.neurons_trusted": 0.01,  # which are fitted on that sampled text too
    # A search's steps build on each other, and may end at the next size of graph.
    "metrics.graph.*.edges": 16,
    "metrics.graph.*.kept": 0.1,
    "metrics.graph.*.miss": 0.05,
}
RELATIVE_TOLERANCE = 5e-3


def differences(old: object, new: object, key: str) -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        lines = []
        for name in sorted(old.keys() | new.keys()):
            lines += differences(old.get(name), new.get(name), f"{key}.{name}")
        return lines
    if isinstance(old, int | float) and isinstance(new, int | float):
        allowance = next((ALLOWANCES[kind] for kind in ALLOWANCES if fnmatchcase(key, kind)), 0)
        if math.isclose(old, new, rel_tol=RELATIVE_TOLERANCE, abs_tol=allowance):
            return []
    return [f"{key} was {old}, and is {new}"]


if __name__ == "__main__":
    _, committed_file, rebuilt_file = sys.argv
    committed = json.loads(Path(committed_file).read_bytes())
    rebuilt = json.loads(Path(rebuilt_file).read_bytes())
    if changes := differences(committed, rebuilt, "metrics"):
        sys.exit("\n".join(changes))
