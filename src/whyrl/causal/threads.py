"""The number of PyTorch threads for discovery and for fitting a world model."""

from contextlib import AbstractContextManager

from whyrl.causal.transitions import Schema
from whyrl.nets.threads import training_threads
from whyrl.system.cpu import usable_threads

_MAX_OUTPUTS_FOR_ONE_THREAD = 16


def fitting_threads(schema: Schema, threads: int | None) -> AbstractContextManager[None]:
    """Return a context that runs on `threads` threads: by default one for a small model, else every core."""
    is_large = len(schema.outputs) > _MAX_OUTPUTS_FOR_ONE_THREAD
    return training_threads(threads or (usable_threads() if is_large else 1))
