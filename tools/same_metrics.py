"""Fail unless two metrics files agree, apart from what another processor may round differently."""

import json
import math
import sys
from pathlib import Path
from typing import Any

# Rounding can change a token that the model samples, and so the fit, and a head near a threshold.
ALLOWANCES = {"metrics.described_heads": 2, "metrics.worst_divergence": 0.05}


def differences(old: Any, new: Any, key: str) -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        names = sorted(old.keys() | new.keys())
        return [line for n in names for line in differences(old.get(n), new.get(n), f"{key}.{n}")]
    same = None not in (old, new) and math.isclose(
        old, new, rel_tol=5e-3, abs_tol=ALLOWANCES.get(key, 0)
    )
    return [] if same else [f"{key} was {old}, and is {new}"]


if __name__ == "__main__":
    committed, rebuilt = (json.loads(Path(name).read_bytes()) for name in sys.argv[1:])
    sys.exit("\n".join(differences(committed, rebuilt, "metrics")) or 0)
