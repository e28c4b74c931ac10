"""An agent over windows, as an agent for the spaces that its columns have been bound to."""

from typing import Any

import numpy as np

from whyrl.agents.columns.adapter import ColumnAdapter
from whyrl.agents.columns.policy import ColumnPolicy
from whyrl.agents.wrapper import AgentWrapper
from whyrl.config.settings import Settings
from whyrl.core.records import Experience, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful


@stateful("windows", "actions", "applied", "time", digests="_policy.digests", windowed="_agent")
class ColumnAgent(AgentWrapper[ColumnPolicy]):
    """Keeps the windows and actions of the current rollout, to hand the wrapped agent its own view of it.

    A log's batches are in that view already, and pass through.
    """

    def __init__(self, agent: Any, env_spaces: Spaces, settings: Settings) -> None:
        columns = settings.policy_columns
        assert columns is not None
        super().__init__(agent, ColumnPolicy(agent.policy, columns, env_spaces))
        self._adapter = ColumnAdapter(columns, env_spaces)
        history, shape = self._adapter.history, (settings.rollout_steps, settings.num_envs)
        self.windows = np.zeros((*shape, len(history.entries)))
        self.actions = history.spaces.empty_experience(*shape).action  # as the wrapped agent sampled them
        self.applied = np.zeros((*shape, len(columns.action)))  # their codes, as the environment took them
        self.time = 0  # the steps taken since the last rollout ended

    @property
    def windowed(self) -> Any:
        """The wrapped agent."""
        return self._agent

    def act(self, view: View) -> np.ndarray:
        """Return the wrapped agent's action for each environment, with exploration."""
        assert view.elapsed is not None
        adapter, history, time = self._adapter, self._adapter.history, self.time
        state = adapter.read_state(view.obs)
        following = history.advance(self.windows[time - 1], self.applied[time - 1], state)
        self.windows[time] = np.where(view.elapsed[:, None] > 0, following, history.start(state))
        inner = View(history.one_hot.encode(self.windows[time]), adapter.convert_mask(view.legal))
        self.actions[time] = self._agent.act(inner._replace(elapsed=view.elapsed))
        action = adapter.convert_action(self.actions[time])
        self.applied[time], self.time = adapter.read_action(action), time + 1
        return action

    def observe(self, rollout: Experience) -> None:
        """Give the wrapped agent a rollout [time, num_envs] that it played, or batches from a log."""
        if self.time:
            adapter, history, flat = self._adapter, self._adapter.history, rollout.flat()
            shape = (*rollout.first.shape, -1)
            final = history.advance(
                self.windows, self.applied, adapter.read_state(flat.final_obs).reshape(shape)
            )
            masks = (adapter.convert_mask(each) for each in (flat.legal, flat.final_legal))
            legal, final_legal = (mask.reshape(*shape[:2], mask.shape[1]) for mask in masks)
            rollout = rollout._replace(
                obs=history.one_hot.encode(self.windows),
                legal=legal,
                action=self.actions,
                final_obs=history.one_hot.encode(final),
                final_legal=final_legal,
            )
        self._agent.observe(rollout)
        self.time = 0
