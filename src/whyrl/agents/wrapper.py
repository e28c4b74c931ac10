"""The base class of an agent that is built around another."""

from typing import Any, Generic, TypeVar

from whyrl.core.protocols import Policy
from whyrl.core.records import Experience, UpdateReport
from whyrl.core.schedules import Progress

_Policy = TypeVar("_Policy", bound=Policy)


class AgentWrapper(Generic[_Policy]):
    """Forwards to a wrapped agent whatever a subclass does not override. Each subclass saves `_agent`."""

    def __init__(self, agent: Any, policy: _Policy) -> None:
        self._agent, self._policy = agent, policy

    @property
    def policy(self) -> _Policy:
        """The policy that is evaluated."""
        return self._policy

    @property
    def updates_due(self) -> int:
        """The number of calls of `update` to make before collecting more experience."""
        return self._agent.updates_due

    def apply_schedules(self, settings: Any, progress: Progress) -> dict[str, float]:
        """Set the wrapped agent's scheduled hyperparameters, and return them for logging."""
        return self._agent.apply_schedules(settings, progress)

    def observe(self, rollout: Experience) -> None:
        """Give the wrapped agent a rollout, or batches from a log."""
        self._agent.observe(rollout)

    def update(self, *, report: bool) -> UpdateReport | None:
        """Take one gradient step of the wrapped agent."""
        return self._agent.update(report=report)
