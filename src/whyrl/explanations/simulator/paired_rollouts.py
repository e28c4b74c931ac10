"""Chance in the real environment: whether there is any, and how to compare two actions without hindsight."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import random_raw_action
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.gym.generators import GlobalGenerators

_Result = TypeVar("_Result")
_PROBE_STEPS, _PROBES, _RANDOM_STEPS = 2000, 20, 30
_TRIES_PER_PAIR = 4
_MIN_EQUAL_PAIRS, _MIN_EQUAL_STEPS = 4, 20_000


class Draw(NamedTuple):
    """One way for chance to fall: the seed of `reset`, and new seeds for the generators before some steps."""

    seed: int
    needs_reseeding: Mapping[int, int] = {}

    def before_step(self, env: CheckedEnv) -> None:
        if env.elapsed in self.needs_reseeding:
            env.reseed(self.needs_reseeding[env.elapsed])


class History(NamedTuple):
    """What the agent did and saw, up to a decision."""

    seed: int
    actions: Sequence[Any]  # the environment's own
    frames: np.ndarray  # [actions + 1, frame size]


class Played(NamedTuple, Generic[_Result]):
    result: _Result
    rewards: list[float]  # from the decision on


class Pairs(NamedTuple, Generic[_Result]):
    results: list[list[_Result]]  # [pairs][branches]
    is_hindsight: bool  # They share something that chance had decided, and that the agent could not see.


def has_chance(env: CheckedEnv, env_spaces: Spaces, seed: int, actions: Sequence[Any]) -> bool:
    """Return whether one history can go on in two ways, along an episode's `actions` or off them."""
    rng, left = np.random.default_rng(0), _PROBE_STEPS + len(actions)
    for probe in range(_PROBES):
        # Chance may lie behind an action that the policy never takes, or in another episode.
        given = () if probe % 2 else actions[: int(rng.integers(len(actions))) if probe else None]
        start = seed + probe * (probe % 2)
        taken, seen = _trace(env, env_spaces, Draw(start), given, rng)
        if not _repeats(env, env_spaces, Draw(start, {0: probe}), taken, seen):
            return True
        is_alike = np.array_equal(_frame(env_spaces, env.reset(other := seed + _PROBES + probe)), seen[0])
        if is_alike and not _repeats(env, env_spaces, Draw(other), taken, seen):
            return True
        if (left := left - len(taken)) <= 0:
            break
    return False


def play_pairs(
    env: CheckedEnv,
    env_spaces: Spaces,
    history: History,
    play: Callable[[Draw, int], Played[_Result]],
    *,
    count: int,
    other_seeds: bool = True,
) -> Pairs[_Result]:
    """Play branches 0 and 1 under `count` draws of chance, and keep one if chance plays no part.

    Every draw shows the agent the same history. Both branches of a pair have the same draw.
    """
    step, pairs, is_drawn, steps = len(history.actions), list[list[Played[_Result]]](), False, 0
    starts, is_hindsight = _starts(env, env_spaces, history, count, other_seeds=other_seeds)
    for number, start in enumerate(itertools.islice(itertools.cycle(starts), count)):
        luck, pair = history.seed + number, []
        for branch in range(2):
            shared = GlobalGenerators(("numpy", "random"), luck)  # A policy may draw from these too.
            with shared:
                pair.append(play(Draw(start.seed, {**start.needs_reseeding, step: luck}), branch))
                after, steps = (env.draw_seed(), shared.draw()), steps + env.elapsed
                env.reseed(luck)
                shared.seed(luck)
                is_drawn = is_drawn or after != (env.draw_seed(), shared.draw())
        pairs.append(pair)
        is_enough = len(pairs) >= _MIN_EQUAL_PAIRS and (len(pairs) >= len(starts) or steps > _MIN_EQUAL_STEPS)
        rewards = [[played.rewards for played in each] for each in pairs]
        if not is_drawn and is_enough and rewards.count(rewards[0]) == len(rewards):
            del pairs[1:]
            break
    return Pairs([[played.result for played in pair] for pair in pairs], is_hindsight)


