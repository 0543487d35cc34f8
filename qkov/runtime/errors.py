"""The error that users can fix, and how it reaches them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Libraries report a lack of memory in errors of general types, which only their text tells apart.
NO_MEMORY = "allocate memory"  # in torch's words, and in the system's for ENOMEM
NO_GPU_MEMORY = ("CUBLAS_STATUS_ALLOC_FAILED", "CUDA error: out of memory")
INTERRUPTED = 130  # the shell's exit status after Ctrl-C


class QkovError(Exception):
    """A mistake in the input. The message names the key or file, and the fix."""


def is_out_of_gpu_memory(error: BaseException) -> bool:
    torch = sys.modules.get("torch")  # if it is not loaded, it raised nothing
    if torch and isinstance(error, torch.OutOfMemoryError):
        return True
    return any(sign in str(error) for sign in NO_GPU_MEMORY)


def is_out_of_memory(error: BaseException) -> bool:
    """The machine's or the GPU's. Code that blames a file for an error must ask this first."""
    return isinstance(error, MemoryError) or NO_MEMORY in str(error) or is_out_of_gpu_memory(error)


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the program with one message and no traceback, unless the fault is qkov's own."""
    try:
        yield
    except QkovError as error:
        sys.exit(str(error))
    except Exception as error:
        if is_out_of_memory(error):
            sys.exit("Memory ran out. `qkov check` says roughly how much this run needs.")
        if isinstance(error, OSError):
            where = f"{error.filename}: " if error.filename else ""
            sys.exit(f"{where}{error.strerror or error}. Check the path and the free disk space.")
        raise
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to continue.", file=sys.stderr)
        sys.exit(INTERRUPTED)
