"""Hindsight experience replay (Andrychowicz et al. 2017), with the `future` strategy."""

import math

import numpy as np

from whyrl.config.hindsight_settings import HindsightSettings
from whyrl.core.protocols import GoalReward
from whyrl.core.records import Experience
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.goals import GoalLayout
from whyrl.core.state import stateful
from whyrl.data.replay.buffer import ReplayBatch, ReplayBuffer
from whyrl.data.replay.value_bounds import ValueBounds

_MAX_HORIZON = 200  # steps; what comes later is discounted to almost nothing
# Of the new goals. An agent that is stuck achieves only the place where it stands, which teaches it little.
_DESIRED_SHARE = 0.4


@stateful("lowest_continuing", "highest_continuing", "highest_terminal")
class GoalTermination:
    """Infers from real steps whether reaching a goal ends an episode, which few environments declare.

    A goal reward is what `compute_reward` gives for a step. The attributes are its extremes on the steps
    after which the episode continued, and on those that terminated it.
    """

    def __init__(self) -> None:
        self.lowest_continuing, self.highest_continuing = math.inf, -math.inf
        self.highest_terminal = -math.inf

    def update(self, goal_reward: np.ndarray, terminated: np.ndarray) -> None:
        """Take in the goal rewards of some real steps, and whether each step terminated its episode."""
        continuing = goal_reward[~terminated]
        self.lowest_continuing = float(continuing.min(initial=self.lowest_continuing))
        self.highest_continuing = float(continuing.max(initial=self.highest_continuing))
        self.highest_terminal = float(goal_reward[terminated].max(initial=self.highest_terminal))

    def ends_episode(self, goal_reward: np.ndarray) -> np.ndarray:
        """Return whether each goal reward is one with which an episode ends."""
        # Until a sparse reward has been met, it is safer to assume that it is paid once than for ever.
        is_unmet = self.lowest_continuing == self.highest_continuing
        goals_end_episodes = is_unmet or self.highest_terminal > self.highest_continuing
        return (goal_reward > self.highest_continuing) & goals_end_episodes


@stateful("goal_reward", "termination", "largest_reward")
class Hindsight:
    """Samples batches in which some rows have a goal that their episode went on to achieve.

    Args:
        replay: The buffer that the batches come from.
        env_spaces: The layout of the observations.
        settings: The fraction of the rows to relabel, and the discount factor.
        compute_reward: The environment's reward for pairs of goals.
        bounds: Is shown every reward that is sampled, real or relabelled.
    """

    def __init__(
        self,
        replay: ReplayBuffer,
        env_spaces: Spaces,
        settings: HindsightSettings,
        compute_reward: GoalReward,
        bounds: ValueBounds,
    ) -> None:
        self._replay, self._goals = replay, GoalLayout(env_spaces.observations)
        self._compute_reward, self._bounds = compute_reward, bounds
        self._env_spaces, self._settings, self._gamma = env_spaces, settings, settings.gamma
        self._later_steps = settings.gamma / max(1 - settings.gamma, 1 / _MAX_HORIZON)  # discounted
        self.goal_reward = np.zeros(len(replay.table.reward))  # of each slot, for its real goal
        self.termination = GoalTermination()
        self.largest_reward = 0.0  # in size, of the goal rewards sampled; real returns may be far smaller

    @property
    def rows_in_use(self) -> int:
        """The number of slots that hold a transition."""
        return self._replay.rows_in_use

    def for_buffer(self, replay: ReplayBuffer) -> "Hindsight":
        """Return a new `Hindsight` like this one, for another replay buffer."""
        return Hindsight(replay, self._env_spaces, self._settings, self._compute_reward, self._bounds)

    def add(self, rollout: Experience, slots: np.ndarray) -> None:
        """Take in a rollout [time, num_envs], and the `slots` in which the replay buffer has stored it."""
        rows = rollout.flat()
        achieved, desired = self._goals.achieved(rows.final_obs), self._goals.desired(rows.final_obs)
        goal_reward = self._compute_reward(achieved, desired)
        self.goal_reward[slots] = goal_reward[-len(slots) :]
        self.termination.update(goal_reward, rows.terminated)

    def with_achieved_goals(self, obs: np.ndarray) -> np.ndarray:
        """Return `obs` [batch, size] as they would be if they desired what they have achieved.

        The normaliser needs these too, since real goals may be constant where relabelled ones are not.
        """
        return self._goals.with_desired(obs, self._goals.achieved(obs))

    def sample(self, size: int, rng: np.random.Generator, *, beta: float) -> ReplayBatch:
        """Return a batch of one-step transitions, of which a random fraction have been given other goals.

        `beta` is as in `ReplayBuffer.sample`.
        """
        replay, goals = self._replay, self._goals
        batch = replay.sample(size, rng, n_step=1, gamma=self._gamma, beta=beta)
        reward, goal_reward = batch.reward, self.goal_reward[batch.slot]
        terminated = replay.table.terminated[batch.slot]
        has_failed = terminated & ~self.termination.ends_episode(goal_reward)

        rows = np.flatnonzero(rng.random(size) < self._settings.hindsight_fraction)
        if len(rows):
            goal = self._sample_goals(batch.slot[rows], rng)
            for obs in (batch.obs, batch.next_obs):
                obs[rows] = goals.with_desired(obs[rows], goal)
            new_goal_reward = self._compute_reward(goals.achieved(batch.next_obs[rows]), goal)
            # What does not depend on the goal stays, such as the cost of a crash and the end that it brings.
            reward[rows] = reward[rows] - goal_reward[rows] + new_goal_reward
            goal_reward[rows] = new_goal_reward
            has_arrived = self.termination.ends_episode(new_goal_reward)
            terminated[rows] = has_failed[rows] | has_arrived
            has_failed[rows] &= ~has_arrived
        self.largest_reward = max(self.largest_reward, float(np.abs(goal_reward).max()))

        # Where being away from the goal costs, a crash would be an escape. So that cost goes on after it.
        reward = reward + has_failed * np.minimum(goal_reward, 0) * self._later_steps
        self._bounds.update(reward, terminated)
        return batch._replace(reward=reward, discount=self._gamma * ~terminated)

    def _sample_goals(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a goal for each slot: one that its episode achieved later, or that any episode desired."""
        replay = self._replay
        goal = self._goals.achieved(replay.final_obs(replay.sample_later_slots(slots, _MAX_HORIZON, rng)))
        if count := np.count_nonzero(is_desired := rng.random(len(slots)) < _DESIRED_SHARE):
            other_slots = rng.integers(replay.rows_in_use, size=count)
            goal[is_desired] = self._goals.desired(replay.final_obs(other_slots))
        return goal
