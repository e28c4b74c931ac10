"""What an agent sees and does in one environment."""

from dataclasses import dataclass

import numpy as np

from whyrl.core.actions import ActionLayout
from whyrl.core.errors import InputError
from whyrl.core.observations import ObservationLayout
from whyrl.core.records import Experience
from whyrl.core.spaces import space_to_json

# A packed frame that shares nothing with the background takes this much more, in whole pages.
_PACKING_SHARE, _PACKING_BYTES = 0.05, 280


@dataclass(frozen=True)
class Interface:
    observations: ObservationLayout
    actions: ActionLayout
    players: int = 1
    outcomes: tuple[str, ...] = ()  # the keys of each step's info that the agent is told

    def empty_experience(self, *leading_shape: int, observed: bool = True) -> Experience:
        """Unless `observed`, it has no room for observations."""

        def zeros(dtype: type | np.dtype, *shape: int) -> np.ndarray:
            return np.zeros((*leading_shape, *shape), dtype)

        observations, actions = self.observations, self.actions
        return Experience(
            first=zeros(bool),
            obs=zeros(observations.dtype, observations.size * observed),
            legal=zeros(bool, actions.mask_size),
            action=zeros(actions.dtype, actions.width),
            reward=zeros(np.float64),
            terminated=zeros(bool),
            final_obs=zeros(observations.dtype, observations.size * observed),
            final_legal=zeros(bool, actions.mask_size),
            turn_passes=zeros(bool),
            outcomes=zeros(np.float64, len(self.outcomes)),
        )

    @property
    def transition_bytes(self) -> int:
        return sum(column.nbytes for column in self.empty_experience(1))

    @property
    def shares_frames(self) -> bool:
        """Whether a replay keeps each frame once, which is worth the trouble for images."""
        return bool(self.observations.images) and self.players == 1

    @property
    def replay_bytes(self) -> int:
        """For one transition, at the most."""
        if not self.shares_frames:
            return self.transition_bytes
        rest = sum(column.nbytes for column in self.empty_experience(1, observed=False))
        return round(self.observations.frame_size * (1 + _PACKING_SHARE)) + _PACKING_BYTES + rest

    def require_like(self, trained: "Interface", env: str) -> None:
        """The bounds of an observed vector may differ, since nothing is scaled by them."""
        if self.players != trained.players:
            raise InputError(
                f"The agent was trained for {trained.players} players, but {env} has {self.players}."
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
