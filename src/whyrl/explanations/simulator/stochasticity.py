"""A test of whether an environment's transitions are stochastic."""

import numpy as np

from whyrl.simulation.actor import Actor
from whyrl.simulation.episodes import Script, Trace
from whyrl.simulation.simulator import Simulator, until

_MAX_TRIALS, _STEP_BUDGET = 20, 2000
_RANDOM_STEPS = 30  # at the end of each trial


def is_stochastic(simulator: Simulator, episode: Trace, *, deadline: float) -> bool:
    """Return whether the same start and actions can lead to different outcomes.

    Each trial plays a sequence of actions, and then replays it with other random numbers.
    """
    actor, rng, steps = Actor.random(simulator.eval_setup), np.random.default_rng(0), -episode.length
    for trial in until(deadline, range(_MAX_TRIALS)):
        # Randomness may appear only after an action that the policy never takes, or in another episode.
        seed, prefix = episode.script.seed + trial, []
        if trial % 2 == 0:
            seed = episode.script.seed
            prefix = episode.actions[: rng.integers(episode.length) if trial else None]
        (first,) = simulator.play([Script(seed, prefix, max_steps=len(prefix) + _RANDOM_STEPS)], actor=actor)
        (second,) = simulator.play(
            [Script(seed, first.actions, {0: trial}, max_steps=first.length)], actor=actor
        )
        if not first.equals(second):
            return True
        if (steps := steps + first.length) >= _STEP_BUDGET:
            break
    return False
