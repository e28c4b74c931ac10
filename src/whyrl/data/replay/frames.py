"""Replay storage for image observations, which keeps each frame once and rebuilds the stacks on demand."""

import numpy as np

from whyrl.core.records import Experience
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.state import stateful
from whyrl.data.replay.packed import PackedFrames


@stateful("ring", "final_frames", "age", "newest_age", "added")
class FrameStore:
    """A ring of frames, indexed by the serial numbers of the transitions.

    Transition n's newest frame is row n of the ring, and the frame that it led to is `num_envs` rows on.
    Where a new episode takes that row, the old episode's final frame moves to `final_frames`, under the
    transition's slot.
    """

    def __init__(self, layout: ObservationLayout, *, capacity: int, num_envs: int) -> None:
        self._stack_size, self._frame_size = layout.frames, layout.frame_size
        self._capacity, self._num_envs = capacity, num_envs
        # The ring is longer than the buffer: the oldest stacks reach back, and the newest have a next frame.
        self.ring = PackedFrames(capacity + self._stack_size * num_envs, self._frame_size)
        self.final_frames = PackedFrames(capacity, self._frame_size)
        self.age = np.zeros(capacity, np.uint8)  # how many earlier frames of its episode a stack has
        self.newest_age = np.zeros(num_envs, np.int64)
        self.added = 0

    def add(self, rollout: Experience) -> None:
        """Store the newest frames of a rollout [time, num_envs]."""
        for first, obs, final_obs in zip(rollout.first, rollout.obs, rollout.final_obs, strict=True):
            serials, ring = self.added + np.arange(self._num_envs), self.ring
            self.added += self._num_envs
            is_stored = serials >= self.added - self._capacity
            slots = serials[is_stored] % self._capacity
            self.final_frames.release(slots)
            first = first | (serials < self._num_envs)
            # A new episode's first frame overwrites the last one's final frame, so that is saved first.
            previous_is_stored = serials - self._num_envs >= max(0, self.added - self._capacity)
            overwritten = serials[first & previous_is_stored]
            self.final_frames.write(
                (overwritten - self._num_envs) % self._capacity, ring.read(overwritten % len(ring))
            )
            self.newest_age[:] = np.where(first, 0, np.minimum(self.newest_age + 1, self._stack_size - 1))
            self.age[slots] = self.newest_age[is_stored]
            ring.write(serials[first] % len(ring), obs[first, -self._frame_size :])
            ring.write((serials + self._num_envs) % len(ring), final_obs[:, -self._frame_size :])

    def obs(self, slots: np.ndarray) -> np.ndarray:
        """Return the stacked observations that were acted on at `slots`."""
        return self._stacks(slots, ahead=0).reshape(*slots.shape, -1)

    def final_obs(self, slots: np.ndarray) -> np.ndarray:
        """Return the stacked observations that the actions at `slots` led to."""
        stacks, is_episode_end = self._stacks(slots, ahead=1), self.final_frames.holds(slots)
        stacks[is_episode_end, -1] = self.final_frames.read(slots[is_episode_end])
        return stacks.reshape(*slots.shape, -1)

    def _stacks(self, slots: np.ndarray, *, ahead: int) -> np.ndarray:
        """Return the stacks [*slots.shape, frames, frame_size] of `ahead` steps after `slots`."""
        serials = self.added - 1 - (self.added - 1 - slots) % self._capacity
        steps_back = np.minimum(np.arange(self._stack_size)[::-1] - ahead, self.age[slots][..., None])
        return self.ring.read((serials[..., None] - steps_back * self._num_envs) % len(self.ring))
