"""A ring of transitions, sampled uniformly or by priority (Schaul et al. 2016), with n-step returns."""

from typing import NamedTuple

import numpy as np
from numba import njit

from whyrl.core.records import Experience
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.data.replay.frames import FrameStore
from whyrl.data.replay.sum_tree import SumTree
from whyrl.system.memory import require_memory

_NO_BONUS = np.empty(0)


class ReplayBatch(NamedTuple):
    slot: np.ndarray  # [batch]
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray  # [batch] the discounted sum over up to n steps
    discount: np.ndarray  # [batch] of `next_obs`: zero after termination, negative if it is the other seat's
    next_obs: np.ndarray
    next_legal: np.ndarray
    weight: np.ndarray  # [batch] undoes the bias of prioritised sampling


@njit(
    "Tuple((float64[::1], float64[::1], int64[::1]))"
    "(int64[::1], float64[::1], float64[::1], float64, boolean[::1], boolean[::1], boolean[::1],"
    " int64, int64, int64, float64)",
    cache=True,
)
def _look_ahead(
    slots: np.ndarray,
    reward: np.ndarray,
    bonus: np.ndarray,
    bonus_share: float,
    terminated: np.ndarray,
    first: np.ndarray,
    turn_passes: np.ndarray,
    added: int,
    num_envs: int,
    n_step: int,
    gamma: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A copy's next step lies `num_envs` slots on. A sum stops short at an episode's end or the newest step."""
    capacity = len(reward)
    total, discount, last = np.zeros(len(slots)), np.ones(len(slots)), slots.copy()
    for index, slot in enumerate(slots):
        newer_steps = (added - 1 - slot) % capacity // num_envs
        for ahead in range(min(n_step, newer_steps + 1)):
            at = (slot + ahead * num_envs) % capacity
            if ahead > 0 and first[at]:
                break
            total[index] += discount[index] * (reward[at] + (bonus_share * bonus[at] if bonus_share else 0.0))
            discount[index] *= 0.0 if terminated[at] else -gamma if turn_passes[at] else gamma
            last[index] = at
            if terminated[at]:
                break
    return total, discount, last


@stateful("added", "table", "frames", "priorities")
class ReplayBuffer:
    """`alpha` None samples uniformly."""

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
        """`extra_bytes` is what the owner keeps beside each slot, so that the check of memory covers it."""
        slot_bytes = env_spaces.replay_bytes + extra_bytes + (0 if alpha is None else SumTree.BYTES_PER_SLOT)
        what = f"A replay buffer of {capacity:,} transitions"
        require_memory(capacity * slot_bytes, what=what, fix="Lower buffer_size.")
        self._capacity, self._copies, self._alpha = capacity, num_envs, alpha
        self._least_priority = priority_epsilon
        self.added = 0
        self.table, self._packing = env_spaces.empty_replay(capacity), env_spaces.packing
        layout = env_spaces.observations
        self.frames = (
            FrameStore(layout, capacity=capacity, num_envs=num_envs) if env_spaces.shares_frames else None
        )
        self.priorities = None if alpha is None else SumTree(capacity)  # holds priority ** alpha

    @property
    def rows_in_use(self) -> int:
        return min(self.added, self._capacity)

    def add(self, stretch: Experience) -> np.ndarray:
        """Returns the slots of the rows that it kept, which are the last ones."""
        count = stretch.first.size
        kept = min(count, self._capacity)
        slots = np.arange(self.added + count - kept, self.added + count) % self._capacity
        flat = stretch.flat()
        if self._packing:
            flat = flat._replace(
                obs=self._packing.pack(flat.obs), final_obs=self._packing.pack(flat.final_obs)
            )
        for column, rows in zip(self.table, flat, strict=True):
            if column.size:
                column[slots] = rows[count - kept :]
        if self.frames:
            self.frames.add(stretch)
        self.added += count
        if self.priorities:
            self.priorities.set(slots, np.full(kept, self.priorities.largest or 1.0))
        return slots

    def sample(
        self, size: int, rng: np.random.Generator, *, n_step: int, gamma: float, beta: float
    ) -> ReplayBatch:
        slots, weight = self.sample_slots(size, rng, beta=beta)
        table, (reward, discount, last) = self.table, self.n_step_returns(slots, n_step=n_step, gamma=gamma)
        obs, action = self.obs(slots), table.action.take(slots, 0)
        next_obs, next_legal = self.final_obs(last), table.final_legal.take(last, 0)
        return ReplayBatch(slots, obs, action, reward, discount, next_obs, next_legal, weight)

    def obs(self, slots: np.ndarray) -> np.ndarray:
        return self.frames.obs(slots) if self.frames else self._unpacked(self.table.obs.take(slots, 0))

    def final_obs(self, slots: np.ndarray) -> np.ndarray:
        return (
            self.frames.final_obs(slots)
            if self.frames
            else self._unpacked(self.table.final_obs.take(slots, 0))
        )

    def transitions(self) -> Experience:
        """Return every transition that is held, in the order of the slots. It is not for frames."""
        held = Experience(*(column[: self.rows_in_use] for column in self.table))
        return held._replace(obs=self._unpacked(held.obs), final_obs=self._unpacked(held.final_obs))

    def sample_slots(
        self, size: int, rng: np.random.Generator, *, beta: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Slots and weights, relative to the largest so that one tiny priority cannot shrink every update."""
        if not self.priorities:
            return (rng.random(size) * self.rows_in_use).astype(np.int64), np.ones(size)
        slots = self.priorities.find((np.arange(size) + rng.random(size)) / size)
        chance = self.priorities.get(slots)
        return slots, (chance.min() / chance) ** beta

    def n_step_returns(
        self,
        slots: np.ndarray,
        *,
        n_step: int,
        gamma: float,
        bonus: np.ndarray = _NO_BONUS,
        bonus_weight: float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`reward` and `discount` as in a Batch, and the last slot summed. `bonus` adds to the rewards."""
        table = self.table
        return _look_ahead(
            slots, table.reward, bonus, bonus_weight, table.terminated, table.first,
            table.turn_passes, self.added, self._copies, n_step, gamma,
        )  # fmt: skip

    def sequences(self, slots: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """[length, batch]: the slots from these on, and which are real. An ended trail repeats its last."""
        last = self.n_step_returns(slots, n_step=length, gamma=1.0)[2]
        ahead, reach = np.arange(length)[:, None], self.steps_between(slots, last)
        return (slots + np.minimum(ahead, reach) * self._copies) % self._capacity, ahead <= reach

    def steps_between(self, slots: np.ndarray, later: np.ndarray) -> np.ndarray:
        return (later - slots) % self._capacity // self._copies

    def earlier_slots(self, slots: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Of the same copies, as far back as they are still held."""
        oldest = (self.added - self.rows_in_use) % self._capacity
        held = self.steps_between(np.array(oldest), slots)
        return (slots - np.minimum(steps, held) * self._copies) % self._capacity

    def update_priorities(self, slots: np.ndarray, error: np.ndarray) -> None:
        if self.priorities and self._alpha is not None:
            self.priorities.set(
                slots, (np.abs(error, dtype=np.float64) + self._least_priority) ** self._alpha
            )

    def _unpacked(self, obs: np.ndarray) -> np.ndarray:
        return self._packing.unpack(obs) if self._packing else obs
