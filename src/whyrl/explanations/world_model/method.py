"""Answers about a decision that come from a learned world model."""

from collections.abc import Sequence

import numpy as np

from whyrl.explanations.answers import Comparison, Verdict
from whyrl.explanations.horizons import MAX_UNFINISHED_FRACTION
from whyrl.explanations.render import text
from whyrl.explanations.single_agent.answer import Reliability
from whyrl.explanations.single_agent.comparison import decompose_gap
from whyrl.explanations.single_agent.episode import Episode
from whyrl.explanations.single_agent.method import WhyNot
from whyrl.explanations.single_agent.rollouts import Rollouts
from whyrl.explanations.world_model.conformal import MIN_EPISODES
from whyrl.explanations.world_model.effects import ModelEffects
from whyrl.explanations.world_model.estimate import estimate_from_rollouts
from whyrl.explanations.world_model.fitting.cache import ModelCache
from whyrl.explanations.world_model.fitting.training import episode_steps_needed
from whyrl.explanations.world_model.imagination import episode_time_limit, imagine_pairs, imagined_steps
from whyrl.explanations.world_model.importance import estimate_importance, scored_steps
from whyrl.explanations.world_model.reliability import DataSupport, episode_warnings
from whyrl.viz.progress import ProgressDisplay

_NOT_LEARNED = "The model has not learned this environment."
_NOT_CALIBRATED = "Too few held-out episodes had a choice of action to measure how far the model errs."


class ModelMethod:
    """Compares actions by imagined rollouts. Making one loads or fits the model, which can take minutes."""

    name = "model"

    def __init__(self, cache: ModelCache, display: ProgressDisplay) -> None:
        self.context = context = cache.context
        self.variables, self.files = context.variables, cache.files
        self.fitted = fitted = cache.load_or_fit(
            Episode.of(context.real.seed_trace, self.variables, context.actions), display
        )
        assert fitted.calibration is not None
        self._calibration, self._support = fitted.calibration, DataSupport(context, fitted)
        self._effects = ModelEffects(fitted.model, self.variables, is_stochastic=fitted.is_stochastic)

    def begin(self, episode: Episode) -> None:
        """Turn to another episode, and keep the model."""
        self._episode, self._warnings = episode, episode_warnings(self.context, self.fitted, episode)
        self._max_steps = imagined_steps(self.context, episode, self.context.real.question.horizon)

    def effects(self, step: int, alternative: np.ndarray, time_share: float) -> ModelEffects | None:
        """Return the model's effects, unless it has not learned or there are no real steps to follow."""
        return self._effects if self.fitted.has_learned and self.context.real.is_real else None

    def compare(self, questions: Sequence[tuple[int, np.ndarray]], time_share: float) -> list[WhyNot]:
        """Return the comparison for each step and alternative. All are imagined in one batch."""
        rollouts = imagine_pairs(self.context, self.fitted, self._episode, questions)
        return [
            self._compare(step, alternative, rollouts.select(slice(2 * index, 2 * index + 2)))
            for index, (step, alternative) in enumerate(questions)
        ]

    def importance(self) -> tuple[np.ndarray, int]:
        """Return the importance of each step, and the number of steps that were examined."""
        importance = estimate_importance(self.context, self.fitted, self._episode)
        return importance * self.fitted.has_learned, len(scored_steps(self.context, self._episode.length))

    def reliability(self, step: int) -> Reliability:
        """Return the model's held-out errors, and the warnings for `step`."""
        novelty = self._support.novel_state(self.context.real.state(step))
        return Reliability(
            model=self.fitted.quality,
            calibration_episodes=self._calibration.episodes,
            warnings=[*self._warnings, novelty] if novelty else list(self._warnings),
        )

    def _compare(self, step: int, alternative: np.ndarray, rollouts: Rollouts) -> WhyNot:
        real, state = self.context.real, self.context.real.state(step)
        gap, rollouts = estimate_from_rollouts(rollouts, is_stochastic=self.fitted.is_stochastic)
        interval = (
            (0.0, 0.0) if real.is_chosen(step, alternative) else self._calibration.interval(gap.mean, gap.std)
        )
        reason = (
            (None if self.fitted.has_learned else _NOT_LEARNED)
            or self._unfinished_reason(step, rollouts)
            or self._coverage_reason(step)
            or (_NOT_CALIBRATED if self._calibration.episodes < MIN_EPISODES else None)
            or self._support.novel_state(state)
            or self._support.novel_action(state, real.chosen[step])
            or self._support.novel_action(state, alternative)
        )
        comparison = Comparison(
            alternative=real.actions.name(alternative),
            return_gap=gap.mean,
            interval=interval,
            verdict=Verdict.CANNOT_TELL
            if reason
            else Verdict.from_interval(*interval, negligible=real.negligible_gap),
            cannot_tell_reason=reason,
        )
        return WhyNot(comparison, decompose_gap(rollouts, self.variables, gap.is_counted), rollouts)

    def _unfinished_reason(self, step: int, rollouts: Rollouts) -> str | None:
        """Return a caveat if the rollouts were stopped while their later rewards still mattered."""
        context = self.context
        steps_left = episode_time_limit(context, self.fitted, self._episode) - step
        if self._max_steps >= min(steps_left, context.real.discounted_steps):
            return None
        if rollouts.n_step_returns is not None:  # Learned values cover the rest, provided that it is finite.
            is_unfinished = not self._episode.has_ended
        else:
            was_stopped = ~rollouts.terminated & (rollouts.lengths >= self._max_steps)
            is_unfinished = bool(was_stopped.mean() > MAX_UNFINISHED_FRACTION)
        return text.unfinished_rollouts_reason(self._max_steps, context.gamma) if is_unfinished else None

    def _coverage_reason(self, step: int) -> str | None:
        """Return a caveat if the rollouts reach further into the episode than the model's training data."""
        covered = self.fitted.episode_steps_covered
        if min(episode_steps_needed(self.context, self._episode), step + self._max_steps) <= covered:
            return None
        return (
            f"The model was trained on only the first {covered:,} steps of an episode. "
            f"Run the command with --seed {self.context.real.seed} to fit it to more."
        )
