"""Matches of a repeated matrix game between two policies, with the second as part of the environment."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from whyrl.core.protocols import Policy
from whyrl.core.records import Step, View
from whyrl.core.seeding import derive_seed
from whyrl.envs.rps.game import PAYOFF, encode_throws, no_throws, throws_view
from whyrl.rollout.episodes import run_policy

MATCHES_PER_BATCH = 256

PolicyFactory = Callable[[Sequence[int]], Policy]
"""Returns a new policy that plays one match for each of the given seeds."""


class _OpponentEnv:
    """Matches against a given opponent, as an environment whose episodes never end."""

    def __init__(self, opponent: Policy, num_envs: int) -> None:
        self.num_envs, self._opponent = num_envs, opponent
        self.throws = no_throws(num_envs)  # [num_envs, 2] the latest: the player's, then the opponent's
        self._never = np.zeros(num_envs, bool)

    def reset(self, first_seed: int = 0) -> View:
        self.throws = no_throws(self.num_envs)
        view = throws_view(self.throws, elapsed=0)
        self._legal, self._elapsed = view.legal, np.zeros(self.num_envs, np.int64)
        return view

    def step(self, action: np.ndarray) -> Step:
        opponent_view = View(encode_throws(self.throws[:, ::-1]), self._legal, None, self._elapsed)
        self.throws = np.concatenate((action, self._opponent.act(opponent_view)), axis=1)
        self._elapsed = self._elapsed + 1
        obs, legal = encode_throws(self.throws), self._legal
        reward = PAYOFF[self.throws[:, 0], self.throws[:, 1]]
        return Step(obs, legal, obs, legal, reward, self._never, self._never)


def play_rounds(first: Policy, second: Policy, num_matches: int) -> Iterator[np.ndarray]:
    """Yield each round's throws [num_matches, 2], the first player's and the second's, without end."""
    env = _OpponentEnv(second, num_matches)
    for _ in run_policy(env, first, env.reset()):
        yield env.throws


def play_matrix_matches(
    first: PolicyFactory,
    second: PolicyFactory,
    *,
    matches: int,
    throws: int,
    first_seed: int,
    batch_size: int = MATCHES_PER_BATCH,
    stop: Callable[[], bool] = lambda: False,
) -> np.ndarray | None:
    """Return the throws [matches, throws, 2] of whole matches, or None if `stop` became true.

    In match `i` the second player's seed is `first_seed + i`, and the first player's is derived from that.
    """
    history = np.empty((matches, throws, 2), np.int8)
    for start in range(0, matches, batch_size):
        seeds = range(first_seed + start, first_seed + min(start + batch_size, matches))
        first_policy = first([derive_seed(seed, "first seat") for seed in seeds])
        rounds = play_rounds(first_policy, second(seeds), len(seeds))
        for time, latest in enumerate(islice(rounds, throws)):
            if stop():
                return None
            history[start : start + batch_size, time] = latest
    return history


def match_returns(history: np.ndarray) -> np.ndarray:
    """Return the first player's return [matches] from the throws [matches, throws, 2]."""
    return PAYOFF[history[..., 0], history[..., 1]].sum(1, dtype=float)
