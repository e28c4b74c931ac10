"""Answers "why not this other action?" with imagined rollouts, and verifies the answer with real ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whyrl.explanations.answers import Comparison, Verdict
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.render import text
from whyrl.explanations.rollouts import Rollouts
from whyrl.explanations.simulator.episode import Episode
from whyrl.explanations.simulator.verification import real_rollouts
from whyrl.explanations.world_model.answer import Verification, WorldModelAnswer
from whyrl.explanations.world_model.comparison import compare_returns, compare_trajectories
from whyrl.explanations.world_model.fitting.fitted_model import FittedModel
from whyrl.explanations.world_model.fitting.training import episode_steps_needed
from whyrl.explanations.world_model.imagination import episode_time_limit, imagine_rollouts, max_rollout_steps

_NUM_REAL_PAIRS = 16
_NEGLIGIBLE_FRACTION = 0.05  # of the mean absolute reward of a step
_MAX_UNFINISHED_FRACTION = 0.05  # of the rollouts


def negligible_gap(episode: Episode) -> float:
    """Return the largest gap in return that counts as no difference."""
    return _NEGLIGIBLE_FRACTION * float(np.abs(episode.experience.reward).mean())


class WhyNotAnalysis:
    """Compares the chosen actions of one episode with alternatives. `seed` is the one that the user gave."""

    def __init__(
        self, context: ExplainContext, fitted: FittedModel, episode: Episode, *, horizon: int, seed: int
    ) -> None:
        self._context, self._fitted, self._episode = context, fitted, episode
        self._horizon, self._seed = horizon, seed
        self._max_steps = max_rollout_steps(context, episode, horizon)

    def compare(self, questions: Sequence[tuple[WorldModelAnswer, np.ndarray]]) -> list[WorldModelAnswer]:
        """Return each answer with a comparison to its alternative action. All are imagined in one batch."""
        start_steps, first_actions = [], []
        for answer, alternative in questions:
            step = answer.decision.step
            start_steps += [step, step]
            first_actions += [self._episode.experience.action[step], alternative]
        num_samples = self._context.settings.draws
        if self._fitted.forecaster:  # It has fewer members, and far shorter rollouts.
            num_samples *= 2
        rollouts = imagine_rollouts(
            self._context,
            self._fitted,
            self._episode,
            np.array(start_steps),
            np.vstack(first_actions),
            horizon=self._horizon,
            max_steps=self._max_steps,
            num_samples=num_samples,
        )
        return [
            self._with_comparison(answer, alternative, rollouts.select(slice(2 * index, 2 * index + 2)))
            for index, (answer, alternative) in enumerate(questions)
        ]

    def verify(self, step: int, alternative: np.ndarray) -> Verification:
        """Return the gap between the chosen action and the `alternative` in the real environment."""
        rollouts, has_hindsight = real_rollouts(
            self._context,
            self._episode,
            step,
            alternative,
            horizon=self._horizon,
            max_steps=self._max_steps,
            num_pairs=_NUM_REAL_PAIRS,
        )
        num_pairs = rollouts.lengths.shape[-1]
        gap, decomposition = compare_returns(rollouts, self._context.variables, is_stochastic=num_pairs > 1)
        hindsight_reason = text.HINDSIGHT_REASON if has_hindsight else None
        return Verification(
            return_gap=gap.mean,
            interval=(gap.low, gap.high),
            decomposition=decomposition,
            num_pairs=num_pairs,
            cannot_tell_reason=self._unfinished_reason(step, rollouts) or hindsight_reason,
        )

    def _with_comparison(
        self, answer: WorldModelAnswer, alternative: np.ndarray, rollouts: Rollouts
    ) -> WorldModelAnswer:
        context, fitted, step = self._context, self._fitted, answer.decision.step
        gap, decomposition = compare_returns(rollouts, context.variables, is_stochastic=fitted.is_stochastic)
        cannot_tell_reason = self._unfinished_reason(step, rollouts) or self._coverage_reason(step)
        verdict = Verdict.CANNOT_TELL
        if fitted.has_learned and not cannot_tell_reason:
            verdict = Verdict.from_interval(gap.low, gap.high, negligible=negligible_gap(self._episode))
        comparison = Comparison(
            alternative=context.actions.name(alternative),
            return_gap=gap.mean,
            interval=(gap.low, gap.high),
            verdict=verdict,
            cannot_tell_reason=cannot_tell_reason,
        )
        in_chain = {node.variable for node in answer.chain.nodes if node.step > 0}
        relevant = [
            column for column, variable in enumerate(context.schema.state) if variable.name in in_chain
        ]
        return replace(
            answer,
            comparison=comparison,
            gamma=context.gamma,
            decomposition=decomposition,
            trajectories=compare_trajectories(rollouts, context.schema, fitted.model.encoder.std, relevant),
        )

    def _unfinished_reason(self, step: int, rollouts: Rollouts) -> str | None:
        """Return a caveat if the rollouts were stopped while their later rewards still mattered."""
        context = self._context
        steps_left = episode_time_limit(context, self._fitted, self._episode) - step
        if self._max_steps >= min(steps_left, context.discount_cutoff_steps(self._horizon)):
            return None
        if rollouts.n_step_returns is not None:  # Learned values cover the rest, provided that it is finite.
            is_unfinished = not self._episode.has_ended
        else:
            was_stopped = ~rollouts.terminated & (rollouts.lengths >= self._max_steps)
            is_unfinished = bool(was_stopped.mean() > _MAX_UNFINISHED_FRACTION)
        return text.unfinished_rollouts_reason(self._max_steps, context.gamma) if is_unfinished else None

    def _coverage_reason(self, step: int) -> str | None:
        """Return a caveat if the rollouts reach further into the episode than the model's training data."""
        covered = self._fitted.episode_steps_covered
        if min(episode_steps_needed(self._context, self._episode), step + self._max_steps) <= covered:
            return None
        return (
            f"The model was trained on only the first {covered:,} steps of an episode. "
            f"Run the command with --seed {self._seed} to fit it to more."
        )
