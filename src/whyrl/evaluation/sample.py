"""The returns that a score is the mean of, and which of them are independent."""

import statistics
from collections.abc import Hashable
from dataclasses import dataclass, field

from whyrl.core.intervals import mean_interval
from whyrl.envs.factory import EnvFactory
from whyrl.evaluation.episode_limit import cut_off_episodes
from whyrl.rollout.episodes import EpisodeResults
from whyrl.rollout.matches import Match


@dataclass(frozen=True)
class EpisodeSummary:
    """The means of some episodes. A measure that was not taken is None."""

    episodes: int
    mean_return: float
    standard_error: float | None  # of the mean return; None with only one independent score
    mean_length: float
    terminated_rate: float | None  # The other episodes reached a time limit.
    success_rate: float | None
    mean_cost: float | None


@dataclass(frozen=True)
class ReturnSample:
    """The returns and lengths of some episodes. Adding two samples joins them."""

    returns: list[float]
    lengths: list[int]
    independent: dict[Hashable, float]  # a score for each distinct episode, or distinct pair of games
    cut_episodes: int = 0  # the episodes that whyrl ended, and not the environment
    # These are as in `EpisodeResults`, or empty.
    truncated: list[bool] = field(default_factory=list)
    successes: list[bool | None] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)

    @property
    def mean(self) -> float:
        """The mean return."""
        return statistics.fmean(self.returns)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval of the mean, or None if there are too few independent scores."""
        scores = list(self.independent.values())
        interval = mean_interval(scores)
        if interval is None:
            return None
        shift = self.mean - statistics.fmean(scores)  # Repeated episodes do count in the mean.
        return interval[0] + shift, interval[1] + shift

    @property
    def summary(self) -> EpisodeSummary:
        """The means. If any episode says whether it was a success, those that do not count as failures."""
        episodes, independent = len(self.returns), len(self.independent)
        is_judged = any(success is not None for success in self.successes)
        return EpisodeSummary(
            episodes,
            self.mean,
            standard_error=statistics.stdev(self.returns) / independent**0.5 if independent > 1 else None,
            mean_length=statistics.fmean(self.lengths),
            terminated_rate=self.truncated.count(False) / episodes if self.truncated else None,
            success_rate=self.successes.count(True) / episodes if is_judged else None,
            mean_cost=statistics.fmean(self.costs) if self.costs else None,
        )

    def __add__(self, other: "ReturnSample") -> "ReturnSample":
        return ReturnSample(
            self.returns + other.returns,
            self.lengths + other.lengths,
            self.independent | other.independent,
            self.cut_episodes + other.cut_episodes,
            self.truncated + other.truncated,
            self.successes + other.successes,
            self.costs + other.costs,
        )


def sample_from_returns(returns: list[float], length: int, *, first_seed: int) -> ReturnSample:
    """Return the sample of independent episodes that all have the same length."""
    return ReturnSample(returns, [length] * len(returns), dict(enumerate(returns, first_seed)))


def sample_from_episodes(
    results: EpisodeResults, env_factory: EnvFactory, *, first_seed: int, limit: int
) -> ReturnSample:
    """Return the sample of episodes that were played with the time limit `limit`."""
    returns, lengths, truncated, successes, costs = results
    if env_factory.traits.has_few_starts:
        distinct: dict[Hashable, float] = {
            (score, length): score for score, length in zip(returns, lengths, strict=True)
        }
        return ReturnSample(returns, lengths, distinct, sum(truncated), truncated, successes, costs)
    num_cut_off = 0 if env_factory.max_episode_steps else len(cut_off_episodes(results, limit))
    independent: dict[Hashable, float] = dict(enumerate(returns, first_seed))
    return ReturnSample(returns, lengths, independent, num_cut_off, truncated, successes, costs)


def sample_from_match(match: Match, opponent: str = "") -> ReturnSample:
    """Return the sample of a match, whose games come in pairs that share an opening."""
    pairs: dict[Hashable, float] = {
        (opponent, key): float(match.returns[game : game + 2].mean()) for game, key in match.pair_keys.items()
    }
    return ReturnSample(match.returns.tolist(), list(map(len, match.moves)), pairs, len(match.cut_off))
