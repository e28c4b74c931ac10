"""Compiling kernels for this processor, with the one use of a private option of Numba's compiler."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from llvmlite.binding import get_host_cpu_features
from numba import njit
from numba.core.cpu import CPUTargetOptions


def cpu_has(feature: str) -> bool:
    """Return whether the processor is known to have a feature, which is named as in LLVM."""
    try:
        return get_host_cpu_features().get(feature, False)
    except RuntimeError:  # LLVM cannot list the features of every processor.
        return False


def njit_without_allocation(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit(**options)` for a function that allocates no array.

    Numba counts the references to each array argument with atomic instructions, which can take longer than
    a small kernel's own work. The private option `_nrt=False` turns that off, and has no public equivalent.
    A Numba that lacks the option compiles the same function with reference counting.
    """
    if hasattr(CPUTargetOptions, "_nrt"):
        options["_nrt"] = False
    return njit(**options)


def njit_on_first_call(signature: str | list[str], **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit(signature, **options)`, but without compiling at import. Only Python can call it.

    A signature gives one compiled version for all layouts of arrays, which a command may never need.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = cache(lambda: njit(signature, **options)(function))
        return wraps(function)(lambda *arguments: compiled()(*arguments))

    return decorate
