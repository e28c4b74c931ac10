"""Adam with gradient clipping, on a network's flat parameters."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.core.errors import RunError
from whyrl.core.state import stateful
from whyrl.nets.contention import threads_on_separate_cores
from whyrl.nets.flat_parameters import FlatModule
from whyrl.nets.kernels.adam import BETA1, BETA2, adam_step
from whyrl.nets.network import Network

_WARMUP_STEPS = 10
_FLUSH_EVERY = 100  # steps
_FLUSH_BELOW = 1e-25
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d)


def warmup_cosine_decay(step: int, total_steps: int) -> float:
    """Return the factor on a learning rate that warms up linearly and then follows a cosine to zero."""
    return min(1, (step + 1) / _WARMUP_STEPS) * (1 + math.cos(math.pi * step / total_steps)) / 2


@stateful("mean", "mean_square", "steps")
class Adam:
    """Adam (Kingma and Ba 2015), with decoupled weight decay as in AdamW.

    Several optimisers may share a network. A step changes the weights in place, so each loss needs a forward
    pass of its own.

    Args:
        network: The network whose parameters are trained.
        epsilon: Added to the denominator of each step, for numerical stability.
        weight_decay: The coefficient of the decoupled weight decay; 0 is off.
    """

    def __init__(self, network: Network | FlatModule, *, epsilon: float, weight_decay: float = 0.0) -> None:
        self._weights, self._epsilon, self._weight_decay = network.flat, epsilon, weight_decay
        self._gradient = torch.zeros_like(network.flat)
        self._gradient_views = [
            (weights, self._gradient.as_strided(weights.shape, weights.stride(), weights.storage_offset()))
            for weights in network.parameters()
        ]
        self._attach_gradients()
        has_convolutions = any(isinstance(module, _CONVOLUTIONS) for module in network.module.modules())
        self._backward_context = (
            threads_on_separate_cores if has_convolutions and network.flat.is_cpu else nullcontext
        )
        self.mean = torch.zeros_like(network.flat)  # the first moment of the gradient
        self.mean_square = torch.zeros_like(network.flat)  # the second moment
        self.steps = torch.zeros((), device=network.flat.device)

    def step(self, loss: Tensor, *, learning_rate: float, max_norm: float | None) -> float:
        """Backpropagate `loss`, take one step, and return the norm of the gradient before clipping.

        Args:
            loss: The scalar to minimise.
            learning_rate: The size of this step.
            max_norm: The gradient is scaled down to this norm if it is larger. None turns clipping off.
        """
        self._zero_gradient()
        with self._backward_context():
            loss.backward()
        _require_finite("loss", loss.item())
        return self._apply_gradient(learning_rate, max_norm)

    def step_with_gradient(
        self, add_gradient: Callable[[np.ndarray], None], *, learning_rate: float, max_norm: float | None
    ) -> float:
        """Take a step as `step` does, on the CPU, along what `add_gradient` adds to a flat array of zeros."""
        first_parameter, its_view = self._gradient_views[0]
        if first_parameter.grad is not its_view:  # Another optimiser replaces all of the views or none.
            self._attach_gradients()
        weights, gradient, mean, mean_square, steps = self._arrays
        gradient.fill(0)
        add_gradient(gradient)
        step, limit = int(steps) + 1, math.inf if max_norm is None else float(max_norm)
        hyperparameters = float(learning_rate), self._epsilon, self._weight_decay, limit
        norm = adam_step(weights, gradient, mean, mean_square, step, *hyperparameters)
        _require_finite("gradient of the loss", norm)
        steps.fill(step)
        self._flush_subnormals(step)
        return norm

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [
            each.numpy() for each in (self._weights, self._gradient, self.mean, self.mean_square, self.steps)
        ]

    def _apply_gradient(self, learning_rate: float, max_norm: float | None) -> float:
        norm = torch.linalg.vector_norm(self._gradient).item()
        _require_finite("gradient of the loss", norm)
        if max_norm is not None and norm > max_norm:
            self._gradient.mul_(max_norm / norm)
        # This private operator is what `torch.optim.AdamW(fused=True)` calls, and a test holds it to that.
        # The public class imports PyTorch's compiler, which takes longer than a short run.
        torch._fused_adamw_(
            [self._weights], [self._gradient], [self.mean], [self.mean_square], [], [self.steps.add_(1)],
            lr=learning_rate, beta1=BETA1, beta2=BETA2, eps=self._epsilon, weight_decay=self._weight_decay,
            amsgrad=False, maximize=False,
        )  # fmt: skip
        self._flush_subnormals(int(self.steps))
        return norm

    def _flush_subnormals(self, step: int) -> None:
        if step % _FLUSH_EVERY == 0:
            # Without gradients, as behind a dead ReLU, a moment decays to a subnormal number and stays there.
            # Many processors take a hundred times as long over those.
            for moment in (self.mean, self.mean_square):
                moment.copy_(moment.hardshrink(_FLUSH_BELOW))

    def _zero_gradient(self) -> None:
        self._attach_gradients()
        self._gradient.zero_()

    def _attach_gradients(self) -> None:
        """Make autograd write into this optimiser's flat gradient, which another one may have replaced."""
        for parameter, view in self._gradient_views:
            if parameter.grad is not view:
                parameter.grad = view


def _require_finite(name: str, value: float) -> None:
    if not math.isfinite(value):
        raise RunError(
            f"The {name} is NaN or infinite ({value:.3g}). "
            "Lower learning_rate, or look for huge rewards or a faulty encoder."
        )
