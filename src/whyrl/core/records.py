"""The records that pass between environments, agents and the loop."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from whyrl.core.rules import PlanningState


class View(NamedTuple):
    """What an agent acts on."""

    obs: np.ndarray  # [copies, observation size]
    legal: np.ndarray  # [copies, choices] bool
    planning_state: PlanningState | None = None  # where the environment has rules to look ahead with
    elapsed: np.ndarray | None = None  # [copies] steps into the episode


class Step(NamedTuple):
    """One step of every copy. A copy whose episode ended has already begun the next.

    The arrays are never written again, and `obs` may be the very array that `final_obs` is.
    """

    obs: np.ndarray  # [copies, observation size] to act on
    legal: np.ndarray  # [copies, choices] bool
    final_obs: np.ndarray  # [copies, observation size] where the action led, to bootstrap from
    final_legal: np.ndarray  # [copies, choices] bool
    reward: np.ndarray  # [copies] float64
    terminated: np.ndarray  # [copies] bool: nothing follows
    truncated: np.ndarray  # [copies] bool: cut off, so the future still has a value
    mover: np.ndarray | None = None  # [copies] in games: the seat that moved, whose `reward` it is
    turn_passes: np.ndarray | None = None  # [copies] bool, in games: `final_obs` is the other seat's
    outcomes: np.ndarray | None = None  # [copies, outcomes] float64, if the interface asks for any
    lost_life: np.ndarray | None = None  # [copies] bool, in a game that has lives and goes on


class Experience(NamedTuple):
    """Transitions. A stretch has the leading axes [time, copies]; a replay's table has one."""

    first: np.ndarray  # bool: this step does not continue the copy's previous one
    obs: np.ndarray
    legal: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    final_obs: np.ndarray
    final_legal: np.ndarray
    turn_passes: np.ndarray
    outcomes: np.ndarray

    def flat(self) -> "Experience":
        """A stretch as one run of rows, time first, without a copy."""
        rows = self.first.size
        return Experience(*(column.reshape(rows, *column.shape[2:]) for column in self))


@dataclass(frozen=True)
class UpdateReport:
    """What one gradient step looked like. Only `--debug` logs `details` and `histograms`."""

    scalars: dict[str, float]
    details: dict[str, float] = field(default_factory=dict)
    histograms: dict[str, np.ndarray] = field(default_factory=dict)
