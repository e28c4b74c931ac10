"""Compares two actions in the real environment, with common random numbers and without hindsight.

A comparison has *hindsight* if all its rollouts share a random outcome that was sampled before the decision
but hidden from the agent, such as the order of a shuffled deck. It then shows which action was lucky, and not
which was better.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from whyrl.core.spaces.env_spaces import Spaces
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.envs.gym.generators import GlobalGenerators
from whyrl.explanations.simulator.noise import NoiseSeeds, replay_actions

_Result = TypeVar("_Result")
_ATTEMPTS_PER_PAIR = 4  # of rejection sampling
# Identical pairs count as deterministic after this many. Other seeds are skipped after this many steps.
_MIN_IDENTICAL_PAIRS, _ENOUGH_IDENTICAL_STEPS = 4, 20_000


class History(NamedTuple):
    """What the agent did and observed before a decision."""

    seed: int
    actions: Sequence[Any]  # raw actions, as the environment takes them
    frames: np.ndarray  # [len(actions) + 1, frame size]: encoded observations


class BranchResult(NamedTuple, Generic[_Result]):
    """One rollout of one of the two actions."""

    result: _Result  # whatever the caller wants to keep
    rewards: list[float]  # from the decision on


def play_pairs(
    env: CheckedEnv,
    env_spaces: Spaces,
    history: History,
    play_branch: Callable[[NoiseSeeds, int], BranchResult[_Result]],
    *,
    num_pairs: int,
    try_other_seeds: bool = True,
) -> tuple[list[list[_Result]], bool]:
    """Play branches 0 and 1 under `num_pairs` samples of the noise, or just one if noise has no effect.

    Return the results [pairs][2], and whether they have hindsight.

    `play_branch(noise, branch)` must reset `env`, repeat the history and play on. Each sample of the noise
    reproduces the history as the agent observed it, and both branches of a pair use the same sample.
    """
    decision_step = len(history.actions)
    prefixes, has_hindsight = _sample_consistent_noise(env, env_spaces, history, num_pairs, try_other_seeds)
    pairs: list[list[BranchResult[_Result]]] = []
    used_random_numbers, total_steps = False, 0
    for index, prefix in enumerate(itertools.islice(itertools.cycle(prefixes), num_pairs)):
        seed, pair = history.seed + index, []
        noise = NoiseSeeds(prefix.reset_seed, {**prefix.step_seeds, decision_step: seed})
        for branch in range(2):
            generators = GlobalGenerators(("numpy", "random"), seed)  # The policy may use these too.
            with generators:
                pair.append(play_branch(noise, branch))
                total_steps += env.elapsed
                used_random_numbers |= _have_advanced(env, generators, seed)
        pairs.append(pair)
        tried_enough = len(pairs) >= _MIN_IDENTICAL_PAIRS and (
            len(pairs) >= len(prefixes) or total_steps > _ENOUGH_IDENTICAL_STEPS
        )
        rewards = [(first.rewards, second.rewards) for first, second in pairs]
        if tried_enough and not used_random_numbers and rewards.count(rewards[0]) == len(rewards):
            del pairs[1:]
            break
    return [[first.result, second.result] for first, second in pairs], has_hindsight


def _have_advanced(env: CheckedEnv, generators: GlobalGenerators, seed: int) -> bool:
    """Return whether any random generator was used since it was given `seed`."""
    next_numbers = env.draw_seed(), generators.draw()
    env.reseed(seed)
    generators.seed(seed)
    return next_numbers != (env.draw_seed(), generators.draw())


def _sample_consistent_noise(
    env: CheckedEnv, env_spaces: Spaces, history: History, count: int, try_other_seeds: bool
) -> tuple[list[NoiseSeeds], bool]:
    """Return up to `count` samples of the noise that reproduce the history, and whether hindsight remains.

    An environment may sample an outcome before it is observed: at reset, or one step ahead. This resamples
    such outcomes by rejection sampling.
    """
    decision_step, original = len(history.actions), NoiseSeeds(history.seed)
    max_attempts = _ATTEMPTS_PER_PAIR * count
    env.reset(history.seed)
    generator_state_at_reset = env.draw_seed()
    _last_matching_step(env, env_spaces, history, original)
    samples_while_stepping = env.draw_seed() != generator_state_at_reset

    # Outcomes that are sampled at reset: look for other episodes that show the same history.
    accepted: list[NoiseSeeds] = []
    has_hidden_start = False
    for attempt in range(max_attempts if try_other_seeds else 0):
        noise = NoiseSeeds(history.seed + 1 + attempt)
        matched = _last_matching_step(env, env_spaces, history, noise)
        if matched == decision_step:
            accepted.append(noise)
        elif matched >= 0:  # It started the same and diverged later.
            has_hidden_start = True
        if len(accepted) == count:
            return accepted, False
    if not samples_while_stepping:
        return [original], has_hidden_start

    # Outcomes that are sampled one step ahead: reseed before the last step of the history.
    accepted = []
    for attempt in range(max_attempts):
        noise = NoiseSeeds(history.seed, {decision_step - 1: history.seed + count + attempt})
        if _last_matching_step(env, env_spaces, history, noise) == decision_step:
            accepted.append(noise)
        if len(accepted) == count or (not accepted and attempt == _ATTEMPTS_PER_PAIR):
            break
    return accepted or [original], False


def _last_matching_step(env: CheckedEnv, env_spaces: Spaces, history: History, noise: NoiseSeeds) -> int:
    """Replay the history under `noise`. Return the last step whose observation matches, or -1 if none."""
    matched = -1
    replayed = replay_actions(env, env_spaces, noise, history.actions)
    for frame, step in zip(history.frames, replayed, strict=False):
        if step.done or not np.array_equal(step.frame, frame):
            break
        matched += 1
    return matched
