"""The policy's score under sensor noise, a delayed action and other arguments of the environment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from whyrl.audits.context import AuditContext
from whyrl.audits.variations import Variation, to_env_args
from whyrl.core.intervals import t_margin
from whyrl.simulation.episodes import Script

SENSOR_NOISE, ACTION_DELAY = "sensor noise", "action delay"
_NOISE_LEVELS = (0.02, 0.1, 0.25, 0.5)  # in standard deviations of each variable
_DELAYS, _FRACTIONS = (1, 2, 4, 8), (0, 0.25, 0.5, 0.75, 1)
_TIME_SHARE, _MIN_EPISODES, _MAX_EPISODES = 0.1, 3, 40


@dataclass(frozen=True)
class RobustnessPoint:
    """The score at one level of a disturbance."""

    level: float
    mean_return: float
    change: float  # from the return of the same episodes without the disturbance
    margin: float | None  # the half-width of the 95% interval of `change`
    success_rate: float | None


@dataclass(frozen=True)
class RobustnessCurve:
    """The scores under one disturbance: `SENSOR_NOISE`, `ACTION_DELAY`, or an argument by its name."""

    name: str
    is_argument: bool
    episodes: int  # at each level
    points: list[RobustnessPoint]


def check_robustness(context: AuditContext, variations: Sequence[Variation]) -> list[RobustnessCurve]:
    """Return a curve for each disturbance. Sensor noise needs variables that are real numbers."""
    # Each disturbance has its levels, and a function from a level and a seed to the changes of a script.
    disturbances: list[tuple[str, bool, Sequence[float], Callable[[Any, int], dict[str, Any]]]] = []
    if context.visited and any(variable.kind == "real" for variable in context.vocabulary.variables):
        disturbances.append((SENSOR_NOISE, False, _NOISE_LEVELS, partial(_sensor_noise, context)))
    disturbances.append((ACTION_DELAY, False, _DELAYS, lambda delay, _: {"action_delay": delay}))
    for variation in variations:
        values = list(dict.fromkeys(map(variation.at, _FRACTIONS)))
        disturbances.append((variation.name, True, values, partial(_with_argument, variation.name)))
    num_points = sum(len(levels) for _, _, levels, _ in disturbances)
    affordable = _TIME_SHARE * 60 * context.options.minutes / num_points / context.episode_seconds
    count = min(len(context.episodes), int(np.clip(affordable, _MIN_EPISODES, _MAX_EPISODES)))
    scripts = [context.script(index) for index in range(count)]

    def point(level: float, disturbed: list[Script]) -> RobustnessPoint:
        sample = context.judge.sample(context.simulator.play(disturbed, record=False))
        changes = np.array(sample.returns) - context.returns[:count]
        margin = t_margin(changes) if count > 1 else None
        return RobustnessPoint(level, sample.mean, float(changes.mean()), margin, sample.summary.success_rate)

    return [
        RobustnessCurve(
            name,
            is_argument,
            count,
            [
                point(level, [script._replace(**change(level, script.seed)) for script in scripts])
                for level in levels
            ],
        )
        for name, is_argument, levels, change in disturbances
    ]


def _with_argument(name: str, value: float, seed: int) -> dict[str, Any]:
    return {"env_args": to_env_args({name: value})}


def _sensor_noise(context: AuditContext, level: float, seed: int) -> dict[str, Any]:
    """Return the part of a script that adds Gaussian noise to each real variable, at every step."""
    assert context.visited is not None
    state, rng, visited = context.vocabulary.state, np.random.default_rng(seed), context.visited.state
    is_real = np.array([variable.kind == "real" for variable in context.vocabulary.variables])
    is_real[context.vocabulary.mask_columns] = False
    std, entries = level * visited.std(0)[is_real], state.offsets[is_real]
    low = np.minimum(state.bounds[0], visited.min(0))[is_real]
    high = np.maximum(state.bounds[1], visited.max(0))[is_real]

    def add_noise(frame: np.ndarray) -> np.ndarray:
        noisy = frame.copy()
        noisy[entries] = np.minimum(
            np.maximum(frame[entries] + std * rng.standard_normal(len(std)), low), high
        )
        return noisy

    return {"sensor_noise": add_noise}
