"""Whether convolutions should run in bfloat16."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from statistics import median

import torch
from torch import nn

from whyrl.nets.threads import training_threads
from whyrl.system.home import data_dir

_WORTH_IT = 0.9  # of float32's time


def autocast(precision: str, device: torch.device) -> AbstractContextManager:
    """Weights and their gradients stay in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def faster_precision(gpu: int) -> str:
    """A GPU spends its time on networks this small in launching them, so casts would only add to it."""
    has_it = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)
    if gpu >= 0 or not has_it():
        return "float32"
    # Timings vary, and a seed should give the same run every time.
    kept = data_dir() / f"precision-torch-{torch.__version__}"
    with suppress(OSError, ValueError):
        if (chosen := kept.read_text()) in ("float32", "bfloat16"):
            return chosen
    chosen = "bfloat16" if _time_ratio() < _WORTH_IT else "float32"
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(chosen)
    return chosen


def _time_ratio() -> float:
    """Return bfloat16's time over float32's, in one thread's CPU time, which is the same under any load."""
    with torch.random.fork_rng(devices=[]), training_threads(1):
        layers = nn.Sequential(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2))
        layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        pixels = torch.rand(32, 4, 84, 84).contiguous(memory_format=torch.channels_last)

        def learn(precision: str) -> None:
            with autocast(precision, pixels.device):
                features = layers(pixels)
            features.float().sum().backward()

        # In turns, so that whatever else the machine is doing slows both alike.
        rounds = [[_seconds(partial(learn, kind)) for kind in ("bfloat16", "float32")] for _ in range(15)]
    return median(half / full for half, full in rounds)


def _seconds(work: Callable[[], None]) -> float:
    began = time.thread_time()
    work()
    return time.thread_time() - began
