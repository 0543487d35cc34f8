"""Reading what a stage wrote, which may have been deleted or cut short since."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qkov.runtime.errors import QkovError, is_out_of_memory


def damaged(path: Path) -> QkovError:
    return QkovError(f"{path} is damaged. Run `dvc repro`, which restores it.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Each format's library has errors of its own, and tokenizers raises a bare Exception."""
    if not path.is_file():
        raise QkovError(f"{path} does not exist. Run `dvc repro` or `dvc pull` first.")
    try:
        yield
    except (QkovError, PermissionError):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise damaged(path) from None


def read_stored(path: Path) -> dict[str, Any]:
    """A JSON object that a stage wrote. Any other value has no items, and counts as damage."""
    with reading(path):
        return dict(json.loads(path.read_bytes()).items())


def read_json(path: Path) -> dict[str, Any]:
    """A file that came with a model or a library, which no stage can restore."""
    try:
        value = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise QkovError(f"{path} is not valid JSON ({error}). Restore or replace it.") from None
    if not isinstance(value, dict):
        raise QkovError(f"{path} must hold a JSON object. Restore or replace it.")
    return value
