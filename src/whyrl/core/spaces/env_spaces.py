"""What an agent sees and does in one environment."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.records import Experience
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.one_hot import OneHotPacking
from whyrl.core.spaces.tree import KeyPath, mask_path, space_to_json

# A packed frame that shares nothing with the background takes this much more, in whole pages.
_PACKING_SHARE, _PACKING_BYTES = 0.05, 280


@dataclass(frozen=True)
class Spaces:
    observations: ObservationLayout
    actions: ActionLayout
    num_players: int = 1
    outcomes: tuple[str, ...] = ()  # the keys of each step's info that the agent is told

    def empty_experience(self, *leading_shape: int, obs_size: int | None = None) -> Experience:
        """Return zeroed transitions, with `obs_size` entries for each observation if that is given."""

        def zeros(dtype: type | np.dtype, *shape: int) -> np.ndarray:
            return np.zeros((*leading_shape, *shape), dtype)

        observations, actions = self.observations, self.actions
        obs_size = observations.size if obs_size is None else obs_size
        return Experience(
            first=zeros(bool),
            obs=zeros(observations.dtype, obs_size),
            legal=zeros(bool, actions.mask_size),
            action=zeros(actions.dtype, actions.width),
            reward=zeros(np.float64),
            terminated=zeros(bool),
            final_obs=zeros(observations.dtype, obs_size),
            final_legal=zeros(bool, actions.mask_size),
            turn_passes=zeros(bool),
            outcomes=zeros(np.float64, len(self.outcomes)),
        )

    def empty_replay(self, capacity: int) -> Experience:
        """Return a replay's table, whose observations are packed, or kept elsewhere if they are frames."""
        obs_size = 0 if self.shares_frames else self.packing.size if self.packing else None
        return self.empty_experience(capacity, obs_size=obs_size)

    @property
    def transition_bytes(self) -> int:
        return sum(column.nbytes for column in self.empty_experience(1))

    @property
    def shares_frames(self) -> bool:
        """Whether a replay keeps each frame once, which is worth the trouble for images."""
        return bool(self.observations.images) and self.num_players == 1

    @cached_property
    def packing(self) -> OneHotPacking | None:
        """How a replay stores discrete observations, where that at least halves them."""
        layout = self.observations
        if layout.images or not any(part.one_hot for part in layout.parts):
            return None
        packing = OneHotPacking(layout)
        return packing if 2 * packing.size <= layout.size else None

    @cached_property
    def mask_path(self) -> KeyPath | None:
        """The keys of the action mask inside a raw observation, if it holds one."""
        return mask_path(self.observations.space, self.actions.space)

    @property
    def replay_bytes(self) -> int:
        """For one transition, at the most."""
        rest = sum(column.nbytes for column in self.empty_replay(1))
        if not self.shares_frames:
            return rest
        return round(self.observations.frame_size * (1 + _PACKING_SHARE)) + _PACKING_BYTES + rest

    def require_compatible(self, trained: "Spaces", env: str) -> None:
        """The bounds of an observed vector may differ, since nothing is scaled by them."""
        if self.num_players != trained.num_players:
            raise InputError(
                f"The agent was trained for {trained.num_players} players, but {env} has {self.num_players}."
            )
        ours, theirs = self.observations, trained.observations
        images = [[(image.shape, image.value_range) for image in layout.images] for layout in (ours, theirs)]
        if ours.names != theirs.names or images[0] != images[1]:
            raise InputError(
                f"The agent was trained to observe {theirs.space}, but {env} gives {ours.space}."
            )
        if space_to_json(self.actions.space) != space_to_json(trained.actions.space):
            raise InputError(
                f"The agent was trained to act in {trained.actions.space}, "
                f"but {env} takes {self.actions.space}."
            )
