"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
# Seconds between updates.
TERMINAL_INTERVAL = 0.2
LOG_INTERVAL = 20
LONGEST_INTERVAL = 60


def progress(label: str, items: Iterable[Item], unit: str) -> "tqdm[Item]":
    interval = TERMINAL_INTERVAL if sys.stderr.isatty() else LOG_INTERVAL
    return tqdm(items, desc=label, unit=unit, mininterval=interval, maxinterval=LONGEST_INTERVAL)
