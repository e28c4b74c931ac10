"""PPO under a limit on a cost: a second critic, whose advantages are subtracted from the reward's."""

import numpy as np

from whyrl.agents.cost_limit.critic import CostCritic
from whyrl.agents.cost_limit.lagrangian import Lagrangian
from whyrl.agents.cost_limit.multiplier import Gains
from whyrl.agents.ppo.settings import BasePPOSettings
from whyrl.agents.ppo.unroll import values_before_and_after
from whyrl.core.records import Experience
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.returns import generalized_advantages
from whyrl.nets.network import Head, Network
from whyrl.nets.normalizer import Normalizer

_GAINS = Gains(proportional=1.0, integral_time=8, derivative_time=2)  # for an update after each rollout


@stateful("lagrangian", "critic", "value_target")
class PPOCostLimit:
    """The part of PPO that exists only under a limit on a cost."""

    def __init__(self, env_spaces: Spaces, settings: BasePPOSettings, normalizer: Normalizer) -> None:
        self._settings = settings
        self.lagrangian = Lagrangian(env_spaces, settings, _GAINS)
        network = Network(env_spaces.observations, settings, {"cost": Head(1, 0.1)}, normalizer=normalizer)
        self.critic = CostCritic(network, settings.max_grad_norm)
        self.value_target = np.zeros(settings.rollout_size, np.float32)  # of the cost, for each row

    def advantages(self, rollout: Experience, reward_advantage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the advantages of the Lagrangian objective, and which actions were not sampled.

        Both are [time, num_envs]. This also updates the multiplier and sets the cost critic's targets.
        """
        lagrangian, settings = self.lagrangian, self._settings
        is_deterministic = lagrangian.observe(rollout)
        value, next_value = values_before_and_after(self._value, rollout)
        cost_advantage = generalized_advantages(
            lagrangian.cost(rollout.outcomes) / lagrangian.cost_scale,
            value,
            next_value,
            rollout.terminated,
            rollout.first,
            settings.gamma,
            settings.gae_lambda,
        )
        self.value_target[:] = (value + cost_advantage).ravel()
        lagrangian.update(reward_advantage, cost_advantage)
        reward_weight, cost_weight = lagrangian.weights
        return reward_weight * reward_advantage + cost_weight * cost_advantage, is_deterministic

    def update(self, obs: np.ndarray, rows: np.ndarray, learning_rate: float) -> None:
        """Fit the cost critic to a minibatch: the `rows` of the rollout, whose observations are `obs`."""
        self.critic.fit(obs, self.value_target[rows], learning_rate)

    def _value(self, obs: np.ndarray) -> np.ndarray:
        return self.critic.network.infer("cost", obs)[:, 0].astype(np.float64)
