"""How many threads discovery and a fit take."""

from contextlib import AbstractContextManager

from whyrl.causal.transitions import Schema
from whyrl.nets.threads import training_threads
from whyrl.system.cpu import usable_threads

_MOST_OUTPUTS_FOR_ONE_THREAD = 16


def fitting_threads(schema: Schema, threads: int | None) -> AbstractContextManager[None]:
    many = len(schema.outputs) > _MOST_OUTPUTS_FOR_ONE_THREAD
    return training_threads(threads or (usable_threads() if many else 1))
