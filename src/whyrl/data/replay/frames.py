"""Observations that hold images, with each frame kept once. Stacks are put together on demand."""

import numpy as np

from whyrl.core.records import Experience
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.state import stateful
from whyrl.data.replay.packed import PackedFrames


@stateful("ring", "final_frames", "age", "newest_age", "added")
class FrameStore:
    """Transition n's newest frame is row n of a ring, and the frame that it led to lies `num_envs` rows on.

    Where a new episode takes that row, the old one's last frame is set aside, under the transition's slot.
    """

    def __init__(self, layout: ObservationLayout, *, capacity: int, num_envs: int) -> None:
        self._depth, self._size = layout.frames, layout.frame_size
        self._capacity, self._copies = capacity, num_envs
        # The oldest transitions' stacks reach further back, and the newest lead further on.
        self.ring = PackedFrames(capacity + self._depth * num_envs, self._size)
        self.final_frames = PackedFrames(capacity, self._size)
        self.age = np.zeros(capacity, np.uint8)  # how many earlier frames of its episode a stack shows
        self.newest_age = np.zeros(num_envs, np.int64)
        self.added = 0

    def add(self, stretch: Experience) -> None:
        for first, obs, final_obs in zip(stretch.first, stretch.obs, stretch.final_obs, strict=True):
            numbers, ring = self.added + np.arange(self._copies), self.ring
            self.added += self._copies
            is_held = numbers >= self.added - self._capacity
            slots = numbers[is_held] % self._capacity
            self.final_frames.release(slots)
            first = first | (numbers < self._copies)
            taken = numbers[first & (numbers - self._copies >= max(0, self.added - self._capacity))]
            self.final_frames.write((taken - self._copies) % self._capacity, ring.read(taken % len(ring)))
            self.newest_age[:] = np.where(first, 0, np.minimum(self.newest_age + 1, self._depth - 1))
            self.age[slots] = self.newest_age[is_held]
            ring.write(numbers[first] % len(ring), obs[first, -self._size :])
            ring.write((numbers + self._copies) % len(ring), final_obs[:, -self._size :])

    def obs(self, slots: np.ndarray) -> np.ndarray:
        return self._stacks(slots, ahead=0).reshape(*slots.shape, -1)

    def final_obs(self, slots: np.ndarray) -> np.ndarray:
        stacks, is_aside = self._stacks(slots, ahead=1), self.final_frames.holds(slots)
        stacks[is_aside, -1] = self.final_frames.read(slots[is_aside])
        return stacks.reshape(*slots.shape, -1)

    def _stacks(self, slots: np.ndarray, *, ahead: int) -> np.ndarray:
        numbers = self.added - 1 - (self.added - 1 - slots) % self._capacity
        back = np.minimum(np.arange(self._depth)[::-1] - ahead, self.age[slots][..., None])
        return self.ring.read((numbers[..., None] - back * self._copies) % len(self.ring))
