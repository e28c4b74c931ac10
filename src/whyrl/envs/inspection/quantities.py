"""Finds the whole-number actions that are quantities, such as an order of 0 to 100 units.

An integer Box says so by its type. A Discrete or MultiDiscrete action is tried: the same episodes are begun
with different values, and it is a quantity if neighbouring values lead to similar rewards and observations.
"""

import contextlib
import time
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from whyrl.config.env_settings import EnvSettings
from whyrl.core.errors import InputError, RunError, join_truncated
from whyrl.core.profile import Choice
from whyrl.core.spaces.actions import DiscretePart, whole_number_leaves
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import random_actions
from whyrl.core.spaces.tree import Leaf, discrete_ranges
from whyrl.core.task import TaskKind
from whyrl.envs.factory import EnvFactory
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.inspection.probe import EnvProbe

# With fewer values, an arbitrary order is too often smooth by chance, and choices are easy to learn anyway.
_MIN_VALUES = 16
_TRIED_VALUES, _TRIED_SEEDS = 24, 2
_HELD_STEPS = 8  # A value is held, so that a delayed effect shows in the reward.
_MAX_ROUGHNESS = 0.45  # Over 16 values, a line has 0.18, a V has 0.35, and an arbitrary order has about 1.
_ARBITRARY_ROUGHNESS, _MAX_ARBITRARY_FRACTION = 0.6, 0.1  # of the observed numbers that respond
_MIN_DISTINCT_RETURNS = 5  # Unrelated choices that are listed in a few groups are smooth too.
_MAX_SECONDS = 20.0


class _CannotTell(Exception):
    """The trials met an action mask, or would take too long."""


def choose_ordered_actions(
    env_factory: EnvFactory, env_probe: EnvProbe, settings: EnvSettings
) -> Choice | None:
    """Return the setting `ordered_actions` for an environment, or None if no action is clearly a quantity."""
    whole_numbers = whole_number_leaves(env_probe.action_space)
    boxes = [name for name, leaf in whole_numbers.items() if _is_box_of_amounts(leaf.space)]
    many_valued = {name: leaf for name, leaf in whole_numbers.items() if _has_many_choices(leaf.space)}
    is_game = env_factory.game is not None or env_factory.task.kind is not TaskKind.SINGLE_AGENT
    if not (boxes or many_valued) or is_game or env_factory.is_natively_vectorized or settings.action_grid:
        return None
    env_spaces = settings.make_spaces(env_probe.observation_space, env_probe.action_space)
    if env_spaces.observations.images:  # Pixels do not change smoothly with anything.
        many_valued = {}
    smooth = []
    try:
        with contextlib.closing(CheckedEnv(env_factory)) as env:
            env.reset(0)
            if env.mask is not None:
                return None
            trials = _Trials(env, env_spaces, list(many_valued.values()))
            with contextlib.suppress(_CannotTell):
                smooth = [name for name, leaf in many_valued.items() if trials.is_smooth_in(leaf)]
    except (InputError, RunError):  # Training will say how the environment fails.
        return None
    if not (names := (*boxes, *smooth)):
        return None
    reasons = [f"the space of {_describe(boxes)} is a Box of whole numbers"] if boxes else []
    if smooth:
        reasons.append(f"neighbouring values of {_describe(smooth)} have similar effects")
    return Choice({"ordered_actions": len(names) == len(whole_numbers) or names}, ", and ".join(reasons))


def is_smooth(results: np.ndarray) -> bool:
    """Return whether `results` [seeds, rising values, a return and then an observation] change smoothly."""
    returns, obs = np.split(results, [1], axis=2)
    if max(len(np.unique(of_seed)) for of_seed in returns) < _MIN_DISTINCT_RETURNS:
        return False
    of_obs = _roughness(obs)
    # Choices that are listed by kind move some numbers smoothly, but each also moves a number of its own.
    if np.count_nonzero(of_obs > _ARBITRARY_ROUGHNESS) > _MAX_ARBITRARY_FRACTION * len(of_obs):
        return False
    return all(ratios.mean() <= _MAX_ROUGHNESS for ratios in (_roughness(returns), of_obs) if ratios.size)


