"""Limits on how long an episode is played, and on how many steps of a return are summed."""

import math
import numbers

from whyrl.core.errors import InputError
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS
from whyrl.evaluation.episode_limit import MAX_EPISODE_STEPS

MAX_STEPS = MAX_EPISODE_STEPS  # applies both before the explained step, and to each rollout after it
_NEGLIGIBLE_DISCOUNT = 1e-4
# Where rollouts might never end, they are stopped after this many steps, or this many episode lengths.
_ENDLESS_ROLLOUT_STEPS, _EPISODE_LENGTHS = 10_000, 10
MAX_UNFINISHED_FRACTION = 0.05  # If more rollouts than this are stopped too early, there is no verdict.


def discount_cutoff_steps(gamma: float, min_steps: int) -> float:
    """Return the number of steps after which `gamma ** steps` is negligible. It is infinite for gamma = 1."""
    if gamma == 0:
        return min_steps
    if gamma == 1:
        return math.inf
    return max(min_steps, math.ceil(math.log(_NEGLIGIBLE_DISCOUNT, gamma)))


def max_rollout_steps(discounted_steps: float, time_limit: int | None, episode_length: int | None) -> int:
    """Return how many steps a rollout may take: all the `discounted_steps`, where that is feasible.

    `episode_length` is None if the episode did not end.
    """
    if episode_length is not None:
        longest_episode = time_limit or _EPISODE_LENGTHS * episode_length
        return int(min(discounted_steps, MAX_STEPS, max(_ENDLESS_ROLLOUT_STEPS, longest_episode)))
    return int(discounted_steps) if discounted_steps <= MAX_STEPS else _ENDLESS_ROLLOUT_STEPS


def max_steps_to_play(time_limit: int | None, step: object, steps_after: float) -> int:
    """Return where to stop an episode that does not end, so that it includes `step` and `steps_after` more.

    `step` is the user's input. If it is not an integer it counts as 0 here, and is refused later.
    """
    explained_step = int(step) if isinstance(step, numbers.Integral) else 0
    if explained_step >= MAX_STEPS:
        raise InputError(f"Only the first {MAX_STEPS:,} steps of an episode can be explained.")
    default = min(time_limit or ENDLESS_EPISODE_STEPS, MAX_STEPS)
    return max(default, explained_step + int(min(steps_after, MAX_STEPS)))
