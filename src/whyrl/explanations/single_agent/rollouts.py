"""The record of what follows an action when the policy takes over again, whether imagined or real."""

from typing import NamedTuple

import numpy as np

from whyrl.causal.factorisation import Factorisation
from whyrl.system.memory import require_memory

_MIN_RECORDED_STEPS, _RECORDED_HORIZONS = 30, 2
RECORDED_SAMPLES = 64
_ROUNDING_ERROR = 1e-9


class Rollouts(NamedTuple):
    """A batch of rollouts, indexed by [members, branches, samples]. All rewards are discounted.

    A *branch* is one first action at one step of the episode. Each ensemble member rolls it out `samples`
    times, and real rollouts count as one member. All branches share the noise of each (member, sample), so
    that differences between them have low variance (common random numbers). `terms` are the named parts of
    the reward.
    """

    within_horizon: np.ndarray  # [members, branches, samples, terms]: the return over the chain's horizon
    beyond_horizon: np.ndarray  # [members, branches, samples, terms]: the rest of the return
    lengths: np.ndarray  # [members, branches, samples]
    terminated: np.ndarray  # [members, branches, samples] bool
    mean_rewards: np.ndarray  # [steps, branches]
    inputs: np.ndarray  # [first steps, members, branches, first samples, state + action]: NaN after the end
    # [n, members, branches, samples, terms]: n-step returns for several n, if a value function bootstraps
    n_step_returns: np.ndarray | None = None

    @staticmethod
    def zeros(
        variables: Factorisation,
        shape: tuple[int, int, int],
        *,
        horizon: int,
        max_steps: int,
        record_inputs: bool = True,
    ) -> "Rollouts":
        """Return an empty record for rollouts of `shape`, which is (members, branches, samples)."""
        num_terms, num_inputs = len(variables.reward_terms), len(variables.schema.inputs)
        recorded_steps = 0
        if record_inputs:
            recorded_steps = min(max_steps, max(_MIN_RECORDED_STEPS, _RECORDED_HORIZONS * horizon))
        # 8 bytes a number, and about 20 working copies of the inputs besides the recorded ones.
        recorded_shape = *shape[:2], min(shape[2], RECORDED_SAMPLES)
        num_rows = 20 * np.prod(shape, dtype=float) + recorded_steps * np.prod(recorded_shape, dtype=float)
        num_bytes = 8 * num_rows * num_inputs
        require_memory(int(num_bytes), what="Imagining so many rollouts", fix="Lower draws or the horizon.")
        return Rollouts(
            within_horizon=np.zeros((*shape, num_terms)),
            beyond_horizon=np.zeros((*shape, num_terms)),
            lengths=np.zeros(shape, np.int64),
            terminated=np.zeros(shape, bool),
            mean_rewards=np.zeros((max_steps, shape[1])),
            inputs=np.full((recorded_steps, *recorded_shape, num_inputs), np.nan),
        )

    @property
    def returns(self) -> np.ndarray:
        """The total return of each rollout, as [members, branches, samples]."""
        return (self.within_horizon + self.beyond_horizon).sum(-1)

    def select(self, branches: slice) -> "Rollouts":
        """Return the rollouts of some of the branches."""
        return Rollouts(
            self.within_horizon[:, branches],
            self.beyond_horizon[:, branches],
            self.lengths[:, branches],
            self.terminated[:, branches],
            self.mean_rewards[:, branches],
            self.inputs[:, :, branches],
            None if self.n_step_returns is None else self.n_step_returns[:, :, branches],
        )


def paired_gaps(returns: np.ndarray) -> np.ndarray:
    """Return branch 0 minus branch 1, which lie along axis 1, or 0 where they differ only by rounding."""
    gaps = returns[:, 0] - returns[:, 1]
    return np.where(np.abs(gaps) <= _ROUNDING_ERROR * np.abs(returns).max(), 0.0, gaps)
