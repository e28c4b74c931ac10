"""Checks, before any training, that an environment's `info` holds a key that the user has named."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence

import numpy as np

from whyrl.core.errors import InputError, did_you_mean, join_truncated, notice, short_repr
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import random_raw_action
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS, EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv

_CHECKED_STEPS = 3
_MAX_EPISODE_SECONDS = 10.0


def require_in_every_info(env_factory: EnvFactory, key: str, *, setting: str) -> None:
    """Raise InputError unless the first steps of a random episode each give a number as `info[key]`."""
    if not env_factory.passes_on_info:
        raise InputError(f"{setting} needs info[{key!r}], but {env_factory.name} gives no info.")
    with contextlib.closing(CheckedEnv(env_factory)) as env:
        for _ in itertools.islice(_random_episode(env), _CHECKED_STEPS):
            if key not in env.info:
                keys = list(map(str, env.info))
                raise InputError(
                    f"{setting} names {short_repr(key)}, which is not in the info that step() returns."
                    f"{did_you_mean(key, keys)} Its keys are: {join_truncated(keys) or 'none'}. "
                    "The key is needed at every step, also where its value is 0."
                )
            env.outcome(key)


def require_in_last_info(
    env_factory: EnvFactory, key: str, *, setting: str, variables: Sequence[str]
) -> None:
    """Raise InputError unless a random episode gives a number as `info[key]`, by its last step.

    `variables` are the other names that the setting could have had. If no episode ends soon, only warn.
    """
    keys: dict[str, None] = {}
    has_ended, deadline = True, time.monotonic() + _MAX_EPISODE_SECONDS
    if env_factory.passes_on_info:
        with contextlib.closing(CheckedEnv(env_factory)) as env:
            for has_ended in itertools.islice(_random_episode(env), ENDLESS_EPISODE_STEPS):
                if key in env.info:
                    env.outcome(key)
                    return
                keys |= dict.fromkeys(map(str, env.info))
                if not has_ended and time.monotonic() > deadline:
                    break
    info_keys = join_truncated(keys) or "none"
    if env_factory.rules:
        info_keys = "none, since a search plays its episodes from snapshots"
    message = (
        f"{setting} names {short_repr(key)}, which is not a variable of the observation or a key of info."
        f"{did_you_mean(key, [*variables, *keys])} Variables: {join_truncated(variables) or 'none'}. "
        f"Keys of info: {info_keys}."
    )
    if has_ended:
        raise InputError(f"{message} A key is needed at the last step of every episode, successful or not.")
    notice(f"{message} No episode ended in a short trial, so whyrl cannot tell if a last step has it.")


def _random_episode(env: CheckedEnv) -> Iterator[bool]:
    """Take the steps of one episode at random, and yield after each whether it was the last."""
    actions, rng, has_ended = ActionLayout(env.env.action_space), np.random.default_rng(0), False
    env.reset(0)
    while not has_ended:
        _, _, terminated, truncated = env.step(random_raw_action(actions, env.mask, rng))
        has_ended = terminated or truncated
        yield has_ended
