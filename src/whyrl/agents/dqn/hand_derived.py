"""The gradient of the loss in `losses.py`, derived by hand so that a small MLP can learn without autograd.

It is a shortcut and not the definition: `LossMinimizer` stops using it when the two disagree.
"""

from collections.abc import Iterator

import numpy as np

from whyrl.agents.dqn.losses import TDBatch
from whyrl.agents.dqn.policy import QPolicy
from whyrl.agents.dqn.settings import DQNSettings
from whyrl.nets.loss_minimizer import CheckCase

_CHECK_BATCH_SIZE = 256
_CHECK_ERROR_STDS = (1.0, 0.01, 100.0)  # typical, tiny and huge TD errors


class DQNGradient:
    """The gradient of DQN's loss with respect to the outputs of the network's heads."""

    def __init__(self, policy: QPolicy, settings: DQNSettings, num_actions: int) -> None:
        self._policy, self._num_actions, self._dueling = policy, num_actions, settings.dueling
        self._has_two_heads = settings.dueling and settings.separate_streams
        self._width = num_actions + 1 if settings.dueling else num_actions  # The last is the state's value.

    def gradients(self, outputs: list[np.ndarray], batch: TDBatch) -> list[np.ndarray]:
        """Return the gradient of the loss with respect to each of `outputs`."""
        size = len(batch.target)
        td_error = self._policy.q_of_actions(outputs, batch.action) - batch.target
        q_gradient = batch.weight / size * td_error.clip(-1, 1)
        q_gradient[np.isinf(td_error)] = np.nan  # Clipping must not hide an overflow from the optimiser.
        gradient = np.zeros((size, self._width), np.float32)
        if self._dueling:
            gradient[:, :-1], gradient[:, -1] = q_gradient[:, None] / -self._num_actions, q_gradient
        gradient[np.arange(size), batch.action[:, 0]] += q_gradient
        return self._split_by_head(gradient)

    def check_cases(self, rng: np.random.Generator, batch: TDBatch) -> Iterator[CheckCase]:
        """Yield random batches with TD errors of several sizes, and one in which every weight is zero."""
        batch = TDBatch._make(column[np.arange(_CHECK_BATCH_SIZE) % len(column)] for column in batch)
        for error_std in _CHECK_ERROR_STDS:
            yield self._random_case(rng, batch, error_std, rng.random(_CHECK_BATCH_SIZE))
        # The known gradient is exactly zero here, so an added term shows however small it is.
        yield self._random_case(rng, batch, 1.0, np.zeros(_CHECK_BATCH_SIZE))

    def _random_case(
        self, rng: np.random.Generator, batch: TDBatch, error_std: float, weight: np.ndarray
    ) -> CheckCase:
        size = len(weight)
        output = max(1.0, error_std) * rng.standard_normal((size, self._width), np.float32)
        outputs, action = self._split_by_head(output), rng.integers(self._num_actions, size=(size, 1))
        td_error = error_std * rng.standard_normal(size, np.float32)
        target = self._policy.q_of_actions(outputs, action) + td_error
        return CheckCase(outputs, (batch._replace(action=action, target=target, weight=weight),))

    def _split_by_head(self, array: np.ndarray) -> list[np.ndarray]:
        return [array[:, :-1], array[:, -1:]] if self._has_two_heads else [array]
