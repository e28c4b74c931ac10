"""The states that a tree is fitted to, each labelled with the teacher's action."""

from typing import NamedTuple

import numpy as np

from whyrl.audits.context import AuditContext
from whyrl.core.protocols import ActionScorer, StatefulPolicy
from whyrl.simulation.episodes import Trace
from whyrl.simulation.visited import VisitedStates


class Labels(NamedTuple):
    """States, with what the teacher does in each and how much that matters."""

    state: np.ndarray  # [rows, variables]
    values: np.ndarray  # [rows, action variables]: its action, in the environment's units
    # [rows, choices]: for a single choice, how far each value's Q-value or logit is below the best. Else no
    # columns.
    regret: np.ndarray

    @staticmethod
    def of_traces(
        context: AuditContext, traces: list[Trace], *, max_rows: int, is_teachers: bool = False
    ) -> "Labels":
        """Return the labels of up to `max_rows` states. The teacher is queried, unless it visited them."""
        visited = VisitedStates.of(traces, context.vocabulary, max_rows=max_rows)
        actor, layout = context.actor, context.vocabulary.actions.layout
        action = visited.action if is_teachers else actor.query(visited.obs, visited.legal, visited.elapsed)
        regret = np.zeros((len(action), 0))
        if layout.width == 1 and not layout.num_continuous:
            regret = (np.arange(layout.mask_size) != action).astype(float)
            policy = actor.policy
            if isinstance(policy, ActionScorer) and not (
                actor.searches or isinstance(policy, StatefulPolicy)
            ):
                scores = np.where(visited.legal, policy.action_scores(visited.obs).astype(float), np.nan)
                regret = np.nan_to_num(np.nanmax(scores, 1, keepdims=True) - scores)
            regret = np.where(visited.legal, regret, 0)
        return Labels(visited.state, layout.to_env_values(action), regret)

    def select(self, rows: np.ndarray) -> "Labels":
        """Return some of the rows."""
        return Labels(*(column[rows] for column in self))

    def concatenate(self, other: "Labels") -> "Labels":
        """Return these rows, followed by those of `other`."""
        return Labels(*map(np.concatenate, zip(self, other, strict=True)))
