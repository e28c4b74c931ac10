"""Plays an episode in the real environment, with an intervention on its first actions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from whyrl.core.protocols import Policy
from whyrl.core.records import View
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.explanations.simulator.noise import NoiseSeeds
from whyrl.players.function_policy import FunctionPolicy
from whyrl.rollout.episodes import Transition, play_episode
from whyrl.rollout.single_env import SingleEnv


def search_shares_env(env_factory: EnvFactory) -> bool:
    """Return whether a search steps the environment's only instance, in which episodes are played too."""
    return env_factory.rules is not None and env_factory.single_instance is not None


def play_real_episode(
    env: SingleEnv,
    env_factory: EnvFactory,
    policy: Policy,
    noise: NoiseSeeds,
    forced_actions: np.ndarray | tuple[()] = (),
    *,
    is_recurrent: bool = False,
) -> Iterator[Transition]:
    """Yield the steps of an episode that takes `forced_actions` [steps, action width], then follows `policy`.

    A past state is reached again by replaying the episode from its seed, since copying an environment can
    silently fail. A recurrent policy is also shown the forced steps, so that it builds up the same state.
    """
    shares_env = search_shares_env(env_factory)
    intervention = _InterventionPolicy(policy, env.checked, noise, forced_actions, is_recurrent, shares_env)
    for transition in play_episode(env, intervention, noise.reset_seed):
        # An environment that has been restored from a snapshot does not enforce its time limit.
        env.has_ended |= env.checked.elapsed == env_factory.max_episode_steps
        yield transition


@dataclass(frozen=True)
class _InterventionPolicy:
    """Takes the forced actions and then the policy's, and reseeds the environment as `noise` says."""

    policy: Policy
    env: CheckedEnv
    noise: NoiseSeeds
    forced_actions: np.ndarray | tuple[()]
    is_recurrent: bool
    search_shares_env: bool

    def act(self, view: View) -> np.ndarray:
        step = self.env.elapsed
        is_forced = step < len(self.forced_actions)
        if is_forced and self.is_recurrent:
            self._ask_policy(view)
        action = self.forced_actions[step][None] if is_forced else self._ask_policy(view)
        self.noise.reseed_if_due(self.env)
        return action

    def _ask_policy(self, view: View) -> np.ndarray:
        snapshot = self.env.snapshot() if self.search_shares_env else None
        action = self.policy.act(view)
        if self.search_shares_env:
            self.env.restore(snapshot)
        if isinstance(self.policy, FunctionPolicy):
            self.policy.require_legal(action, view.legal)
        return action