def _roughness(results: np.ndarray) -> np.ndarray:
    """Return the mean difference between neighbouring values, over the mean difference between any two.

    `results` is [seeds, values, measures], by rising value. There is a ratio for each measure that varies.
    """
    between_neighbours = np.abs(np.diff(results, axis=1)).mean((0, 1))
    shifted = (np.roll(results, shift, axis=1) for shift in range(1, results.shape[1]))
    between_any = np.mean([np.abs(other - results).mean((0, 1)) for other in shifted], axis=0)
    return between_neighbours[between_any > 0] / between_any[between_any > 0]


class _Trials:
    """Begins the same episodes with different values of one entry of the action, for the given leaves."""

    def __init__(self, env: CheckedEnv, env_spaces: Spaces, leaves: list[Leaf]) -> None:
        self._env, self._actions, self._observations = env, env_spaces.actions, env_spaces.observations
        self._rng = np.random.default_rng(0)
        num_entries = sum(len(discrete_ranges(leaf.space)[1]) for leaf in leaves)
        self._max_trials, self._trials = num_entries * _TRIED_SEEDS * _TRIED_VALUES, 0
        self._start_time = time.perf_counter()

    def is_smooth_in(self, leaf: Leaf) -> bool:
        """Return whether the return and the next observation change smoothly with each entry of a leaf."""
        return all(self._is_smooth_in_column(column) for column in self._columns(leaf))

    def _columns(self, leaf: Leaf) -> Iterator[int]:
        """Yield the columns of a row of actions that a discrete leaf takes."""
        start = 0
        for part in self._actions.parts:
            if part.leaf.path == leaf.path:
                yield from range(start, start + part.width)
            if isinstance(part, DiscretePart):
                start += part.width

    def _is_smooth_in_column(self, column: int) -> bool:
        size = self._actions.discrete_sizes[column]
        all_legal = np.ones((_HELD_STEPS, self._actions.mask_size), bool)
        results = []
        for seed in range(_TRIED_SEEDS):
            rows = random_actions(self._actions, all_legal, self._rng)
            # One from each of several equal ranges, since even steps could hide a pattern that repeats.
            ranges = np.array_split(np.arange(size), min(size, _TRIED_VALUES))
            values = [self._rng.choice(values) for values in ranges]
            by_value = {}
            for value in self._rng.permutation(values):  # so that a drift over time cannot look smooth
                rows[:, column] = value
                by_value[value] = self._play(seed, rows)
            results.append([by_value[value] for value in values])
        return is_smooth(np.array(results))

    def _play(self, seed: int, rows: np.ndarray) -> np.ndarray:
        """Return the sum of the rewards of the actions `rows`, then the numbers observed after the first."""
        env, total, observed = self._env, 0.0, None
        env.reset(seed)
        for action in self._actions.decode(rows):
            if env.mask is not None:
                raise _CannotTell
            observation, reward, terminated, truncated = env.step(action)
            total += reward
            if observed is None:  # A Discrete observation, such as a stock level, is read as a number.
                parts = self._observations.parts
                observed = [part.leaf.extract(observation, "observation").flatten() for part in parts]
            if terminated or truncated:
                break
        self._trials += 1
        seconds = time.perf_counter() - self._start_time
        if seconds > _MAX_SECONDS / 10 and seconds * self._max_trials / self._trials > _MAX_SECONDS:
            raise _CannotTell
        return np.concatenate([[total], *(observed or ())], dtype=np.float64)


def _is_box_of_amounts(space: spaces.Space) -> bool:
    """Return whether a space is an integer Box with more than the two values of a switch."""
    return isinstance(space, spaces.Box) and bool((space.high.astype(float) - space.low > 1).any())


def _has_many_choices(space: spaces.Space) -> bool:
    return not isinstance(space, spaces.Box) and bool((discrete_ranges(space)[1] >= _MIN_VALUES).all())


def _describe(names: list[str]) -> str:
    return "the action" if names == ["action"] else join_truncated(names)
