"""The Lagrangian objective (reward - multiplier * cost) / (1 + multiplier), for any actor-critic."""

import math

import numpy as np

from whyrl.agents.cost_limit.episodes import DeterministicEpisodes
from whyrl.agents.cost_limit.multiplier import Gains, PIDMultiplier
from whyrl.config.settings import Settings
from whyrl.core.records import Experience
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.returns import ReturnScaler

_AVERAGED_VARIANCES = 50


@stateful(
    "episodes",
    "multiplier",
    "cost_scale",
    "episode_cost",
    "measured_steps",
    "reward_variance",
    "cost_variance",
    returns="cost_scaler",
)
class Lagrangian:
    """Measures the cost of the deterministic policy, and weighs the cost against the reward accordingly.

    The cost's advantages are scaled to the size of the reward's. At the best policy within a limit their
    gradients cancel, so the multiplier that is needed is often near 1.
    """

    def __init__(self, env_spaces: Spaces, settings: Settings, gains: Gains) -> None:
        limit = settings.cost_limit
        assert limit is not None
        self._column, self._gamma = env_spaces.outcomes.index(limit.key), settings.gamma
        self.episodes = DeterministicEpisodes(settings.num_envs)
        self.multiplier = PIDMultiplier(limit.budget, gains)
        self.cost_scaler = ReturnScaler(settings.num_envs)
        self.cost_scale = 1.0  # the size of the discounted sum of costs
        self.episode_cost = 0.0  # the latest measurement
        self.measured_steps = 0  # the deterministic steps that had been taken by then
        self.reward_variance, self.cost_variance = 0.0, 0.0  # of their advantages

    @property
    def weights(self) -> tuple[float, float]:
        """The factors on the reward's advantage and on the cost's, in the objective."""
        multiplier = self.multiplier.value
        balance = math.sqrt(self.reward_variance / self.cost_variance) if self.cost_variance else 0.0
        return 1 / (1 + multiplier), -multiplier * balance / (1 + multiplier)

    @property
    def metrics(self) -> dict[str, float]:
        """The multiplier, and the cost of an episode once that has been measured."""
        cost = {"cost": self.episode_cost} if self.measured_steps else {}
        return cost | {"cost_multiplier": self.multiplier.value}

    def cost(self, outcomes: np.ndarray) -> np.ndarray:
        """Return the costs [...] in `outcomes` [..., outcomes]."""
        return np.ascontiguousarray(outcomes[..., self._column])

    def observe(self, rollout: Experience) -> np.ndarray:
        """Take in a rollout [time, num_envs], and return which of its steps were deterministic."""
        cost = self.cost(rollout.outcomes)
        self.cost_scale = self.cost_scaler.update(cost, rollout.first, self._gamma)
        return self.episodes.observe(cost, rollout.first)

    def update(self, reward_advantage: np.ndarray, cost_advantage: np.ndarray) -> None:
        """Update the weights, given the advantages of the same actions for the reward and for the cost."""
        self.reward_variance += (float(reward_advantage.var()) - self.reward_variance) / _AVERAGED_VARIANCES
        self.cost_variance += (float(cost_advantage.var()) - self.cost_variance) / _AVERAGED_VARIANCES
        if new_steps := self.episodes.steps - self.measured_steps:
            estimate = self.episodes.estimate(new_steps)
            self.episode_cost, self.measured_steps = estimate.mean, self.episodes.steps
            self.multiplier.update(estimate)
