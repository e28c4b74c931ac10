"""PyTorch as learning needs it, whatever the caller's program had set."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def learning_on(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)
