"""The contracts between environments, agents and the loop. docs/architecture.md gives the reasons."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from whyrl.core.records import Experience, Step, UpdateReport, View
from whyrl.core.schedules import Progress
from whyrl.core.state import State

Act = Callable[[View], np.ndarray]
"""Gives actions [copies, action width]."""


class VecEnv(Protocol):
    """Copies of one environment, stepped together.

    One that has rules to look ahead with also offers `situation(obs)`, for its latest `obs`. One that
    can work in the background offers `begin_step(action)`, which the next `step` with that action completes.
    """

    @property
    def num_envs(self) -> int: ...

    def reset(self, first_seed: int) -> View:
        """Episode e of copy c, now and later, is seeded with `first_seed + e * copies + c`."""

    def step(self, action: np.ndarray) -> Step: ...

    def snapshot(self) -> State: ...

    def restore(self, snapshot: State) -> View | None:
        """None if the copies are back where they were; else the view of the new episodes they began."""

    def close(self) -> None: ...


class Policy(Protocol):
    """All that is needed to act. Its captured state is a policy file.

    One that remembers earlier steps or draws its actions also offers `new_player(seed)`. It is then shown
    every step of the same copies in turn, and begins anew where `elapsed` is 0.

    A learned one offers `leanings(obs)`: its network's scores of the actions, for observations that might
    have been the next. Its memory is left as it is. To be exported it offers `trace(seen, memory)`:
    those `scores` in torch alone, by name, beside any `next_memory`, `value` and `latent`.
    """

    def act(self, view: View) -> np.ndarray:
        """The action to be scored by: the greedy one, unless being predictable is what loses."""

    def inspect(self, view: View) -> dict[str, Any]:
        """What the policy makes of a batch of one. One that searches adds `choice`, what `act` gives."""


def fork_policy(policy: Policy, seed: int | None) -> Policy:
    """The same weights, with a memory and a random stream of its own if it needs them."""
    return policy.fork(seed) if hasattr(policy, "fork") else policy


class Agent(Protocol):
    """A learner. Its captured state is whole between any two calls, so a run can stop between any two."""

    @property
    def updates_due(self) -> int: ...

    @property
    def policy(self) -> Policy: ...

    def apply_schedules(self, settings: Any, progress: Progress) -> dict[str, float]:
        """Takes up live settings and schedules, and returns the scheduled values now in force."""

    def act(self, view: View) -> np.ndarray:
        """The exploring action."""

    def observe(self, stretch: Experience) -> None:
        """Copies what it needs of a stretch, whose arrays will be reused, and sets `updates_due`."""

    def update(self, *, report: bool) -> UpdateReport | None:
        """One of the gradient steps that are due."""
