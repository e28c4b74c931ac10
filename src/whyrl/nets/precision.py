"""The choice between float32 and bfloat16 for convolutions."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from statistics import median

import torch
from torch import nn

from whyrl.nets.threads import training_threads
from whyrl.system.home import data_dir
from whyrl.system.jit import cpu_has

_MAX_TIME_RATIO = 0.9  # bfloat16 is chosen if it takes less than this fraction of float32's time


def autocast(precision: str, device: torch.device) -> AbstractContextManager:
    """Return a context that computes in `precision`. Weights and their gradients stay in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def faster_precision(gpu: int) -> str:
    """Return "bfloat16" if it trains convolutions faster on this machine, and otherwise "float32".

    On a GPU, networks this small are limited by kernel launches, to which casts would only add.
    """
    if gpu >= 0 or not cpu_has("avx512bf16"):
        return "float32"
    # The choice is cached, because timings vary and a seed should give the same run every time.
    cache_file = data_dir() / f"precision-torch-{torch.__version__}"
    with suppress(OSError, ValueError):
        if (precision := cache_file.read_text()) in ("float32", "bfloat16"):
            return precision
    precision = "bfloat16" if _time_ratio() < _MAX_TIME_RATIO else "float32"
    with suppress(OSError):
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        cache_file.write_text(precision)
    return precision


def _time_ratio() -> float:
    """Return bfloat16's time over float32's, in one thread's CPU time, which is the same under any load."""
    with torch.random.fork_rng(devices=[]), training_threads(1):
        layers = nn.Sequential(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2))
        layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        pixels = torch.rand(32, 4, 84, 84).contiguous(memory_format=torch.channels_last)

        def train_step(precision: str) -> None:
            with autocast(precision, pixels.device):
                features = layers(pixels)
            features.float().sum().backward()

        # They alternate, so that other load on the machine slows both alike.
        rounds = [
            [_cpu_seconds(partial(train_step, kind)) for kind in ("bfloat16", "float32")] for _ in range(15)
        ]
    return median(bfloat16 / float32 for bfloat16, float32 in rounds)


def _cpu_seconds(work: Callable[[], None]) -> float:
    start = time.thread_time()
    work()
    return time.thread_time() - start