def _starts(
    env: CheckedEnv, env_spaces: Spaces, history: History, count: int, *, other_seeds: bool
) -> tuple[list[Draw], bool]:
    """Return draws that repeat the history, by rejection sampling, and whether hindsight remains in them.

    An environment may roll its dice before they show: at reset, or a step ahead.
    """
    step, own = len(history.actions), Draw(history.seed)
    env.reset(history.seed)
    at_the_start = env.draw_seed()
    _follow(env, env_spaces, history, own)
    draws_in_steps = env.draw_seed() != at_the_start
    alike, has_parted = list[Draw](), False
    for number in range(1, 1 + _TRIES_PER_PAIR * count * other_seeds):
        matched = _follow(env, env_spaces, history, draw := Draw(history.seed + number))
        has_parted = has_parted or 0 <= matched < step
        if matched == step:
            alike.append(draw)
        if len(alike) == count:
            return alike, False
    if not draws_in_steps:
        return [own], has_parted
    ahead = list[Draw]()
    for number in range(_TRIES_PER_PAIR * count):
        draw = Draw(history.seed, {step - 1: history.seed + count + number})
        if _follow(env, env_spaces, history, draw) == step:
            ahead.append(draw)
        if len(ahead) == count or (not ahead and number == _TRIES_PER_PAIR):
            break
    return ahead or [own], False


def _follow(env: CheckedEnv, env_spaces: Spaces, history: History, draw: Draw) -> int:
    """Return the last step that looks as it did under this draw, or -1 if none does."""
    if not np.array_equal(_frame(env_spaces, env.reset(draw.seed)), history.frames[0]):
        return -1
    matched = 0
    for action, frame in zip(history.actions, history.frames[1:], strict=True):
        if not _is_legal(env, env_spaces, action):
            break
        draw.before_step(env)
        observation, _, *ends = env.step(action)
        if any(ends) or not np.array_equal(_frame(env_spaces, observation), frame):
            break
        matched += 1
    return matched


def _trace(
    env: CheckedEnv, env_spaces: Spaces, draw: Draw, given: Sequence[Any], rng: np.random.Generator
) -> tuple[list[Any], list[np.ndarray]]:
    """Take the `given` actions and then some at random. Return all of them, and what came of each."""
    taken, seen = list[Any](), [_frame(env_spaces, env.reset(draw.seed))]
    while len(taken) < len(given) + _RANDOM_STEPS:
        is_given = len(taken) < len(given) and _is_legal(env, env_spaces, given[len(taken)])
        taken.append(given[len(taken)] if is_given else random_raw_action(env_spaces.actions, env.mask, rng))
        observation, reward, *ends = env.step(taken[-1])
        seen.append(np.hstack((_frame(env_spaces, observation), reward, ends)))
        if any(ends):
            break
    return taken, seen


def _repeats(
    env: CheckedEnv, env_spaces: Spaces, draw: Draw, taken: Sequence[Any], seen: Sequence[np.ndarray]
) -> bool:
    if not np.array_equal(_frame(env_spaces, env.reset(draw.seed)), seen[0]):
        return False
    for action, expected in zip(taken, seen[1:], strict=True):
        if not _is_legal(env, env_spaces, action):
            return False
        draw.before_step(env)
        observation, reward, *ends = env.step(action)
        if not np.array_equal(np.hstack((_frame(env_spaces, observation), reward, ends)), expected):
            return False
    return True


def _is_legal(env: CheckedEnv, env_spaces: Spaces, action: Any) -> bool:
    if env.mask is None:
        return True
    actions = env_spaces.actions
    return bool(
        actions.is_legal(
            actions.from_env_values(actions.flatten(action)[None]), actions.encode_mask(env.mask)[None]
        )[0]
    )


def _frame(env_spaces: Spaces, observation: Any) -> np.ndarray:
    return env_spaces.observations.encode_batch([observation])[0]
