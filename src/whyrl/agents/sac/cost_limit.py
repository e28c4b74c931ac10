"""SAC under a limit on a cost: a cost critic, whose value is subtracted from each reward critic's."""

import numpy as np
from torch import Tensor

from whyrl.agents.cost_limit.critic import CostCritic
from whyrl.agents.cost_limit.lagrangian import Lagrangian
from whyrl.agents.cost_limit.multiplier import Gains
from whyrl.agents.sac.batch import Backward, CriticsAt, QFunction
from whyrl.agents.sac.policy import make_critics
from whyrl.agents.sac.settings import ACTION_STRETCH, SACSettings
from whyrl.agents.sac.squashed_gaussian import SquashedSample
from whyrl.core.records import Experience
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.buffer import ReplayBatch
from whyrl.data.replay.value_bounds import ValueBounds
from whyrl.nets.network import Network
from whyrl.nets.normalizer import Normalizer

MULTIPLIER_EVERY = 25  # gradient steps
_VALUE_SIZE = 10.0  # of the cost critic's outputs; at 1, the cost swings more widely around the budget


@stateful("lagrangian", "critic", "bounds", target_critic="target_critic.module")
class SACCostLimit:
    """The part of SAC that exists only under a limit on a cost."""

    def __init__(self, env_spaces: Spaces, settings: SACSettings, normalizer: Normalizer) -> None:
        self._tau = settings.tau
        # The derivative term makes up for the lag of the measured policy, which is an average of the actor.
        lag = settings.policy_delay / settings.policy_tau / MULTIPLIER_EVERY
        gains = Gains(proportional=0.4, integral_time=24, derivative_time=lag)
        self.lagrangian = Lagrangian(env_spaces, settings, gains)
        single = settings.model_copy(update={"num_critics": 1})
        self.critic = CostCritic(make_critics(env_spaces, single, normalizer), settings.max_grad_norm)
        self.target_critic = make_critics(env_spaces, single, normalizer)
        self.target_critic.copy_weights(self.critic.network)
        self.bounds = ValueBounds(settings.gamma)

    def observe(self, rollout: Experience) -> None:
        """Add a rollout [time, num_envs] to the running statistics."""
        self.lagrangian.observe(rollout)
        self.bounds.update(self.lagrangian.cost(rollout.outcomes), rollout.terminated)

    def update_critic(self, batch: ReplayBatch, next_action: np.ndarray, learning_rate: float) -> None:
        """Take a gradient step of the cost critic, given the actor's action at `batch.next_obs`."""
        scale = self.lagrangian.cost_scale / _VALUE_SIZE
        next_value = self.target_critic.infer_all(batch.next_obs, next_action)[:, 0]
        target = self.lagrangian.cost(batch.outcomes) / scale + batch.discount * next_value
        target = self.bounds.clip(target, scale).astype(np.float32)
        self.critic.fit(batch.obs, target, learning_rate, batch.action / ACTION_STRETCH)
        self.target_critic.average_weights(self.critic.network, self._tau)

    def update_multiplier(self, actor: Network, critics: Network, obs: np.ndarray, noise: np.ndarray) -> None:
        """Update the multiplier, comparing two actions at each of `obs`. `noise` is [2, batch, actions]."""
        output = actor.infer("actor", obs)
        first, second = (SquashedSample(output, each).action for each in noise)
        reward_advantage, cost_advantage = (
            network.infer_all(obs, first) - network.infer_all(obs, second)
            for network in (critics, self.critic.network)
        )
        self.lagrangian.update(reward_advantage, cost_advantage)

    def objective(self, reward: QFunction, obs: np.ndarray) -> QFunction:
        """Return what the actor maximises at `obs`, in place of the values of the `reward`."""
        reward_weight, cost_weight = self.lagrangian.weights
        if not cost_weight:
            return reward
        return WeightedSum(reward, reward_weight, CriticsAt(self.critic.network, obs), cost_weight)


class WeightedSum:
    """The `QFunction` that adds the one value of the cost to each value of the reward, with weights."""

    def __init__(self, reward: QFunction, reward_weight: float, cost: QFunction, cost_weight: float) -> None:
        self._reward, self._reward_weight = reward, reward_weight
        self._cost, self._cost_weight = cost, cost_weight

    def __call__(self, action: Tensor) -> Tensor:
        """Return the values [batch, critics], differentiable with respect to the action."""
        return self._reward_weight * self._reward(action) + self._cost_weight * self._cost(action)

    def with_backward(self, action: np.ndarray) -> tuple[np.ndarray, Backward]:
        """Return the values [batch, critics] and their backward pass, without autograd."""
        reward, reward_backward = self._reward.with_backward(action)
        cost, cost_backward = self._cost.with_backward(action)

        def backward(gradient: np.ndarray) -> np.ndarray:
            cost_gradient = self._cost_weight * gradient.sum(1, keepdims=True)
            return reward_backward(self._reward_weight * gradient) + cost_backward(cost_gradient)

        return self._reward_weight * reward + self._cost_weight * cost, backward
