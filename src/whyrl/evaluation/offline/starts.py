"""The states of a log that returns are measured from, and the logged policy's known return."""

import math
from typing import NamedTuple

import numpy as np

from whyrl.causal.logs.trajectories import Trajectories, even_sample
from whyrl.data.logs.log import Log

_MIN_EPISODES, _MAX_STARTS = 10, 2000
_NEGLIGIBLE_DISCOUNT, _MAX_HORIZON = 0.002, 1000


class Starts(NamedTuple):
    """Where every estimate starts, how far it looks ahead, and what the log earned over that."""

    steps: np.ndarray
    are_first: bool  # whether they begin episodes, or else are spread over a log that has too few
    horizon: int
    gamma: float
    logged_return: float
    std: float  # of one start's return
    standard_error: float

    @property
    def discounts(self) -> np.ndarray:
        """[horizon]: the weight of each step's reward."""
        return self.gamma ** np.arange(self.horizon)


def find_starts(log: Log, trajectories: Trajectories, blocks: np.ndarray, gamma: float) -> Starts:
    """Return the starts. The horizon is as far as half of them reach before they are cut off.

    One that is cut off earlier is taken to go on like the others, as in the Kaplan-Meier estimator.
    """
    are_first = bool(trajectories.begins.sum() >= _MIN_EPISODES)
    steps = even_sample(
        np.flatnonzero(trajectories.begins if are_first else trajectories.is_whole), _MAX_STARTS
    )
    is_terminal = np.zeros(len(log.continues), bool)
    is_terminal[trajectories.rows[trajectories.terminated]] = True
    rows, lasts = trajectories.rows[steps], np.flatnonzero(~log.continues | is_terminal)
    last = lasts[np.searchsorted(lasts, rows)]
    lengths, terminates = last - rows + 1, is_terminal[last]
    longest = math.log(_NEGLIGIBLE_DISCOUNT) / math.log(gamma) if 0 < gamma < 1 else gamma * _MAX_HORIZON
    reach = np.quantile(np.where(terminates, lengths.max(), lengths), 0.5, method="higher")
    horizon = max(1, int(min(longest, _MAX_HORIZON, reach)))

    rewards = log.table["reward"] if trajectories.has_reward else np.zeros(len(is_terminal))
    returns, weight = np.zeros(len(steps)), np.ones(len(steps))  # the chance of going on, times the discount
    for time in range(horizon):
        is_seen = time < lengths
        reward = np.where(is_seen, rewards[np.minimum(rows + time, last)], np.nan)
        known = reward[~np.isnan(reward)]
        returns += weight * np.nan_to_num(
            reward, nan=known.mean() if len(known) else trajectories.reward.mean()
        )
        ends = terminates & (lengths == time + 1)
        weight *= gamma * np.where(is_seen, ~ends, 1 - ends.sum() / max(is_seen.sum(), 1))
    # Returns that overlap are correlated, so they are grouped by stretches of several horizons.
    groups = np.arange(len(steps)) if are_first else np.minimum(blocks[rows], rows // (2 * horizon))
    sums = np.bincount(groups, returns - returns.mean())
    error = math.sqrt(sums @ sums) / len(steps) if len(np.unique(groups)) > 2 else float(returns.std())
    return Starts(steps, are_first, horizon, gamma, float(returns.mean()), float(returns.std()), error)
