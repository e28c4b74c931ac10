"""A count-based exploration bonus: 1 / sqrt(visits), paid on an episode's first visit to an observation.

The mean of the recent bonuses is subtracted from each. Otherwise every step would pay, and an agent would
learn to stay away from a goal that ends the episode.
"""

import numpy as np

from whyrl.agents.novelty.hashing import NUM_BUCKETS, ObservationHash
from whyrl.agents.novelty.settings import NoveltySettings
from whyrl.config.settings import Settings
from whyrl.core.records import Experience
from whyrl.core.schedules import Progress, value_at
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.system.jit import njit_on_first_call

_MEAN_STEPS = 2000  # The mean bonus is that of about this many recent steps.
_ENV_STRIDE = 104_729  # spreads the environments over the table of latest visits


@njit_on_first_call(
    "boolean[:, ::1](int64[:, ::1], boolean[:, ::1], int64[::1], float32[::1], int32[::1])", cache=True
)
def _count_visits(
    bucket: np.ndarray, first: np.ndarray, episode: np.ndarray, visits: np.ndarray, last_episode: np.ndarray
) -> np.ndarray:
    """Count the visits to `bucket` [time, num_envs], and return which are the first of their episode."""
    is_new = np.empty(bucket.shape, np.bool_)
    for time in range(len(bucket)):
        for env_index in range(len(episode)):
            if first[time, env_index]:
                episode[env_index] += len(episode)
            entry = (bucket[time, env_index] + env_index * _ENV_STRIDE) % len(last_episode)
            is_new[time, env_index] = last_episode[entry] != episode[env_index]
            last_episode[entry] = episode[env_index]
            visits[bucket[time, env_index]] += 1
    return is_new


@stateful("hash", "visits", "last_episode", "episode", "bucket", "is_new", "steps", "mean", "largest_reward")
class NoveltyBonus:
    """Counts visits to observations, and gives the bonus of each of the latest `capacity` transitions.

    A transition's slot is its serial number modulo `capacity`, as in a replay buffer. Its bonus follows the
    current counts, so a replayed step does not keep the novelty that it once had.
    """

    def __init__(self, env_spaces: Spaces, *, capacity: int, num_envs: int, seed: int) -> None:
        rng = np.random.default_rng(derive_seed(seed, "novelty"))
        self.hash = ObservationHash(env_spaces.observations, rng)
        self.visits = np.zeros(NUM_BUCKETS, np.float32)
        self.last_episode = np.zeros(NUM_BUCKETS, np.int32)  # that visited a bucket, for each environment
        self.episode = np.arange(1, num_envs + 1)  # a number for each running episode, unique in the run
        self.bucket = np.zeros(capacity, np.int32)  # of the observation that each transition led to
        self.is_new = np.zeros(capacity, bool)  # whether its episode had not been there before
        self.steps = 0
        self.mean = 0.0
        self.largest_reward = 0.0

    def apply_schedules(self, settings: Settings, progress: Progress) -> dict[str, float]:
        """Set the weight for this point of the run, and return it for logging."""
        assert isinstance(settings, NoveltySettings)
        self._weight = value_at(settings.novelty_weight, progress)
        return {"novelty_weight": self._weight}

    def add(self, rollout: Experience) -> None:
        """Count the observations that a rollout [time, num_envs] reached, and store its transitions."""
        bucket = self.hash.update(rollout.flat().final_obs)
        is_new = _count_visits(
            bucket.reshape(rollout.first.shape), rollout.first, self.episode, self.visits, self.last_episode
        ).ravel()
        count, capacity = len(bucket), len(self.bucket)
        slots = np.arange(self.steps, self.steps + count)[-capacity:] % capacity
        self.bucket[slots], self.is_new[slots] = bucket[-capacity:], is_new[-capacity:]
        self.steps += count
        step_size = min(1.0, count / min(self.steps, _MEAN_STEPS))
        self.mean += step_size * (float(self._novelty(slots).mean()) - self.mean)
        self.largest_reward = max(self.largest_reward, float(np.abs(rollout.reward).max()))

    def bonus(self, slots: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the weighted bonus of the transitions at `slots`, in units of normalised returns."""
        return self._weight * (self._novelty(slots) - self.mean)

    def return_scale(self, typical_return: float) -> float:
        """Return the scale to divide rewards by, which is at least the largest reward.

        When rewards are rare the typical return is tiny, and the first one would make values of hundreds.
        """
        return max(typical_return, self.largest_reward)

    def _novelty(self, slots: np.ndarray | slice) -> np.ndarray:
        visits = np.maximum(self.visits[self.bucket[slots]], 1, dtype=np.float64)
        return self.is_new[slots] / np.sqrt(visits)


def make_novelty_bonus(env_spaces: Spaces, settings: Settings, *, capacity: int) -> NoveltyBonus | None:
    """Return the bonus of the latest `capacity` transitions, or None if the settings do not ask for one."""
    if not (isinstance(settings, NoveltySettings) and settings.novelty):
        return None
    return NoveltyBonus(env_spaces, capacity=capacity, num_envs=settings.num_envs, seed=settings.seed)
