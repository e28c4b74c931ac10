"""Control of an environment's random numbers, and replays of fixed actions under it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.gym.checked_env import CheckedEnv


class NoiseSeeds(NamedTuple):
    """The seeds that determine all the randomness of one episode."""

    reset_seed: int
    step_seeds: Mapping[int, int] = {}  # step -> a new seed for the environment's generators before it

    def reseed_if_due(self, env: CheckedEnv) -> None:
        """Reseed the environment if there is a seed for the step that it is about to take."""
        if env.elapsed in self.step_seeds:
            env.reseed(self.step_seeds[env.elapsed])


class ReplayedStep(NamedTuple):
    """What an environment returned for one action, or for `reset`."""

    frame: np.ndarray  # [frame size]: the encoded observation, without frame stacking
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False

    @property
    def done(self) -> bool:
        """Whether the episode is over."""
        return self.terminated or self.truncated

    def equals(self, other: "ReplayedStep") -> bool:
        """Return whether two steps are identical."""
        return np.array_equal(np.hstack(self), np.hstack(other))


def replay_actions(
    env: CheckedEnv, env_spaces: Spaces, noise: NoiseSeeds, actions: Iterable[Any]
) -> Iterator[ReplayedStep]:
    """Yield the result of `reset` and then of each raw action, until one is illegal or the episode ends."""
    encode = env_spaces.observations.encode_batch
    yield ReplayedStep(encode([env.reset(noise.reset_seed)])[0])
    for action in actions:
        if not is_legal(env, env_spaces, action):
            return
        noise.reseed_if_due(env)
        observation, reward, terminated, truncated = env.step(action)
        yield ReplayedStep(encode([observation])[0], reward, terminated, truncated)
        if terminated or truncated:
            return


def is_legal(env: CheckedEnv, env_spaces: Spaces, action: Any) -> bool:
    """Return whether the environment's current action mask allows a raw action."""
    if env.mask is None:
        return True
    layout = env_spaces.actions
    rows = layout.from_env_values(layout.flatten(action)[None])
    return bool(layout.is_legal(rows, layout.encode_mask(env.mask)[None])[0])
