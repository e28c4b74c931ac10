"""The gradient of the losses in `losses.py`, derived by hand so that a small MLP can learn without autograd.

It is a shortcut and not the definition: `LossMinimizer` stops using it when the two disagree.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from whyrl.core.spaces.actions import ActionLayout
from whyrl.nets.distributions import Likelihood
from whyrl.nets.loss_minimizer import CheckCase

_CHECK_SCALES = (1.0, 0.01, 100.0)  # of the values: typical, tiny and huge


class PolicyBatch(NamedTuple):
    """What the loss of the actor and the value function takes beside their outputs."""

    legal: np.ndarray  # [batch, mask size] bool
    action: np.ndarray  # [batch, action width]
    weight: np.ndarray  # [batch]
    value_target: np.ndarray  # [batch]
    expectile: float


class PolicyGradient:
    """The gradient of that loss with respect to the actor's output, the value and `log_std`."""

    def __init__(self, actions: ActionLayout) -> None:
        self._actions = actions

    def gradients(self, outputs: list[np.ndarray], batch: PolicyBatch) -> list[np.ndarray]:
        """Return the gradient of the loss with respect to each of `outputs`."""
        (actor_output, value, log_std), size = outputs, len(batch.action)
        likelihood = Likelihood(self._actions, actor_output, batch.legal, log_std, batch.action)
        actor_gradient, log_std_gradient = likelihood.gradients(-batch.weight / size, 0.0)
        error = batch.value_target[:, None] - value
        value_gradient = np.abs(np.float32(batch.expectile) - (error < 0)) * error * (-2 / size)
        return [actor_gradient, value_gradient, log_std_gradient]

    def check_cases(self, rng: np.random.Generator, batch: PolicyBatch) -> Iterator[CheckCase]:
        """Yield random outputs, weights and targets at several scales."""
        actions, size = self._actions, len(batch.action)
        for scale in _CHECK_SCALES:
            output = rng.standard_normal((size, actions.mask_size + actions.num_continuous), np.float32)
            value, target = scale * rng.standard_normal((2, size), np.float32)
            log_std = rng.standard_normal(actions.num_continuous, np.float32) / 3
            case = batch._replace(weight=rng.random(size, np.float32), value_target=target)
            yield CheckCase([output, value[:, None], log_std], (case,))
