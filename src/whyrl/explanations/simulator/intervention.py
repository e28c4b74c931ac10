"""The policy that makes a counterfactual episode: it takes given actions first, and then the agent's."""

import numpy as np

from whyrl.core.protocols import Policy
from whyrl.core.records import View
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.explanations.simulator.noise import NoiseSeeds


class InterventionPolicy:
    """Takes `forced_actions` [steps, action width], then follows `policy`, and reseeds `env` as `noise` says.

    A past state is reached again by replaying the episode from its seed, since copying an environment can
    silently fail. A recurrent policy is also shown the forced steps, so that it builds up the same state.
    """

    def __init__(
        self,
        policy: Policy,
        env: CheckedEnv,
        noise: NoiseSeeds,
        forced_actions: np.ndarray | tuple[()],
        *,
        is_recurrent: bool = False,
    ) -> None:
        self._policy, self._env, self._noise = policy, env, noise
        self._forced_actions, self._is_recurrent = forced_actions, is_recurrent

    def act(self, view: View) -> np.ndarray:
        """Return the action [1, action width] for the environment's next step."""
        step = self._env.elapsed
        if step < len(self._forced_actions):
            if self._is_recurrent:
                self._policy.act(view)
            action = self._forced_actions[step][None]
        else:
            action = self._policy.act(view)
        self._noise.reseed_if_due(self._env)
        return action
