"""Behaviour cloning: the actor maximises the likelihood of the logged actions.

The value function learns the logged policy's value, which `inspect` reports and PPO can start from.
"""

import numpy as np

from whyrl.agents.offline.base import WeightedCloning
from whyrl.agents.offline.settings import BCSettings
from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.causal.logs.trajectories import Trajectories
from whyrl.core.records import Experience, UpdateReport
from whyrl.core.schedules import Progress
from whyrl.core.state import stateful


@stateful("cloning")
class BehaviourCloning:
    """The learner that copies a log."""

    def __init__(self, settings: BCSettings, trajectories: Trajectories, steps: np.ndarray) -> None:
        self.cloning = WeightedCloning(settings, trajectories, steps)

    @property
    def policy(self) -> PPOPolicy:
        """The actor and the value function."""
        return self.cloning.policy

    @property
    def updates_due(self) -> int:
        """The number of batches that are still to be learned from."""
        return self.cloning.updates_due

    def apply_schedules(self, settings: BCSettings, progress: Progress) -> dict[str, float]:
        """Set the learning rate for this point of the run, and return it for logging."""
        return self.cloning.apply_schedules(settings, progress)

    def observe(self, batches: Experience) -> None:
        """Take in batches of the log."""
        self.cloning.observe(batches)

    def update(self, *, report: bool) -> UpdateReport | None:
        """Take one gradient step, and return its metrics if `report` is set."""
        batch = self.cloning.next_batch()
        result = self.cloning.step(
            batch, np.ones(len(batch.obs)), self.cloning.td_target(batch), 0.5, report=report
        )
        scalars = {"loss": result.terms.get("policy_loss", 0.0), "gradient_norm": result.gradient_norm}
        return UpdateReport(scalars, result.terms) if report else None
