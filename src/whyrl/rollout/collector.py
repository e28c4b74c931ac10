"""Collecting rollouts one step at a time, so that a run can stop and resume between any two steps."""

import numpy as np
from numba import njit

from whyrl.core.protocols import Policy, Steppable, SupportsBackgroundStep, SupportsPlanning
from whyrl.core.records import Experience, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import Filling, stateful

RECENT_EPISODES = 100
_RETURN, _LENGTH = 0, 1  # the columns of an episode's statistics


@njit(
    "int64(float64[::1], boolean[::1], boolean[::1], boolean[::1], float64[:, ::1], float64[:, ::1], int64)",
    cache=True,
)
def _update_episode_stats(
    reward: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    first: np.ndarray,
    running: np.ndarray,
    recent: np.ndarray,
    episodes: int,
) -> int:
    """Add one step to the statistics of the `running` episodes, and return the new count of finished ones.

    A finished episode moves to the ring buffer `recent`, and sets `first` for its environment's next step.
    """
    for env_index in range(len(reward)):
        running[env_index, _RETURN] += reward[env_index]
        running[env_index, _LENGTH] += 1
        first[env_index] = terminated[env_index] or truncated[env_index]
        if first[env_index]:
            for column in (_RETURN, _LENGTH):
                recent[episodes % len(recent), column] = running[env_index, column]
                running[env_index, column] = 0.0
            episodes += 1
    return episodes


@stateful("rollout", "obs", "legal", "first", "running", "recent", "steps", "episodes", "saw_masks")
class Collector:
    """Fills rollouts of `length` steps of every environment, and keeps episode statistics.

    `clip_rewards` and the two `terminal_on_` options change only the rollouts. The statistics are always of
    whole episodes and unclipped rewards.
    """

    def __init__(
        self,
        env: Steppable,
        env_spaces: Spaces,
        *,
        length: int,
        clip_rewards: bool = False,
        terminal_on_life_loss: bool = False,
        terminal_on_time_limit: bool = False,
    ) -> None:
        self._env, self._num_envs, self._length = env, env.num_envs, length
        self._clip_rewards, self._terminal_on_life_loss = clip_rewards, terminal_on_life_loss
        self._terminal_on_time_limit = terminal_on_time_limit
        self._begin_step = env.begin_step if isinstance(env, SupportsBackgroundStep) else None
        self._planning_state_of = env.planning_state if isinstance(env, SupportsPlanning) else None
        self._pending_action: np.ndarray | None = None  # of a step that is running in the background
        self.rollout = Filling(env_spaces.empty_experience(length, env.num_envs))
        self.obs, self.legal = self.rollout.rows.obs[0].copy(), self.rollout.rows.legal[0].copy()
        self.first = np.ones(env.num_envs, bool)  # whether the next step starts an episode
        self.running = np.zeros((env.num_envs, 2))  # the return and length of each episode in progress
        self.recent = np.zeros((RECENT_EPISODES, 2))  # the same for the latest finished episodes
        self._elapsed = self.running[:, _LENGTH]
        self.steps = 0
        self.episodes = 0
        self.saw_masks = False

    def begin_episodes(self, view: View) -> None:
        """Start from the view that a reset returned.

        Episodes in progress are left out of the statistics, and count as truncated for learning.
        """
        self.obs, self.legal = view.obs, view.legal
        self.first[:] = True
        self.running[:] = 0
        self._pending_action = None

    @property
    def pending_action(self) -> np.ndarray | None:
        """The action of the step that is running in the background, if there is one."""
        return self._pending_action

    def restore_pending_action(self, action: np.ndarray | None) -> None:
        """Begin a step with `action` again, after the environments were restored to the state before it."""
        self._pending_action = action
        if self._begin_step and action is not None:
            self._begin_step(action)

    def begin_step(self, policy: Policy) -> None:
        """Start the next step in the background, if the environment can do that and has not yet started."""
        if self._begin_step and self._pending_action is None:
            self._pending_action = self._act(policy)
            self._begin_step(self._pending_action)

    def step(self, policy: Policy) -> Experience | None:
        """Step every environment once, and return the rollout if it is now full.

        The next step starts to overwrite that rollout.
        """
        action = self._act(policy) if self._pending_action is None else self._pending_action
        self._pending_action = None
        step = self._env.step(action)
        rows, time = self.rollout.rows, self.rollout.filled
        rows.first[time], rows.obs[time], rows.legal[time] = self.first, self.obs, self.legal
        rows.action[time], rows.reward[time], rows.terminated[time] = action, step.reward, step.terminated
        rows.final_obs[time], rows.final_legal[time] = step.final_obs, step.final_legal
        self.obs, self.legal = step.obs, step.legal
        reward = step.reward
        if self._clip_rewards:
            rows.reward[time] = reward.clip(-1, 1)
        if self._terminal_on_life_loss and step.lost_life is not None:
            rows.terminated[time] |= step.lost_life
        if self._terminal_on_time_limit:
            rows.terminated[time] |= step.truncated
        if step.outcomes is not None:
            rows.outcomes[time] = step.outcomes
        if step.mover is not None:
            rows.turn_passes[time] = step.turn_passes
            reward = np.where(step.mover, -reward, reward)  # The return of a game is the first player's.
        self.episodes = _update_episode_stats(
            reward, step.terminated, step.truncated, self.first, self.running, self.recent, self.episodes
        )
        self.steps += self._num_envs
        self.rollout.filled = (time + 1) % self._length
        if self.rollout.filled:
            return None
        self.saw_masks = self.saw_masks or not rows.legal.all()
        return rows

    def recent_means(self) -> tuple[float, float] | None:
        """Return the mean return and mean length of the last 100 episodes, or None if none has ended."""
        if not self.episodes:
            return None
        mean_return, mean_length = self.recent[: self.episodes].mean(0).tolist()
        return mean_return, mean_length

    def _act(self, policy: Policy) -> np.ndarray:
        planning_state = self._planning_state_of(self.obs) if self._planning_state_of else None
        return policy.act(View(self.obs, self.legal, planning_state, self._elapsed))
