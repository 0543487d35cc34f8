"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
from typing import Any

from tqdm import tqdm


def progress(label: str, items: Any, unit: str) -> "tqdm[Any]":
    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(items, desc=label, unit=unit, mininterval=interval, maxinterval=60)
