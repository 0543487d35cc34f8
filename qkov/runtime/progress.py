"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
# Seconds between updates.
TERMINAL_INTERVAL = 0.2
LOG_INTERVAL = 20
LONGEST_INTERVAL = 60
_TRANSFORMERS_IN_USE = RLock()


def progress(label: str, items: Iterable[Item], unit: str) -> "tqdm[Item]":
    interval = TERMINAL_INTERVAL if sys.stderr.isatty() else LOG_INTERVAL
    return tqdm(items, desc=label, unit=unit, mininterval=interval, maxinterval=LONGEST_INTERVAL)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its warnings and bars are off meanwhile, and afterwards as the caller had them.

    Threads take turns, since building a model also patches torch for the whole process.
    """
    with _TRANSFORMERS_IN_USE, ExitStack() as undo:
        from transformers.utils import logging

        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity(logging.ERROR)
        usual_hook = logging.set_tqdm_hook(
            lambda bar, args, named: bar(*args, **named | {"disable": True})
        )
        undo.callback(logging.set_tqdm_hook, usual_hook)
        yield
