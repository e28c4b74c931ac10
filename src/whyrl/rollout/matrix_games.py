"""Any player as one side of matches of Rock-Paper-Scissors, and two sides against each other."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from whyrl.core.protocols import Policy
from whyrl.core.records import View
from whyrl.core.seeding import derive_seed
from whyrl.envs.rps.game import PAYOFF, THROWS, NewThrower, Thrower, encode_throws, no_throws
from whyrl.envs.vector.frame_stack import initial_stack, push_frame
from whyrl.rollout.episodes import Player

AT_ONCE = 256  # matches


class PolicyThrower:
    def __init__(self, policy: Policy, frames: int) -> None:
        self._policy, self._frames, self._elapsed, self._obs = policy, frames, 0, np.empty(0)

    def __call__(self, last: np.ndarray) -> np.ndarray:
        view = self._view(last)
        self._obs, self._elapsed = view.obs, self._elapsed + 1
        return self._policy.act(view)[:, 0]

    def inspect(self, last: np.ndarray) -> dict[str, Any]:
        return self._policy.inspect(self._view(last))

    def _view(self, last: np.ndarray) -> View:
        frame, count = encode_throws(last), len(last)
        obs = push_frame(self._obs, frame) if self._elapsed else initial_stack(frame, self._frames)
        return View(obs, np.ones((count, len(THROWS)), bool), None, np.full(count, self._elapsed))


def policy_thrower(new_player: Callable[[int], Policy], frames: int) -> NewThrower:
    return lambda seeds: PolicyThrower(new_player(derive_seed(seeds[0], "throws")), frames)


def fixed_thrower(name: str) -> NewThrower:
    """`random`, or `first`, which always throws rock."""

    def begin(seeds: Sequence[int]) -> Thrower:
        rng, choices = np.random.default_rng(seeds), len(THROWS) if name == "random" else 1
        return lambda last: rng.integers(choices, size=len(last))

    return begin


class InTurn:
    """A player of raw observations. It may keep a memory of its own, so it gets one match at a time."""

    def __init__(self, player: Player) -> None:
        self._player = player

    def __call__(self, seeds: Sequence[int]) -> Thrower:
        self._player.reset()
        return lambda last: np.asarray(self._player.act(last[0].copy()), np.int64).reshape(1)


def play_throws(
    first: NewThrower,
    second: NewThrower,
    *,
    matches: int,
    throws: int,
    first_seed: int,
    stop: Callable[[], bool] = lambda: False,
) -> np.ndarray | None:
    """[matches, throws, seat], or None if `stop` cut in. The second seat's seeds count from `first_seed`."""
    at_once = 1 if isinstance(first, InTurn) or isinstance(second, InTurn) else AT_ONCE
    played = np.empty((matches, throws, 2), np.int8)
    for start in range(0, matches, at_once):
        seeds = range(first_seed + start, first_seed + min(start + at_once, matches))
        ours, theirs = first([derive_seed(seed, "first seat") for seed in seeds]), second(seeds)
        last = no_throws(len(seeds))
        for time in range(throws):
            if stop():
                return None
            last = np.column_stack((ours(last), theirs(last[:, ::-1])))
            played[start : start + at_once, time] = last
    return played


def match_returns(played: np.ndarray) -> np.ndarray:
    """[matches], for the first seat."""
    return PAYOFF[played[..., 0], played[..., 1]].sum(1, dtype=float)
