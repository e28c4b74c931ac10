"""Adam on a network's flat parameters.

This calls the operator behind torch's fused Adam. `torch.optim.Adam` would loop over the parameters in
Python, and import the compiler, which takes longer than most runs here.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from whyrl.core.errors import RunError
from whyrl.core.state import stateful
from whyrl.nets.contention import threads_on_separate_cores
from whyrl.nets.flat_parameters import FlatModule
from whyrl.nets.network import Network

_WARM_UP = 10  # updates
_SWEEP_EVERY, _NEGLIGIBLE = 100, 1e-25
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d)


def warmup_cosine_decay(done: int, updates: int) -> float:
    """The share of a learning rate for a fit that has to end at rest."""
    return min(1, (done + 1) / _WARM_UP) * (1 + math.cos(math.pi * done / updates)) / 2


class WorkedLoss(NamedTuple):
    """A loss whose gradient is worked out by hand."""

    value: float
    add_gradient: Callable[[Tensor], None]


@stateful("mean", "mean_square", "steps")
class Adam:
    """Several may share a network. A step changes its weights, so each loss needs a new forward pass."""

    def __init__(self, network: Network | FlatModule, *, epsilon: float, weight_decay: float = 0.0) -> None:
        self._weights, self._epsilon, self._weight_decay = network.flat, epsilon, weight_decay
        self._gradient = torch.zeros_like(network.flat)
        self._views = [
            (weights, self._gradient.as_strided(weights.shape, weights.stride(), weights.storage_offset()))
            for weights in network.parameters()
        ]
        self._claim_gradients()
        convolves = any(isinstance(module, _CONVOLUTIONS) for module in network.module.modules())
        self._placing_threads = (
            threads_on_separate_cores if convolves and network.flat.is_cpu else nullcontext
        )
        self.mean = torch.zeros_like(network.flat)
        self.mean_square = torch.zeros_like(network.flat)
        self.steps = torch.zeros((), device=network.flat.device)

    def step(self, loss: Tensor | WorkedLoss, *, learning_rate: float, max_norm: float | None) -> float:
        """One step down `loss`. Returns the norm of the gradient before clipping."""
        self._claim_gradients()
        self._gradient.zero_()
        with self._placing_threads():
            if isinstance(loss, WorkedLoss):
                loss.add_gradient(self._gradient)
            else:
                loss.backward()
        value = loss.value if isinstance(loss, WorkedLoss) else loss.item()
        norm = torch.linalg.vector_norm(self._gradient).item()
        if not math.isfinite(norm + value):
            raise RunError(
                f"The loss ({value:.3g}) or its gradient ({norm:.3g}) is NaN or infinite. "
                "Lower learning_rate, or look for huge rewards or a faulty encoder."
            )
        if max_norm is not None and norm > max_norm:
            self._gradient.mul_(max_norm / norm)
        torch._fused_adamw_(
            [self._weights], [self._gradient], [self.mean], [self.mean_square], [], [self.steps.add_(1)],
            lr=learning_rate, beta1=0.9, beta2=0.999, eps=self._epsilon, weight_decay=self._weight_decay,
            amsgrad=False, maximize=False,
        )  # fmt: skip
        if int(self.steps) % _SWEEP_EVERY == 0:
            # Without gradients, as behind a dead ReLU, a mean decays to a subnormal number and stays there.
            # Many processors take a hundred times as long over those.
            for moment in (self.mean, self.mean_square):
                moment.copy_(moment.hardshrink(_NEGLIGIBLE))
        return norm

    def _claim_gradients(self) -> None:
        """Make autograd write into this optimiser's flat gradient, which another may have displaced."""
        for parameter, view in self._views:
            if parameter.grad is not view:
                parameter.grad = view
