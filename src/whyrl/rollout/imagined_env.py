"""A learned world model as environments, whose short episodes start from real states (as in MBPO)."""

import math

import numpy as np

from whyrl.causal.factorisation import Factorisation
from whyrl.causal.world_model.action_masks import ActionMaskModel
from whyrl.causal.world_model.ensemble import WorldModel
from whyrl.core.records import Step, View
from whyrl.core.spaces.env_spaces import Spaces


class ImaginedEnv:
    """A `Steppable` that samples its steps from a world model. Each environment keeps one ensemble member.

    Args:
        model: The world model.
        variables: Converts between observations and the model's variables.
        env_spaces: The spaces of the real environment.
        starts: Real observations and masks, from which each episode's start is sampled.
        masks: Predicts the action masks, if the real environment has them.
        num_envs: The number of imagined environments.
        horizon: The number of steps after which an episode is truncated.
        noise: A factor on the standard deviations that the model predicts.
    """

    def __init__(
        self,
        model: WorldModel,
        variables: Factorisation,
        env_spaces: Spaces,
        *,
        starts: View,
        masks: ActionMaskModel | None,
        num_envs: int,
        horizon: int,
        noise: float = 1.0,
    ) -> None:
        self.num_envs, self._horizon, self._noise = num_envs, horizon, noise
        self._model, self._variables, self._starts, self._masks = model, variables, starts, masks
        self._all_legal = np.ones((num_envs, env_spaces.actions.mask_size), bool)
        self._bounds = variables.effective_bounds(variables.obs_to_state(starts.obs))
        # [ensemble members, environments for each], padded with repeats
        envs_per_member = math.ceil(num_envs / model.ensemble_size)
        self._envs_of_member = np.resize(np.arange(num_envs), (model.ensemble_size, envs_per_member))

    def reset(self, first_seed: int) -> View:
        """Start every episode from a random real observation."""
        self._rng, self._elapsed = np.random.default_rng(first_seed), np.zeros(self.num_envs, np.int64)
        view = self._sample_starts(self.num_envs)
        self._state = self._variables.obs_to_state(view.obs)
        return view

    def step(self, action: np.ndarray) -> Step:
        """Sample the next states, rewards and terminations from the model."""
        variables, model = self._variables, self._model
        inputs = variables.make_inputs(self._state, action)
        prediction = model.predict(inputs[self._envs_of_member])
        prediction = prediction._replace(std=self._noise * prediction.std)
        outputs = model.sample(prediction, self._rng.standard_normal(prediction.mean.shape))
        outputs = outputs.reshape(self._envs_of_member.size, -1)[: self.num_envs]
        state = outputs[:, : self._state.shape[1]]
        np.clip(state, *self._bounds, out=state)
        reward, terminated = variables.reward(inputs, outputs), variables.terminated(inputs, outputs)
        final_obs = variables.state_to_obs(state)
        final_legal = self._masks.legal(state) if self._masks else self._all_legal
        self._elapsed += 1
        truncated = self._elapsed >= self._horizon
        ended = np.flatnonzero(terminated | truncated)
        obs, legal, self._state = final_obs.copy(), final_legal.copy(), state.copy()
        starts = self._sample_starts(len(ended))
        obs[ended], legal[ended] = starts.obs, starts.legal
        self._state[ended] = variables.obs_to_state(starts.obs)
        self._elapsed[ended] = 0
        return Step(obs, legal, final_obs, final_legal, reward, terminated, truncated)

    def _sample_starts(self, count: int) -> View:
        rows = self._rng.integers(len(self._starts.obs), size=count)
        return View(self._starts.obs[rows], self._starts.legal[rows])
