"""The records that pass between environments, agents and the training loop."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.rules import PlanningState


class RawObservation(NamedTuple):
    """What one environment returned, before it was encoded as a row."""

    observation: Any
    action_mask: Any = None
    position: Any = None  # the game's own state, or a snapshot, if the environment can be searched


class View(NamedTuple):
    """What a policy acts on: the current observation of each environment."""

    obs: np.ndarray  # [num_envs, observation size]
    legal: np.ndarray  # [num_envs, mask size] bool: the action mask
    planning_state: PlanningState | None = None  # if the environment has rules to search with
    elapsed: np.ndarray | None = None  # [num_envs] steps since the episode began
    raw: RawObservation | None = None  # if one environment is played alone


def game_view(planning_state: PlanningState) -> View:
    """Return the view of some positions of a game.

    Its `obs` has no columns, because each player of a game encodes positions in its own way, if at all.
    """
    legal = planning_state.rules.observe(planning_state.positions).legal
    return View(np.empty((len(legal), 0)), legal, planning_state)


class Step(NamedTuple):
    """The result of one step of every environment. In a `VecEnv`, one whose episode ended has been reset.

    The arrays are never written to again, and `obs` may be the same array as `final_obs`.
    """

    obs: np.ndarray  # [num_envs, observation size] to act on next
    legal: np.ndarray  # [num_envs, mask size] bool
    final_obs: np.ndarray  # [num_envs, observation size] before any reset, to bootstrap from
    final_legal: np.ndarray  # [num_envs, mask size] bool
    reward: np.ndarray  # [num_envs] float64
    terminated: np.ndarray  # [num_envs] bool: a terminal state, whose value is 0
    truncated: np.ndarray  # [num_envs] bool: cut off by a time limit, so the state still has a value
    mover: np.ndarray | None = None  # [num_envs] in games: the player who moved, and who gets `reward`
    turn_passes: np.ndarray | None = None  # [num_envs] bool, in games: `final_obs` is the other player's
    outcomes: np.ndarray | None = None  # [num_envs, outcomes] float64: the `info` values in `Spaces.outcomes`
    final_outcomes: np.ndarray | None = None  # those in `Spaces.final_outcomes` where `info` has them, or NaN
    lost_life: np.ndarray | None = None  # [num_envs] bool, in a game that goes on after a lost life
    raw: RawObservation | None = None  # if one environment is played alone


class Experience(NamedTuple):
    """Transitions. A rollout has the leading axes [time, num_envs], and a replay buffer's table has one."""

    first: np.ndarray  # bool: this step begins an episode
    obs: np.ndarray  # [..., observation size] the observation that was acted on
    legal: np.ndarray  # [..., mask size] bool: its action mask
    action: np.ndarray  # [..., action width] indices from 0, then continuous entries scaled to [-1, 1]
    reward: np.ndarray  # float64
    terminated: np.ndarray  # bool: it led to a terminal state. A time limit shows only as the next `first`.
    final_obs: np.ndarray  # [..., observation size] the next observation, before any reset
    final_legal: np.ndarray  # [..., mask size] bool: the next observation's action mask
    turn_passes: np.ndarray  # bool, in a game: `final_obs` is the other player's
    outcomes: np.ndarray  # [..., outcomes] float64: the values of `info` that `Spaces.outcomes` names

    def flat(self) -> "Experience":
        """Return a rollout with the one leading axis [time * num_envs], sharing its memory."""
        num_rows = self.first.size
        return Experience(*(column.reshape(num_rows, *column.shape[2:]) for column in self))


class Demonstration(NamedTuple):
    """Consecutive steps of one environment under a controller, for an agent to start from."""

    experience: Experience  # [time, 1], with the actions that were taken
    label: np.ndarray  # [time, action width] the controller's own actions, before any noise was added


@dataclass(frozen=True)
class UpdateReport:
    """The metrics of one gradient step. `details` and `histograms` are logged only with `--debug`."""

    scalars: dict[str, float]
    details: dict[str, float] = field(default_factory=dict)
    histograms: dict[str, np.ndarray] = field(default_factory=dict)
