"""Fail unless two metrics files agree, apart from what another processor may round differently."""

import json
import math
import sys
from pathlib import Path
from typing import Any


def differences(old: Any, new: Any, key: str) -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        names = sorted(old.keys() | new.keys())
        return [line for n in names for line in differences(old.get(n), new.get(n), f"{key}.{n}")]
    same = None not in (old, new) and math.isclose(old, new, rel_tol=5e-3)
    return [] if same else [f"{key} was {old}, and is {new}"]


if __name__ == "__main__":
    committed, rebuilt = (json.loads(Path(name).read_bytes()) for name in sys.argv[1:])
    sys.exit("\n".join(differences(committed, rebuilt, "metrics")) or 0)
