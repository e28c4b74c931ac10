"""The threads that PyTorch and NumPy compute on, whatever the caller's program had set."""

import contextlib
from collections.abc import Iterator

import torch
from threadpoolctl import ThreadpoolController

from whyrl.nets.contention import monitoring_contention
from whyrl.system.cpu import usable_threads


@contextlib.contextmanager
def training_threads(threads: int) -> Iterator[None]:
    with _computing_on(threads), torch.enable_grad():
        yield


@contextlib.contextmanager
def inference_threads() -> Iterator[None]:
    """Keep PyTorch's thread count, but within this process's limits. It also serves as a decorator."""
    threads = torch.get_num_threads()
    with _computing_on(min(threads, usable_threads()) if threads > 1 else 1):
        yield


@contextlib.contextmanager
def _computing_on(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        # NumPy's BLAS has a pool of its own, which would spin beside PyTorch's for a few small products.
        blas = ThreadpoolController().select(threading_layer="pthreads")
        with blas.limit(limits=1), monitoring_contention(threads):
            yield
    finally:
        torch.set_num_threads(before)
