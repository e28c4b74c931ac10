"""Context managers that set how many threads PyTorch and NumPy use, and restore the caller's settings."""

import contextlib
from collections.abc import Iterator

import torch
from threadpoolctl import ThreadpoolController

from whyrl.nets.contention import monitoring_contention
from whyrl.system.cpu import usable_threads


@contextlib.contextmanager
def training_threads(threads: int) -> Iterator[None]:
    """Run PyTorch on `threads` threads, with gradients enabled."""
    with _thread_limits(threads), torch.enable_grad():
        yield


@contextlib.contextmanager
def inference_threads() -> Iterator[None]:
    """Cap PyTorch's thread count at this process's CPU limit. It also works as a decorator."""
    threads = torch.get_num_threads()
    with _thread_limits(min(threads, usable_threads()) if threads > 1 else 1):
        yield


@contextlib.contextmanager
def _thread_limits(threads: int) -> Iterator[None]:
    previous = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        # NumPy's BLAS has a pool of its own, which would spin beside PyTorch's for a few small products.
        blas = ThreadpoolController().select(threading_layer="pthreads")
        with blas.limit(limits=1), monitoring_contention(threads):
            yield
    finally:
        torch.set_num_threads(previous)
