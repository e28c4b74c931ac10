"""Telling that a run learns nothing, what the likely cause is, and what to try next."""

from collections import deque
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from whyrl.config.settings import Settings
from whyrl.core.profile import Choice, EnvProfile
from whyrl.evaluation.baselines import Baselines
from whyrl.evaluation.remarks import is_better, keeps_limit
from whyrl.evaluation.sample import EpisodeSummary
from whyrl.training.result import Run

# A run is given up only in this part of its budget: it needs time to start, and so does the next attempt.
_FIRST_CHECK, _LAST_CHECK = 0.3, 0.7
_NUM_WINDOWS = 6  # The trend is taken between the last two of this many parts of the run so far.
_RECENT_EVALUATIONS = 3
_HORIZON_FACTOR, _MAX_HORIZON = 10, 1000
_MIN_HORIZONS_PER_EPISODE = 2.5  # With fewer, a longer horizon changes little.
_MORE_EXPLORATION: dict[str, dict[str, Any]] = {
    "sac": {"noise_timescale": 1000, "target_entropy": 0.0},
    "ppo": {"novelty": True, "novelty_weight": 0.2, "entropy_weight": 0.04},
    "dqn": {"novelty": True, "novelty_weight": 0.2, "exploration_repeat": 10},
}


def baselines_to_beat(baselines: Baselines, settings: Settings) -> list[EpisodeSummary]:
    """Return the measured scores of the constant and of random actions, if they keep any limit on a cost."""
    measured = (baselines.constant or baselines.zero, baselines.random)
    return [score for score in measured if score and keeps_limit(score, settings.cost_limit) is not False]


def has_learned(run: Run, baselines: Sequence[EpisodeSummary]) -> bool:
    """Return whether a finished run's policy is better than each baseline by more than luck."""
    assert run.mean_return is not None
    error = run.standard_error
    score = EpisodeSummary(run.episodes, run.mean_return, error, 0.0, None, run.success_rate, None)
    return all(is_better(score, baseline) for baseline in baselines)


class StuckWatch:
    """A callback that ends a run which has not passed the baselines, and is not on course to.

    It waits for `min_steps`, so that a short budget is not split into attempts that are all too short.
    """

    def __init__(self, settings: Settings, baselines: Sequence[EpisodeSummary], *, min_steps: int) -> None:
        self._settings, self._min_steps = settings, min_steps
        # Giving up on a run that is learning costs far more than going on with one that is not.
        self._return_to_beat = max(score.mean_return + (score.standard_error or 0.0) for score in baselines)
        self._success_to_beat = max(score.success_rate or 0.0 for score in baselines)
        self._training_returns: list[float] = []
        self._recent_passes: deque[bool] = deque(maxlen=_RECENT_EVALUATIONS)
        self.is_stuck = False

    def __call__(self, row: dict[str, Any]) -> bool:
        """Take in a row of metrics, and return whether the run is stuck."""
        if "eval_return" in row:
            succeeds = row.get("eval_success_rate", 0.0) > self._success_to_beat
            self._recent_passes.append(succeeds or row["eval_return"] > self._return_to_beat)
        if "return" not in row:
            return False
        self._training_returns.append(row["return"])
        steps, minutes = self._settings.steps, self._settings.minutes
        spent = max(
            row["step"] / steps if steps else 0, row["train_seconds"] / 60 / minutes if minutes else 0
        )
        is_due = _FIRST_CHECK <= spent <= _LAST_CHECK and row["step"] >= self._min_steps
        if is_due and not any(self._recent_passes) and len(self._training_returns) >= _NUM_WINDOWS:
            self.is_stuck |= self._extrapolated_return(spent) <= self._return_to_beat
        return self.is_stuck

    def _extrapolated_return(self, spent: float) -> float:
        """Return the training return at the end of the budget, if it went on rising as it has lately."""
        returns = self._training_returns
        window = len(returns) // _NUM_WINDOWS
        earlier, latest = fmean(returns[-2 * window : -window]), fmean(returns[-window:])
        return latest + max(0.0, latest - earlier) * _NUM_WINDOWS * (1 - spent) / spent


def likely_cause(profile: EnvProfile, settings: Settings, *, is_first: bool) -> str:
    """Return a sentence on why an attempt may have learned nothing. The second mends a wrong horizon."""
    lowest, highest = profile.reward_range
    if lowest == highest and profile.is_sparse:
        return (
            f"The reward was {lowest:g} in each of {profile.steps:,} random steps, so the agent may never "
            "have found anything to learn from."
        )
    if profile.is_sparse:
        return "Rewards are sparse, so the agent may seldom have reached one."
    if is_first and _longer_gamma(profile, settings):
        return f"With gamma={settings.gamma:g}, an action may pay off too late to count."
    return "The observation may lack what a better action depends on, or a constant action may be the best."


def remedies(profile: EnvProfile, settings: Settings, algorithms: Sequence[Choice]) -> Iterator[list[Choice]]:
    """Yield the choices of each further attempt, the likeliest first, given the first attempt's settings."""
    first, *others = algorithms
    exploration = Choice(
        _MORE_EXPLORATION[settings.algorithm], "the first attempt may have explored too little"
    )
    if profile.is_sparse:
        yield [first, exploration]
    elif gamma := _longer_gamma(profile, settings):
        yield [first, Choice({"gamma": gamma}, "the first attempt's horizon may have been too short")]
    yield from ([other] for other in others)
    if not profile.is_sparse:
        yield [first, exploration]


def _longer_gamma(profile: EnvProfile, settings: Settings) -> float | None:
    """Return the gamma of a much longer horizon, or None if episodes are too short for that to matter."""
    length = min(profile.time_limit or profile.episode_length or _MAX_HORIZON, _MAX_HORIZON)
    if (1 - settings.gamma) * length < _MIN_HORIZONS_PER_EPISODE:
        return None
    return round(1 - max((1 - settings.gamma) / _HORIZON_FACTOR, 1 / length), 4)
