"""Seeding, saving and restoring PyTorch's global random generators, on the CPU and on the run's GPU.

Weight initialization and dropout in a user's encoder draw from them. A `gpu` of -1 means the CPU only.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch

from whyrl.config.settings import Settings
from whyrl.core.errors import InputError
from whyrl.core.seeding import derive_seed
from whyrl.core.state import State
from whyrl.nets.threads import training_threads

_CPU, _CUDA = TORCH_RNG_NAMES = ("torch_rng", "cuda_rng")  # in a checkpoint


def fork_torch_rng(gpu: int) -> AbstractContextManager[None]:
    """Return a context after which the generators are as they were before it."""
    return torch.random.fork_rng(devices=[gpu] if gpu >= 0 else [])


def seed_torch_rng(gpu: int, seed: int) -> None:
    """Seed the generators of the CPU and of this GPU, and no others."""
    torch.default_generator.manual_seed(seed)
    if gpu >= 0:
        with torch.cuda.device(gpu):
            torch.cuda.manual_seed(seed)


def capture_torch_rng(gpu: int) -> State:
    """Return the state of the generators."""
    state = {_CPU: torch.get_rng_state().numpy()}
    if gpu >= 0:
        state[_CUDA] = torch.cuda.get_rng_state(gpu).numpy()
    return state


def restore_torch_rng(gpu: int, state: State) -> None:
    """Restore the generators in `state`. A run that moves to a GPU keeps that generator as it was seeded."""
    try:
        torch.set_rng_state(torch.from_numpy(np.array(state[_CPU])))
        if gpu >= 0 and _CUDA in state:
            torch.cuda.set_rng_state(torch.from_numpy(np.array(state[_CUDA])), gpu)
    except RuntimeError as error:
        raise ValueError(error) from None  # `reading` reports a ValueError as a damaged file.


@contextmanager
def seeded_torch(settings: Settings) -> Iterator[None]:
    """Give PyTorch a run's seed and threads, and restore both on exit. Raise InputError for a missing GPU."""
    if settings.gpu >= 0 and settings.gpu >= torch.cuda.device_count():
        raise InputError(
            f"There is no GPU {settings.gpu}: PyTorch {torch.__version__} sees {torch.cuda.device_count()} "
            "CUDA devices. Use --gpu -1 for the CPU."
        )
    with fork_torch_rng(settings.gpu), training_threads(settings.threads or 1):
        seed_torch_rng(settings.gpu, derive_seed(settings.seed, "torch"))
        yield
