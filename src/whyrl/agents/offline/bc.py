"""Behaviour cloning: the actor maximises the likelihood of the logged actions.

The value function learns the logged policy's value, which `inspect` reports and PPO can start from.
"""

import numpy as np

from whyrl.agents.offline.base import WeightedCloning
from whyrl.agents.offline.settings import BCSettings
from whyrl.agents.ppo.policy import PPOPolicy
from whyrl.agents.wrapper import AgentWrapper
from whyrl.causal.logs.trajectories import Trajectories
from whyrl.core.records import UpdateReport
from whyrl.core.state import stateful


@stateful(cloning="_agent")
class BehaviourCloning(AgentWrapper[PPOPolicy]):
    """The learner that copies a log."""

    _agent: WeightedCloning

    def __init__(self, settings: BCSettings, trajectories: Trajectories, steps: np.ndarray) -> None:
        cloning = WeightedCloning(settings, trajectories, steps)
        super().__init__(cloning, cloning.policy)

    def update(self, *, report: bool) -> UpdateReport | None:
        """Take one gradient step, and return its metrics if `report` is set."""
        cloning = self._agent
        batch = cloning.next_batch()
        result = cloning.step(batch, np.ones(len(batch.obs)), cloning.td_target(batch), 0.5, report=report)
        scalars = {"loss": result.terms.get("policy_loss", 0.0), "gradient_norm": result.gradient_norm}
        return UpdateReport(scalars, result.terms) if report else None
