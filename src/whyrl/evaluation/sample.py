"""The returns that a score is the mean of, and how much evidence they are."""

import statistics
from collections.abc import Hashable
from dataclasses import dataclass

from whyrl.core.intervals import mean_interval
from whyrl.envs.factory import EnvFactory
from whyrl.evaluation.episode_limit import cut_off_episodes
from whyrl.rollout.episodes import EpisodeResults
from whyrl.rollout.matches import Match


@dataclass(frozen=True)
class ReturnSample:
    """Returns and lengths. `independent` has a score for each distinct episode, or pair of games."""

    returns: list[float]
    lengths: list[int]
    independent: dict[Hashable, float]
    cut_episodes: int = 0  # that whyrl, and not the task, ended

    @property
    def mean(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of the mean, or None if there is too little evidence for one."""
        scores = list(self.independent.values())
        if (interval := mean_interval(scores)) is None:
            return None
        shift = self.mean - statistics.fmean(scores)  # Repeats weigh in the mean.
        return interval[0] + shift, interval[1] + shift

    def __add__(self, other: "ReturnSample") -> "ReturnSample":
        return ReturnSample(
            self.returns + other.returns,
            self.lengths + other.lengths,
            self.independent | other.independent,
            self.cut_episodes + other.cut_episodes,
        )


def sample_from_returns(returns: list[float], length: int, *, first_seed: int) -> ReturnSample:
    """Return the sample of independent episodes that all have one length."""
    return ReturnSample(returns, [length] * len(returns), dict(enumerate(returns, first_seed)))


def sample_from_episodes(
    played: EpisodeResults, env_factory: EnvFactory, *, first_seed: int, limit: int
) -> ReturnSample:
    """Return the sample of episodes that were played under the time limit `limit`."""
    if env_factory.is_atari:
        # Without sticky actions a game has a few dozen starts, and a greedy policy repeats itself from each.
        games: dict[Hashable, float] = dict(
            zip(zip(played.returns, played.lengths, strict=True), played.returns, strict=True)
        )
        return ReturnSample(played.returns, played.lengths, games, sum(played.truncated))
    cut = 0 if env_factory.max_episode_steps else len(cut_off_episodes(played, limit))
    return ReturnSample(played.returns, played.lengths, dict(enumerate(played.returns, first_seed)), cut)


def sample_from_match(match: Match, opponent: str = "") -> ReturnSample:
    """Return the sample of a match, whose games come in pairs that share an opening."""
    pairs: dict[Hashable, float] = {
        (opponent, str(match.moves[game : game + 2])): float(match.returns[game : game + 2].mean())
        for game in range(0, len(match.moves), 2)
    }
    return ReturnSample(match.returns.tolist(), list(map(len, match.moves)), pairs, len(match.cut_off))
