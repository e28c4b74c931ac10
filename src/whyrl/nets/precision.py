"""Whether convolutions should run in bfloat16."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import nn

from whyrl.nets.flat import device_numbered

_WORTH_IT = 0.8  # of float32's time. A wide margin makes one machine choose alike each time.


def computing_in(precision: str, device: torch.device) -> AbstractContextManager:
    """Weights and their gradients stay in float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


def faster_precision(gpu: int) -> str:
    """A GPU spends its time on networks this small in launching them, so casts would only add to it."""
    has_it = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)
    if gpu >= 0 or not has_it():
        return "float32"
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        layers = nn.Sequential(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2))
        layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        pixels = torch.rand(16, 4, 84, 84).contiguous(memory_format=torch.channels_last)

        def learn(precision: str) -> None:
            with computing_in(precision, device_numbered(gpu)):
                features = layers(pixels)
            features.float().sum().backward()

        ratio = _least_seconds(lambda: learn("bfloat16")) / _least_seconds(lambda: learn("float32"))
    return "bfloat16" if ratio < _WORTH_IT else "float32"


def _least_seconds(work: Callable[[], None]) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return min(once() for _ in range(12))
