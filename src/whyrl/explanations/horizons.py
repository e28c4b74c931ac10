"""How long an episode is played, and how far a return is added up."""

import math
import numbers

from whyrl.core.errors import InputError
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS
from whyrl.evaluation.episode_limit import MAX_EPISODE_STEPS

MAX_STEPS = MAX_EPISODE_STEPS  # of an episode before the step that is explained, and of a future after it
_NEGLIGIBLE_DISCOUNT = 1e-4


def steps_that_count(gamma: float, horizon: int) -> float:
    """Return the steps after which the discount is negligible: at least `horizon`, and infinite for 1."""
    if gamma in (0, 1):
        return math.inf if gamma else horizon
    return max(horizon, math.ceil(math.log(_NEGLIGIBLE_DISCOUNT, gamma)))


def steps_to_play(limit: int | None, step: object, look_ahead: float) -> int:
    """Return where to stop an episode that has not ended, so that it holds `step` and its future."""
    asked = int(step) if isinstance(step, numbers.Integral) else 0
    if asked >= MAX_STEPS:
        raise InputError(f"Only the first {MAX_STEPS:,} steps of an episode can be explained.")
    return max(min(limit or ENDLESS_EPISODE_STEPS, MAX_STEPS), asked + int(min(look_ahead, MAX_STEPS)))


def cut_remark(steps: int) -> str:
    return f"The episode had not ended after {steps:,} steps. --step N explains a later one."
