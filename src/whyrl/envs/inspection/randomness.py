"""Finds out whether an environment's steps are random."""

import contextlib

import numpy as np

from whyrl.core.errors import InputError, RunError
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import random_raw_action
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv

_EPISODES = 3


def has_random_steps(env_factory: EnvFactory, env_spaces: Spaces, max_steps: int) -> bool:
    """Return whether the same start and actions lead to other observations with other random numbers."""
    observations, actions = env_spaces.observations, env_spaces.actions

    def play(env: CheckedEnv, episode: int, noise_seed: int) -> list[bytes]:
        rng, seen = np.random.default_rng(episode), []
        env.reset(episode)
        env.reseed(noise_seed)
        for _ in range(max(1, max_steps // (2 * _EPISODES))):
            observation, _, *has_ended = env.step(random_raw_action(actions, env.mask, rng))
            seen.append(observations.encode_batch([observation]).tobytes())
            if any(has_ended):
                break
        return seen

    with contextlib.suppress(InputError, RunError), contextlib.closing(CheckedEnv(env_factory)) as env:
        return any(
            play(env, episode, 2 * episode) != play(env, episode, 2 * episode + 1)
            for episode in range(_EPISODES)
        )
    return False
