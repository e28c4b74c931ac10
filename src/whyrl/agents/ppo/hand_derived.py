"""The gradient of the loss in `losses.py`, derived by hand so that a small MLP can learn without autograd.

It is a shortcut and not the definition: `LossMinimizer` stops using it when the two disagree.
"""

from collections.abc import Iterator

import numpy as np

from whyrl.agents.ppo.buffer import RolloutBuffer
from whyrl.agents.ppo.losses import Coefficients
from whyrl.core.spaces.actions import ActionLayout
from whyrl.nets.distributions import Likelihood, sample_actions
from whyrl.nets.loss_minimizer import CheckCase
from whyrl.system.jit import njit_on_first_call

_CHECK_BATCH_SIZE = 256
# Typical, tiny and huge: the std of the log ratios, and that of the advantages and value errors.
_CHECK_SCALES = ((0.3, 1.0), (0.05, 0.01), (2.0, 100.0))


@njit_on_first_call(
    "void(float32[::1], float32[::1], float32[:, :], float32[::1], float64, float64, float32[:, ::1])",
    cache=True,
)
def _surrogate_gradients(
    ratio: np.ndarray,
    advantage: np.ndarray,
    value: np.ndarray,
    value_target: np.ndarray,
    clip_range: float,
    value_weight: float,
    value_gradient: np.ndarray,
) -> None:
    """Overwrite `ratio` with the policy loss's gradient by its logarithm, and fill `value_gradient`."""
    share = 1 / len(ratio)
    for row in range(len(ratio)):
        # The unclipped loss is its own derivative by the log ratio. Where clipping wins, the derivative is 0.
        is_clipped = ratio[row] > 1 + clip_range if advantage[row] > 0 else ratio[row] < 1 - clip_range
        ratio[row] = 0.0 if is_clipped else -share * advantage[row] * ratio[row]
        value_gradient[row, 0] = 2 * value_weight * share * (value[row, 0] - value_target[row])


class PPOGradient:
    """The gradient of PPO's loss with respect to the actor's output, the value and `log_std`."""

    def __init__(self, actions: ActionLayout) -> None:
        self._actions = actions

    def gradients(
        self, outputs: list[np.ndarray], batch: RolloutBuffer, coefficients: Coefficients
    ) -> list[np.ndarray]:
        """Return the gradient of the loss with respect to each of `outputs`."""
        actor_output, value, log_std = outputs
        size, clip_range = len(value), coefficients.clip_range
        likelihood = Likelihood(self._actions, actor_output, batch.legal, log_std, batch.action)
        log_ratio = likelihood.log_probability - batch.old_log_probability
        log_ratio_gradient, value_gradient = np.exp(log_ratio), np.empty((size, 1), np.float32)
        _surrogate_gradients(
            log_ratio_gradient,
            batch.advantage,
            value,
            batch.value_target,
            np.inf if clip_range is None else float(clip_range),
            float(coefficients.value_weight),
            value_gradient,
        )
        if coefficients.kl_weight:
            log_ratio_gradient += coefficients.kl_weight / size * np.expm1(log_ratio)
        actor_gradient, log_std_gradient = likelihood.gradients(
            log_ratio_gradient, -coefficients.entropy_weight / size
        )
        return [actor_gradient, value_gradient, log_std_gradient]

    def check_cases(
        self, rng: np.random.Generator, batch: RolloutBuffer, coefficients: Coefficients
    ) -> Iterator[CheckCase]:
        """Yield random batches at several scales, under the current coefficients and under nonzero ones."""
        batch = batch.take(np.arange(_CHECK_BATCH_SIZE) % len(batch.obs))
        nonzero = Coefficients._make(rng.uniform(0.1, 0.5, len(coefficients)).tolist())
        for log_ratio_std, error_std in _CHECK_SCALES:
            yield self._random_case(rng, batch, coefficients, log_ratio_std, error_std)
            yield self._random_case(rng, batch, nonzero, log_ratio_std, error_std)
        # Every known term has a gradient of exactly zero here, so an added term shows however small it is.
        yield self._random_case(rng, batch, nonzero._replace(entropy_weight=0.0, kl_weight=0.0), 0.3, 0.0)

    def _random_case(
        self,
        rng: np.random.Generator,
        batch: RolloutBuffer,
        coefficients: Coefficients,
        log_ratio_std: float,
        error_std: float,
    ) -> CheckCase:
        def normal(std: float, *shape: int) -> np.ndarray:
            return std * rng.standard_normal(shape, np.float32)

        actions, size = self._actions, len(batch.obs)
        actor_output = normal(1.0, size, actions.mask_size + actions.num_continuous)
        value, log_std = normal(max(1.0, error_std), size, 1), normal(log_ratio_std, actions.num_continuous)
        action = sample_actions(actions, actor_output, batch.legal, np.exp(log_std), rng)
        log_probability = Likelihood(actions, actor_output, batch.legal, log_std, action).log_probability
        log_ratio, advantage = normal(log_ratio_std, size), normal(error_std, size)
        # The rounding error of a log-probability, and so of the ratio, grows with the size of the action.
        tolerance = 1e-3 + 1e-6 * float(np.abs(log_probability).max())
        if (clip_range := coefficients.clip_range) is not None:
            # Rounding could put these rows on either side of the clipping boundary.
            advantage[np.abs(np.abs(np.expm1(log_ratio)) - clip_range) < tolerance * (1 + clip_range)] = 0
        batch = batch._replace(
            action=action,
            old_log_probability=log_probability - log_ratio,
            advantage=advantage,
            value_target=value[:, 0] + normal(error_std, size),
        )
        return CheckCase([actor_output, value, log_std], (batch, coefficients), tolerance)
