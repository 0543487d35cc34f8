"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
from typing import NoReturn

from tqdm import tqdm


def progress(label: str, total: int, unit: str) -> "tqdm[NoReturn]":
    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(desc=label, total=total, unit=unit, mininterval=interval, maxinterval=60)
