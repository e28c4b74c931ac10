"""The observation and action spaces of one environment, as an agent sees them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.records import Experience
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.one_hot import OneHotPacking
from whyrl.core.spaces.tree import KeyPath, mask_path, space_to_json
from whyrl.core.task import SINGLE_AGENT_TASK, Task, TaskKind

# The worst-case overhead of a compressed frame, one that shares nothing with the background, in whole pages.
_FRAME_OVERHEAD_FRACTION, _FRAME_OVERHEAD_BYTES = 0.05, 280


@dataclass(frozen=True)
class Spaces:
    """The layouts of an environment's observations and actions, and the kind of task that it poses.

    An observation is a row of `observations.size` entries. An action is a row of `actions.width`: an index
    for each of `actions.discrete_sizes`, then `actions.num_continuous` numbers from -1 to 1. An action mask
    has `actions.mask_size` entries.
    """

    observations: ObservationLayout
    actions: ActionLayout
    task: Task = SINGLE_AGENT_TASK
    outcomes: tuple[str, ...] = ()  # the keys of each step's `info` that are recorded with a transition
    final_outcomes: tuple[str, ...] = ()  # the keys of `info` that are read at the last step of an episode
    declared_names: tuple[str, ...] = ()  # the environment's names for what it observes, if they are used
    has_goals: bool = False  # Observations have goal keys, and the environment has `compute_reward`.
    has_chance_nodes: bool = False  # It is a game whose rules list the outcomes of its dice.

    @property
    def num_players(self) -> int:
        """The number of players that the agent moves for."""
        return self.task.num_players

    @property
    def is_plain_vector(self) -> bool:
        """Whether a single agent observes only a vector, which has no goal in it."""
        return self.task.kind is TaskKind.SINGLE_AGENT and not (self.observations.images or self.has_goals)

    def empty_experience(self, *leading_shape: int, obs_size: int | None = None) -> Experience:
        """Return zeroed transitions of shape [*leading_shape, ...]. `obs_size` overrides the layout's."""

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
        """Return the zeroed storage of a replay buffer. Image frames are stored elsewhere."""
        if self.shares_frames:
            return self.empty_experience(capacity, obs_size=0)
        return self.empty_experience(capacity, obs_size=self.packing.size if self.packing else None)

    @property
    def transition_bytes(self) -> int:
        """The size of one uncompressed transition."""
        return sum(column.nbytes for column in self.empty_experience(1))

    @property
    def replay_bytes(self) -> int:
        """The largest size of one transition in a replay buffer."""
        size = sum(column.nbytes for column in self.empty_replay(1))
        if self.shares_frames:
            size += round(self.observations.frame_size * (1 + _FRAME_OVERHEAD_FRACTION))
            size += _FRAME_OVERHEAD_BYTES
        return size

    @property
    def shares_frames(self) -> bool:
        """Whether a replay buffer stores each frame once for all the stacks that contain it."""
        return bool(self.observations.images) and self.num_players == 1

    @cached_property
    def packing(self) -> OneHotPacking | None:
        """The packing of one-hot observations in a replay buffer; None unless it at least halves them."""
        layout = self.observations
        if layout.images or not any(part.one_hot for part in layout.parts):
            return None
        packing = OneHotPacking(layout)
        return packing if 2 * packing.size <= layout.size else None

    @cached_property
    def mask_path(self) -> KeyPath | None:
        """The keys that lead to the action mask inside a raw observation, if it holds one."""
        return mask_path(self.observations.space, self.actions.space)

    def require_compatible(self, trained: "Spaces", env: str) -> None:
        """Raise InputError unless an agent that was trained on the spaces `trained` can act in these.

        The bounds of a vector observation may differ, since nothing is scaled by them.
        """
        if self.num_players != trained.num_players:
            raise InputError(
                f"The agent was trained for {trained.num_players} players, but {env} has {self.num_players}."
            )
        if _input_signature(self.observations) != _input_signature(trained.observations):
            raise InputError(
                f"The agent was trained to observe {trained.observations.space}, "
                f"but {env} gives {self.observations.space}."
            )
        if space_to_json(self.actions.space) != space_to_json(trained.actions.space):
            raise InputError(
                f"The agent was trained to act in {trained.actions.space}, "
                f"but {env} takes {self.actions.space}."
            )


def _input_signature(layout: ObservationLayout) -> tuple[list, list]:
    return layout.names, [(image.shape, image.value_range) for image in layout.images]
