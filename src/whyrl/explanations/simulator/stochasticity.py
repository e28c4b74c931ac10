"""A test of whether an environment's transitions are stochastic."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import random_raw_action
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.explanations.simulator.noise import NoiseSeeds, ReplayedStep, is_legal, replay_actions

_MAX_TRIALS, _STEP_BUDGET = 20, 2000
_RANDOM_STEPS = 30  # at the end of each trial


def is_stochastic(env: CheckedEnv, env_spaces: Spaces, seed: int, episode_actions: Sequence[Any]) -> bool:
    """Return whether the same observations and actions can be followed by different outcomes.

    `episode_actions` are the raw actions of the episode of `seed`. Each trial plays a sequence of actions,
    and then replays it with other random numbers.
    """
    rng, steps_left = np.random.default_rng(0), _STEP_BUDGET + len(episode_actions)
    for trial in range(_MAX_TRIALS):
        # Randomness may appear only after an action that the policy never takes, or in another episode.
        if trial == 0:
            reset_seed, prefix = seed, episode_actions
        elif trial % 2 == 0:
            reset_seed, prefix = seed, episode_actions[: int(rng.integers(len(episode_actions)))]
        else:
            reset_seed, prefix = seed + trial, ()
        actions, steps = _play_trial(env, env_spaces, reset_seed, prefix, rng)
        if not _is_reproduced(env, env_spaces, NoiseSeeds(reset_seed, {0: trial}), actions, steps):
            return True
        # Randomness that is sampled at reset, but hidden, shows in another episode that starts the same.
        other_seed = NoiseSeeds(seed + _MAX_TRIALS + trial)
        starts_the_same = _is_reproduced(env, env_spaces, other_seed, [], steps[:1])
        if starts_the_same and not _is_reproduced(env, env_spaces, other_seed, actions, steps):
            return True
        steps_left -= len(actions)
        if steps_left <= 0:
            break
    return False


def _play_trial(
    env: CheckedEnv, env_spaces: Spaces, seed: int, prefix: Sequence[Any], rng: np.random.Generator
) -> tuple[list[Any], list[ReplayedStep]]:
    """Play the actions of `prefix` and then random ones. Return the actions taken and the results."""
    taken: list[Any] = []

    def choose_actions() -> Iterator[Any]:
        for step in range(len(prefix) + _RANDOM_STEPS):
            if step < len(prefix) and is_legal(env, env_spaces, prefix[step]):
                taken.append(prefix[step])
            else:
                taken.append(random_raw_action(env_spaces.actions, env.mask, rng))
            yield taken[-1]

    steps = list(replay_actions(env, env_spaces, NoiseSeeds(seed), choose_actions()))
    return taken, steps


def _is_reproduced(
    env: CheckedEnv,
    env_spaces: Spaces,
    noise: NoiseSeeds,
    actions: Sequence[Any],
    expected_steps: Sequence[ReplayedStep],
) -> bool:
    replayed = replay_actions(env, env_spaces, noise, actions)
    for expected in expected_steps:
        step = next(replayed, None)
        if step is None or not step.equals(expected):
            return False
    return True
