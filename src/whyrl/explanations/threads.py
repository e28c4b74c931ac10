"""PyTorch as discovery and a fit need it, whatever the caller's program had set."""

import contextlib
from collections.abc import Iterator

import torch

from whyrl.causal.transitions import Schema
from whyrl.envs.batching import usable_cores

_MOST_OUTPUTS_FOR_ONE_THREAD = 16


@contextlib.contextmanager
def learning(schema: Schema, threads: int | None) -> Iterator[None]:
    before, many = torch.get_num_threads(), len(schema.outputs) > _MOST_OUTPUTS_FOR_ONE_THREAD
    torch.set_num_threads(threads or (usable_cores() if many else 1))
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)
