"""The error that users can fix, and how it reaches them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class QkovError(Exception):
    """A mistake in the input. The message names the key or file, and the fix."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the program with one message and no traceback, unless the fault is qkov's own."""
    try:
        yield
    except QkovError as error:
        sys.exit(str(error))
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"{where}{error.strerror or error}. Check the path and the free disk space.")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate memory" not in str(error):
            raise
        sys.exit("Memory ran out. `qkov check` says how much this run needs.")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to continue.", file=sys.stderr)
        sys.exit(130)
