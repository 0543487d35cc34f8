"""numba compilation with a disk cache that notices an edit to any kernel file."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.extending import intrinsic

P = ParamSpec("P")
R = TypeVar("R")

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]


def compiled(function: Callable[P, R], **options: object) -> Callable[P, R]:
    """Compile on first use, to run without the GIL.

    numba checks only the function's own file before reusing cached code, though that code includes
    whatever it calls. It names cache files after the function, so the digest goes in the name.

    Callers pass in every array, since the code that makes one takes numba longer to compile than
    the loops do.
    """
    function.__qualname__ += f"_{_DIGEST}"
    njit = partial(numba.njit, nogil=True, no_cfunc_wrapper=True, **options)
    try:
        jitted = njit(cache=True)(function)
    except RuntimeError:  # no folder for the cache can be written to, so each run compiles
        jitted = njit(cache=False)(function)
    return cast(Callable[P, R], jitted)


def compiled_in_any_order(function: Callable[P, R]) -> Callable[P, R]:
    """As `compiled`, but sums may be reordered, which lets them use vector registers."""
    return compiled(function, fastmath={"reassoc"})


def emitted(definition: Callable[..., object]) -> Callable[..., Any]:
    """A function written in LLVM IR. Compiled code calls it without its first parameter."""
    return cast(Callable[..., Any], intrinsic(definition))
