"""Fills a stretch of experience step by step, so that a run can stop and resume between any two steps."""

import numpy as np
from numba import njit

from whyrl.core.protocols import Act, VecEnv
from whyrl.core.records import Experience, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import Filling, stateful

RECENT_EPISODES = 100
_RETURN, _LENGTH = 0, 1


@njit(
    "int64(float64[::1], boolean[::1], boolean[::1], boolean[::1], float64[:, ::1], float64[:, ::1], int64)",
    cache=True,
)
def _tally(
    reward: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    first: np.ndarray,
    running: np.ndarray,
    recent: np.ndarray,
    episodes: int,
) -> int:
    """Moves each finished episode's return and length from `running` to the ring `recent`."""
    for copy in range(len(reward)):
        running[copy, _RETURN] += reward[copy]
        running[copy, _LENGTH] += 1
        first[copy] = terminated[copy] or truncated[copy]
        if first[copy]:
            for field in (_RETURN, _LENGTH):
                recent[episodes % len(recent), field], running[copy, field] = running[copy, field], 0.0
            episodes += 1
    return episodes


@stateful("rollout", "obs", "legal", "first", "running", "recent", "steps", "episodes", "saw_masks")
class Collector:
    def __init__(
        self,
        env: VecEnv,
        env_spaces: Spaces,
        *,
        length: int,
        clip_rewards: bool = False,
        terminal_on_life_loss: bool = False,
    ) -> None:
        """The last two change only what is learned from. Returns are tallied as they come."""
        self._clip_rewards, self._end_at_lost_life = clip_rewards, terminal_on_life_loss
        self._begin_step, self._begun = getattr(env, "begin_step", None), list[np.ndarray]()
        self._env, self._copies, self._length = env, env.num_envs, length
        self.rollout = Filling(env_spaces.empty_experience(length, env.num_envs))
        self.obs, self.legal = self.rollout.rows.obs[0].copy(), self.rollout.rows.legal[0].copy()
        self.first = np.ones(env.num_envs, bool)
        self.running = np.zeros((env.num_envs, 2))
        self._situation, self._elapsed = getattr(env, "planning_state", None), self.running[:, _LENGTH]
        self.recent = np.zeros((RECENT_EPISODES, 2))
        self.steps = 0
        self.episodes = 0
        self.saw_masks = False

    def begin_episodes(self, view: View) -> None:
        """Episodes in progress are dropped from the statistics, and count as cut off for learning."""
        self.obs, self.legal = view.obs, view.legal
        self.first[:] = True
        self.running[:] = 0

    def begin_step(self, act: Act) -> None:
        """Sets the environment to work on the next step, if it can work in the background and is not yet."""
        if self._begin_step and not self._begun:
            self._begun.append(self._choose(act))
            self._begin_step(self._begun[0])

    def step(self, act: Act) -> Experience | None:
        """Steps every copy once. Returns the stretch if that completed it; the next step overwrites it."""
        action = self._begun.pop() if self._begun else self._choose(act)
        step = self._env.step(action)
        rows, time = self.rollout.rows, self.rollout.filled
        rows.first[time], rows.obs[time], rows.legal[time] = self.first, self.obs, self.legal
        rows.action[time], rows.reward[time], rows.terminated[time] = action, step.reward, step.terminated
        rows.final_obs[time], rows.final_legal[time] = step.final_obs, step.final_legal
        self.obs, self.legal = step.obs, step.legal
        reward = step.reward
        if self._clip_rewards:
            rows.reward[time] = reward.clip(-1, 1)
        if self._end_at_lost_life and step.lost_life is not None:
            rows.terminated[time] |= step.lost_life
        if step.outcomes is not None:
            rows.outcomes[time] = step.outcomes
        if step.mover is not None:  # The return of a game is the first player's.
            rows.turn_passes[time], reward = step.turn_passes, np.where(step.mover, -reward, reward)
        self.episodes = _tally(
            reward, step.terminated, step.truncated, self.first, self.running, self.recent, self.episodes
        )
        self.steps += self._copies
        self.rollout.filled = (time + 1) % self._length
        if self.rollout.filled:
            return None
        self.saw_masks = self.saw_masks or not rows.legal.all()
        return rows

    def recent_means(self) -> tuple[float, float] | None:
        """The mean return and length of the last hundred episodes."""
        if not self.episodes:
            return None
        mean_return, mean_length = self.recent[: self.episodes].mean(0).tolist()
        return mean_return, mean_length

    def _choose(self, act: Act) -> np.ndarray:
        planning_state = self._situation and self._situation(self.obs)
        return act(View(self.obs, self.legal, planning_state, self._elapsed))
