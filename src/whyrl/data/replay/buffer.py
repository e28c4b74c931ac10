"""A replay buffer with n-step returns, sampled uniformly or by priority (Schaul et al. 2016)."""

from typing import NamedTuple

import numpy as np

from whyrl.core.records import Experience
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.frames import FrameStore
from whyrl.data.replay.sum_tree import SumTree
from whyrl.system.jit import njit_on_first_call
from whyrl.system.memory import require_memory

_NO_BONUS = np.empty(0)


class ReplayBatch(NamedTuple):
    """A batch of sampled n-step transitions."""

    slot: np.ndarray  # [batch]
    obs: np.ndarray  # [batch, obs_size]
    action: np.ndarray  # [batch, action_width]
    reward: np.ndarray  # [batch] the discounted sum over up to n steps
    discount: np.ndarray  # [batch] of the next value: 0 after termination, negative on the opponent's turn
    next_obs: np.ndarray  # [batch, obs_size] after those steps
    next_legal: np.ndarray  # [batch, mask_size]
    weight: np.ndarray  # [batch] importance-sampling weights
    outcomes: np.ndarray  # [batch, outcomes] each summed as the reward is


@njit_on_first_call(
    "Tuple((float64[::1], float64[::1], int64[::1]))"
    "(int64[::1], float64[::1], float64[::1], float64, boolean[::1], boolean[::1], boolean[::1],"
    " int64, int64, int64, float64)",
    cache=True,
)
def _n_step_returns(
    slots: np.ndarray,
    reward: np.ndarray,
    bonus: np.ndarray,
    bonus_weight: float,
    terminated: np.ndarray,
    first: np.ndarray,
    turn_passes: np.ndarray,
    added: int,
    num_envs: int,
    n_step: int,
    gamma: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum rewards from each slot on, stopping early at an episode's end or at the newest step."""
    capacity = len(reward)
    total, discount, last = np.zeros(len(slots)), np.ones(len(slots)), slots.copy()
    for index, slot in enumerate(slots):
        newer_steps = (added - 1 - slot) % capacity // num_envs
        for ahead in range(min(n_step, newer_steps + 1)):
            current = (slot + ahead * num_envs) % capacity
            if ahead > 0 and first[current]:
                break
            total[index] += discount[index] * (
                reward[current] + (bonus_weight * bonus[current] if bonus_weight else 0.0)
            )
            last[index] = current
            if terminated[current]:
                discount[index] = 0.0
                break
            discount[index] *= -gamma if turn_passes[current] else gamma
    return total, discount, last


@stateful("added", "table", "frames", "priorities")
class ReplayBuffer:
    """A ring buffer of transitions. A slot is an index into it; an env's next step is `num_envs` slots on.

    Args:
        env_spaces: The layouts of the observations and actions.
        capacity: The number of transitions that it holds.
        num_envs: The number of environments in each rollout that is added.
        alpha: The exponent of the priorities, or None to sample uniformly.
        priority_epsilon: Added to each absolute TD error, so that no priority is zero.
        extra_bytes: What the caller stores beside each slot, so that the check of free memory includes it.
    """

    def __init__(
        self,
        env_spaces: Spaces,
        *,
        capacity: int,
        num_envs: int,
        alpha: float | None,
        priority_epsilon: float = 1e-6,
        extra_bytes: int = 0,
    ) -> None:
        slot_bytes = env_spaces.replay_bytes + extra_bytes + (0 if alpha is None else SumTree.BYTES_PER_SLOT)
        what = f"A replay buffer of {capacity:,} transitions"
        require_memory(capacity * slot_bytes, what=what, fix="Lower buffer_size.")
        self._capacity, self._num_envs, self._alpha = capacity, num_envs, alpha
        self._priority_epsilon = priority_epsilon
        self.added = 0
        self.table, self._packing = env_spaces.empty_replay(capacity), env_spaces.packing
        layout = env_spaces.observations
        self.frames = (
            FrameStore(layout, capacity=capacity, num_envs=num_envs) if env_spaces.shares_frames else None
        )
        self.priorities = None if alpha is None else SumTree(capacity)  # holds priority ** alpha

    @property
    def rows_in_use(self) -> int:
        """The number of transitions that are stored."""
        return min(self.added, self._capacity)

    def add(self, rollout: Experience) -> np.ndarray:
        """Store a rollout [time, num_envs] at the highest current priority, and return its slots.

        If the rollout is larger than the buffer, only its last rows are stored.
        """
        count = rollout.first.size
        num_kept = min(count, self._capacity)
        slots = np.arange(self.added + count - num_kept, self.added + count) % self._capacity
        flat = rollout.flat()
        if self._packing:
            flat = flat._replace(
                obs=self._packing.pack(flat.obs), final_obs=self._packing.pack(flat.final_obs)
            )
        for column, rows in zip(self.table, flat, strict=True):
            if column.size:
                column[slots] = rows[count - num_kept :]
        if self.frames:
            self.frames.add(rollout)
        self.added += count
        if self.priorities:
            self.priorities.set(slots, np.full(num_kept, self.priorities.largest or 1.0))
        return slots

    def sample(
        self, size: int, rng: np.random.Generator, *, n_step: int, gamma: float, beta: float
    ) -> ReplayBatch:
        """Return a batch of n-step transitions, sampled with replacement.

        Args:
            size: The number of transitions.
            rng: The source of randomness.
            n_step: The most rewards that are summed before bootstrapping.
            gamma: The discount factor.
            beta: The exponent of the importance-sampling weights, if the buffer is prioritised.
        """
        slots, weight = self.sample_slots(size, rng, beta=beta)
        reward, discount, last = self.n_step_returns(slots, n_step=n_step, gamma=gamma)
        obs, action = self.obs(slots), self.table.action.take(slots, 0)
        next_obs, next_legal = self.final_obs(last), self.table.final_legal.take(last, 0)
        outcomes = self._n_step_outcomes(slots, n_step, gamma)
        return ReplayBatch(slots, obs, action, reward, discount, next_obs, next_legal, weight, outcomes)

    def obs(self, slots: np.ndarray) -> np.ndarray:
        """Return the observations that were acted on at `slots`."""
        return self.frames.obs(slots) if self.frames else self._unpacked(self.table.obs.take(slots, 0))

    def final_obs(self, slots: np.ndarray) -> np.ndarray:
        """Return the observations that the actions at `slots` led to."""
        if self.frames:
            return self.frames.final_obs(slots)
        return self._unpacked(self.table.final_obs.take(slots, 0))

    def transitions(self) -> Experience:
        """Return every stored transition, in the order of the slots. Image observations are left out."""
        stored = Experience(*(column[: self.rows_in_use] for column in self.table))
        return stored._replace(obs=self._unpacked(stored.obs), final_obs=self._unpacked(stored.final_obs))

    def sample_slots(
        self, size: int, rng: np.random.Generator, *, beta: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `size` sampled slots and their importance-sampling weights.

        The weights are divided by the largest in the batch, not in the buffer, so that one tiny priority
        cannot shrink every update.
        """
        if not self.priorities:
            return (rng.random(size) * self.rows_in_use).astype(np.int64), np.ones(size)
        slots = self.priorities.find((np.arange(size) + rng.random(size)) / size)
        priority = self.priorities.get(slots)
        return slots, (priority.min() / priority) ** beta

    def n_step_returns(
        self,
        slots: np.ndarray,
        *,
        n_step: int,
        gamma: float,
        bonus: np.ndarray = _NO_BONUS,
        bonus_weight: float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `reward` and `discount` as in a `ReplayBatch`, and the slot of the last step in each sum.

        `bonus_weight` times `bonus` [capacity] is added to the rewards.
        """
        table = self.table
        return _n_step_returns(
            slots, table.reward, bonus, bonus_weight, table.terminated, table.first,
            table.turn_passes, self.added, self._num_envs, n_step, gamma,
        )  # fmt: skip

    def sequences(self, slots: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the slots [length, batch] of the sequences that start at `slots`, and which are not padding.

        A sequence that reaches the end of its episode, or the newest step, is padded with its last slot.
        """
        last = self.n_step_returns(slots, n_step=length, gamma=1.0)[2]
        ahead, num_later = np.arange(length)[:, None], self.steps_between(slots, last)
        return (slots + np.minimum(ahead, num_later) * self._num_envs) % self._capacity, ahead <= num_later

    def sample_later_slots(self, slots: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
        """Return for each slot a random one of the `length` slots from it on, within its episode."""
        last = self.n_step_returns(slots, n_step=length, gamma=1.0)[2]
        ahead = (rng.random(len(slots)) * (1 + self.steps_between(slots, last))).astype(np.int64)
        return (slots + ahead * self._num_envs) % self._capacity

    def steps_between(self, slots: np.ndarray, later_slots: np.ndarray) -> np.ndarray:
        """Return how many steps of the same environment lie from `slots` to `later_slots`."""
        return (later_slots - slots) % self._capacity // self._num_envs

    def earlier_slots(self, slots: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the slots `steps` earlier in the same environments, or the oldest that are still stored."""
        oldest = (self.added - self.rows_in_use) % self._capacity
        num_earlier = self.steps_between(np.array(oldest), slots)
        return (slots - np.minimum(steps, num_earlier) * self._num_envs) % self._capacity

    def update_priorities(self, slots: np.ndarray, td_error: np.ndarray) -> None:
        """Set the priorities of `slots` from their TD errors, if the buffer is prioritised."""
        if self.priorities and self._alpha is not None:
            self.priorities.set(
                slots, (np.abs(td_error, dtype=np.float64) + self._priority_epsilon) ** self._alpha
            )

    def _n_step_outcomes(self, slots: np.ndarray, n_step: int, gamma: float) -> np.ndarray:
        if not self.table.outcomes.size:
            return np.empty((len(slots), 0))
        sequences, is_real = self.sequences(slots, n_step)
        discounts = is_real * gamma ** np.arange(n_step)[:, None]
        return (discounts[:, :, None] * self.table.outcomes.take(sequences, 0)).sum(0)

    def _unpacked(self, obs: np.ndarray) -> np.ndarray:
        return self._packing.unpack(obs) if self._packing else obs
