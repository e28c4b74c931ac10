"""A module's parameters as views of one tensor, so that clipping, Adam and copying each take one call."""

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.core.state import stateful


def torch_device(gpu: int) -> torch.device:
    """Return the device for the `gpu` setting, in which -1 means the CPU."""
    return torch.device("cpu" if gpu < 0 else f"cuda:{gpu}")


def flatten_parameters(parameters: list[nn.Parameter], device: torch.device) -> Tensor:
    """Move the parameters into one new flat tensor, leave them as views of it, and return it."""
    flat = torch.empty(sum(parameter.numel() for parameter in parameters), device=device)
    offset = 0
    for parameter in parameters:
        strides = torch.empty_like(parameter).stride()  # dense, and channels-last if it was
        parameter.data = flat.as_strided(parameter.shape, strides, offset).copy_(parameter.data)
        offset += parameter.numel()
    return flat


@stateful("module")
class FlatModule:
    """A module with flat parameters, so that `Adam` can train it. Unlike a `Network`, it takes tensors."""

    def __init__(self, module: nn.Module, *, gpu: int = -1) -> None:
        self._device = torch_device(gpu)
        self.module = module.to(self._device)
        self._flat = flatten_parameters(self.parameters(), self._device)

    @property
    def flat(self) -> Tensor:
        """The one tensor of which all parameters are views."""
        return self._flat

    def parameters(self) -> list[nn.Parameter]:
        """Return the module's parameters."""
        return list(self.module.parameters())

    def tensor(self, array: np.ndarray) -> Tensor:
        """Return the array as a tensor on the module's device."""
        return torch.from_numpy(array).to(self._device)
