"""A saved policy as the user meets it: raw observations in, the environment's own actions out."""

import os
from typing import Any

import numpy as np

from whyrl.core import user_code
from whyrl.core.errors import InputError, notice
from whyrl.core.settings import Settings
from whyrl.envs.stacking import push_frame, start_stack
from whyrl.runs.policy_file import SavedPolicy, locate_policy, read_policy, read_policy_settings


class TrainedAgent:
    """What `whyrl.load` returns. It acts greedily, and nothing that it sees changes its weights."""

    def __init__(self, saved: SavedPolicy) -> None:
        self._saved = saved
        self._observations, self._actions = saved.interface.observations, saved.interface.actions
        self._stack: np.ndarray | None = None
        self._expects_mask = saved.saw_masks

    def __repr__(self) -> str:
        return f"<{self.settings.algorithm} agent for {self.settings.env}, after {self.steps:,} steps>"

    @property
    def settings(self) -> Settings:
        return self._saved.settings

    @property
    def steps(self) -> int:
        """The environment steps it was trained on."""
        return self._saved.steps

    @property
    def observation_space(self) -> Any:
        return self._observations.space

    @property
    def action_space(self) -> Any:
        return self._actions.space

    def reset(self) -> None:
        """Begins an episode. It matters only to an agent with memory, such as stacked frames."""
        self._stack = None

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The best action, among those that `action_mask` allows if it is given."""
        obs, legal = self._encode(observation, action_mask)
        self._stack = obs
        return self._actions.decode(self._saved.policy.act(obs, legal))[0]

    def inspect(self, observation: Any, action_mask: Any = None) -> dict[str, Any]:
        """What `act` would do next, and why: `action`, `value`, and `q_values` or `probabilities` (in the
        order of `actions`) or `mean` and `std`. The agent's memory is left as it is."""
        obs, legal = self._encode(observation, action_mask)
        policy, actions = self._saved.policy, self._actions
        found = {"action": actions.decode(policy.act(obs, legal))[0], **policy.inspect(obs, legal)}
        if actions.width == 1 and not actions.continuous:
            found["actions"] = actions.decode(np.arange(actions.mask_size)[:, None])
        return found

    def _encode(self, observation: Any, action_mask: Any) -> tuple[np.ndarray, np.ndarray]:
        layout = self._observations
        obs = np.empty((1, layout.frame_size), layout.dtype)
        layout.encode(observation, obs[0])
        if found := layout.first_not_finite(obs):
            raise InputError(f"The agent cannot act on this observation: {found[1]} is NaN or infinite.")
        legal = self._actions.legal_row(action_mask)
        if action_mask is not None and not self._actions.can_act(legal):
            raise InputError("The action mask leaves no legal action.")
        if action_mask is None and self._expects_mask:
            self._expects_mask = False
            notice("This agent was trained with action masks. Pass action_mask=, or it may act illegally.")
        if layout.frames > 1:
            obs = start_stack(obs, layout.frames) if self._stack is None else push_frame(self._stack, obs)
        return obs, legal[None]


def load(agent: str | os.PathLike[str], *, allow_import: bool = False, encoder: Any = None) -> TrainedAgent:
    """Opens a policy file, or a run folder's best policy (its latest if it has no best).

    No code runs, unless the policy has an encoder of the user's. That is imported only if you have named
    it before or pass `allow_import`. If it has moved, or has no importable name, give it as `encoder`.
    """
    path = locate_policy(agent)
    if allow_import:
        user_code.allow(read_policy_settings(path)[0].encoder)
    return TrainedAgent(read_policy(path, **({"encoder": user_code.declare(encoder)} if encoder else {})))


def saved_policy_of(agent: TrainedAgent) -> SavedPolicy:
    """For the rest of whyrl, which acts on whole batches."""
    return agent._saved
