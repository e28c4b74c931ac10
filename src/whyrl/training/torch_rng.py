"""PyTorch's global generators, on the CPU and on the run's GPU. An encoder's dropout draws from them."""

from contextlib import AbstractContextManager

import numpy as np
import torch

from whyrl.core.state import State


def fork_torch_rng(gpu: int) -> AbstractContextManager[None]:
    """Return a context after which the generators are as they were before it."""
    return torch.random.fork_rng(devices=[gpu] if gpu >= 0 else [])


def seed_torch_rng(gpu: int, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if gpu >= 0:
        with torch.cuda.device(gpu):
            torch.cuda.manual_seed(seed)


def capture_torch_rng(gpu: int) -> State:
    on_gpu = {"cuda_rng": torch.cuda.get_rng_state(gpu).numpy()} if gpu >= 0 else {}
    return {"torch_rng": torch.get_rng_state().numpy()} | on_gpu


def restore_torch_rng(gpu: int, state: State) -> None:
    """Restore what `state` has. A run that moves to a GPU keeps that generator's seeded state."""
    try:
        torch.set_rng_state(torch.from_numpy(np.array(state["torch_rng"])))
        if gpu >= 0 and "cuda_rng" in state:
            torch.cuda.set_rng_state(torch.from_numpy(np.array(state["cuda_rng"])), gpu)
    except RuntimeError as error:
        raise ValueError(error) from None
