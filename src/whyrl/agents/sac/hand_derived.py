"""The gradients of the losses in `losses.py`, derived by hand so that small MLPs can learn without autograd.

They are a shortcut and not the definition: `LossMinimizer` stops using one when the two disagree.
"""

from collections.abc import Iterator

import numpy as np
from torch import Tensor, from_numpy

from whyrl.agents.sac.batch import ActorBatch, Backward
from whyrl.agents.sac.squashed_gaussian import SquashedSample
from whyrl.nets.loss_minimizer import CheckCase

_CHECK_BATCH_SIZE = 64
_CHECK_SCALES = (1.0, 0.01, 100.0)  # of the values: typical, tiny and huge


class CriticGradient:
    """The gradient of the critics' loss with respect to each critic's output."""

    def __init__(self, num_critics: int) -> None:
        self._num_critics = num_critics

    def gradients(self, outputs: list[np.ndarray], target: np.ndarray) -> list[np.ndarray]:
        """Return the gradient of the loss with respect to each of `outputs`."""
        factor = 2 / (len(target) * len(outputs))
        return [(q - target[:, None]) * factor for q in outputs]

    def check_cases(self, rng: np.random.Generator, target: np.ndarray) -> Iterator[CheckCase]:
        """Yield random values and targets at several scales."""
        for scale in _CHECK_SCALES:
            values = scale * rng.standard_normal((self._num_critics + 1, _CHECK_BATCH_SIZE, 1), np.float32)
            yield CheckCase(list(values[1:]), (values[0, :, 0],))


class ActorGradient:
    """The gradient of the actor's loss with respect to its output."""

    def __init__(self, num_critics: int) -> None:
        self._num_critics = num_critics

    def gradients(self, outputs: list[np.ndarray], batch: ActorBatch) -> list[np.ndarray]:
        """Return the gradient of the loss with respect to the actor's output."""
        sample, size = SquashedSample(outputs[0], batch.noise), len(batch.noise)
        q, backward = batch.q_function.with_backward(sample.action)
        is_lowest = q.argmin(1)[:, None] == np.arange(q.shape[1])
        action_gradient = backward(is_lowest * np.float32(-1 / size))
        return [sample.gradient(action_gradient, batch.entropy_weight / size)]

    def check_cases(self, rng: np.random.Generator, batch: ActorBatch) -> Iterator[CheckCase]:
        """Yield random outputs and linear critics at several scales.

        The real critics would not do, since rounding could put a row on either side of a ReLU's kink.
        """
        size = batch.noise.shape[1]
        for scale in _CHECK_SCALES:
            output = rng.standard_normal((_CHECK_BATCH_SIZE, 2 * size), np.float32)
            noise = rng.standard_normal((_CHECK_BATCH_SIZE, size), np.float32)
            q_function = _LinearQ(rng, size, self._num_critics, scale)
            yield CheckCase([output], (ActorBatch(q_function, noise, scale * rng.uniform(0.1, 1)),))


class _LinearQ:
    """A made-up `QFunction` that is linear in the action."""

    def __init__(self, rng: np.random.Generator, size: int, num_critics: int, scale: float) -> None:
        self._weights = scale * rng.uniform(-1, 1, (size, num_critics)).astype(np.float32)
        # The offsets decide which critic is the lowest in each row, so that rounding cannot.
        ranks = rng.permuted(
            np.tile(np.arange(num_critics, dtype=np.float32), (_CHECK_BATCH_SIZE, 1)), axis=1
        )
        self._offsets = 3 * size * scale * (ranks - 0.5)

    def __call__(self, action: Tensor) -> Tensor:
        return action @ from_numpy(self._weights) + from_numpy(self._offsets)

    def with_backward(self, action: np.ndarray) -> tuple[np.ndarray, Backward]:
        return action @ self._weights + self._offsets, lambda gradient: gradient @ self._weights.T
