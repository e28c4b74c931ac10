"""The protocols between environments, policies, agents and the training loop.

An optional ability is a small protocol of its own, tested with `isinstance`. That test takes microseconds, so
make it once, outside any loop over steps. docs/architecture.md gives the reasons for this design.
"""

from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from whyrl.core.records import Experience, Step, UpdateReport, View
from whyrl.core.rules import PlanningState
from whyrl.core.schedules import Progress
from whyrl.core.state import State

if TYPE_CHECKING:
    from torch import Tensor


class Steppable(Protocol):
    """The part of a `VecEnv` that running a policy needs: `reset` and `step`."""

    @property
    def num_envs(self) -> int:
        """The number of environments that step together."""

    def reset(self, first_seed: int) -> View:
        """Start an episode in every environment, and return the first observations."""

    def step(self, action: np.ndarray) -> Step:
        """Take `action` [num_envs, action width], and return what followed."""


class VecEnv(Steppable, Protocol):
    """Several instances of one environment, stepped together. Each resets itself when its episode ends.

    After `reset(first_seed)`, episode `e` of environment `i` has the seed `first_seed + e * num_envs + i`.
    """

    def snapshot(self) -> State:
        """Return what `restore` needs to continue the episodes in progress."""

    def restore(self, snapshot: State) -> View | None:
        """Continue from a snapshot and return None, or else start new episodes and return their view."""

    def close(self) -> None:
        """Release the environments and any worker processes."""


@runtime_checkable
class SupportsPlanning(Protocol):
    """A `VecEnv` that has rules which a policy can search with."""

    def planning_state(self, obs: np.ndarray) -> PlanningState | None:
        """Return the rules and the current positions. `obs` must be the latest observations."""


@runtime_checkable
class SupportsBackgroundStep(Protocol):
    """A `VecEnv` that can step while the caller does other work, like `step_async` in Stable-Baselines3."""

    def begin_step(self, action: np.ndarray) -> None:
        """Start a step, which the next call of `step` with the same action completes."""


class GoalReward(Protocol):
    """An environment's `compute_reward`, for goals as `GoalLayout` gives them."""

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Return the reward [batch] for achieving each of some goals when another is desired."""


class Policy(Protocol):
    """Anything that chooses actions: a network, a search, a baseline, the user's function or a person."""

    def act(self, view: View) -> np.ndarray:
        """Return an action for each environment, [num_envs, action width].

        A learned policy returns the action that it is evaluated by. That is the greedy one, except in a game
        where a predictable player loses.
        """


@runtime_checkable
class InspectablePolicy(Policy, Protocol):
    """A policy that can report the values and probabilities behind a decision."""

    def inspect(self, view: View) -> dict[str, Any]:
        """Return what the policy computes for a batch of one, leaving any recurrent state as it is.

        If calling `act` would be costly or would change the policy's state, `choice` holds its result.
        """


@runtime_checkable
class StatefulPolicy(Policy, Protocol):
    """A policy that remembers earlier steps, or that samples its actions.

    It must be shown every step of the same environments in order, and starts afresh where `elapsed` is 0.
    """

    def fork(self, seed: int | None) -> Policy:
        """Return a policy with the same weights, an empty memory and its own random generator."""


@runtime_checkable
class ActionScorer(Protocol):
    """A learned policy whose network gives a score to each action."""

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        """Return Q-values, logits or means [batch, outputs], for alternatives to the next observation.

        Any recurrent state is left as it is.
        """


@runtime_checkable
class TraceablePolicy(ActionScorer, Protocol):
    """A learned policy that can be exported: `trace` runs it in PyTorch, and `action_scores` checks that."""

    network: Any

    def trace(self, obs: Any, rnn_state: Any, /) -> dict[str, "Tensor"]:
        """Return the action `scores`, and whichever it has of `next_memory`, `value` and `latent`."""


@runtime_checkable
class TraceableDynamics(Protocol):
    """A policy with learned dynamics that can be exported too."""

    def represent(self, obs: np.ndarray, /) -> np.ndarray:
        """Return the latent state [batch, ...] of each observation."""

    def latent_step(self, latent: np.ndarray, action: np.ndarray, /) -> dict[str, np.ndarray]:
        """Return the model's predictions for one imagined step, by name."""

    def trace_step(self, latent: "Tensor", action: "Tensor", /) -> dict[str, "Tensor"]:
        """Return what `latent_step` does, in PyTorch operations alone."""


def fork_policy(policy: Policy, seed: int | None) -> Policy:
    """Return a policy with the same weights that can act without disturbing `policy`."""
    return policy.fork(seed) if isinstance(policy, StatefulPolicy) else policy


def policy_outputs(policy: Policy, view: View) -> dict[str, Any]:
    """Return what a policy computes for a batch of one, or nothing if it cannot be inspected."""
    return policy.inspect(view) if isinstance(policy, InspectablePolicy) else {}


def inspect_policy(policy: Policy, view: View) -> dict[str, Any]:
    """Return what any policy can report about a batch of one, with its action [1, width] as `choice`."""
    details = policy_outputs(policy, view)
    if "choice" in details:
        return details
    return details | {"choice": policy.act(view)}


class Agent(Protocol):
    """A learner. Its saved state is consistent between any two calls, so a run can stop between any two.

    It is also a `Policy`, the one that collects experience.
    """

    @property
    def updates_due(self) -> int:
        """The number of calls of `update` to make before collecting more experience."""

    @property
    def policy(self) -> Policy:
        """The policy that is evaluated. Its saved state is a policy file."""

    def apply_schedules(self, settings: Any, progress: Progress) -> dict[str, float]:
        """Adopt the live `settings`, evaluate their schedules at `progress`, and return the values to log."""

    def act(self, view: View) -> np.ndarray:
        """Return an action for each environment, with exploration."""

    def observe(self, rollout: Experience, /) -> None:
        """Take in a rollout and set `updates_due`. Its arrays will be reused, so copy what is needed."""

    def update(self, *, report: bool) -> UpdateReport | None:
        """Take one gradient step, and return its metrics if `report` is true."""
