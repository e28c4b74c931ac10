"""Answers about a decision that come from the real environment alone."""

from collections.abc import Sequence

import numpy as np

from whyrl.causal.factorisation import Factorisation
from whyrl.explanations.answers import Comparison, Verdict
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.simulator.effects import SimulatorEffects
from whyrl.explanations.simulator.importance import estimate_importance
from whyrl.explanations.simulator.paired_rollouts import MIN_PAIRS, Effort, play_pairs, to_comparison
from whyrl.explanations.single_agent.answer import Reliability
from whyrl.explanations.single_agent.comparison import decompose_gap
from whyrl.explanations.single_agent.episode import Episode, transitions_of
from whyrl.explanations.single_agent.method import WhyNot
from whyrl.explanations.single_agent.rollouts import RECORDED_SAMPLES, Rollouts

_UNREACHABLE = (
    "whyrl cannot put the simulator in this state, since the environment holds more than these variables. "
    "Give --method model to ask a learned model."
)
_CHAIN_SHARE = 0.5


class SimulatorMethod:
    """Compares actions by paired real rollouts, and checks each link of a chain by intervention."""

    name = "simulator"

    def __init__(
        self, context: ExplainContext, variables: Factorisation, *, is_thorough: bool = False
    ) -> None:
        self._context, self.variables, self._is_thorough = context, variables, is_thorough

    def begin(self, episode: Episode) -> None:
        """Turn to another episode, and refuse a declared reward that disagrees with it."""
        self._episode = episode
        if self._context.is_real:
            self.variables.check_declared_rules(episode.experience)

    def effects(self, step: int, alternative: np.ndarray, time_share: float) -> SimulatorEffects | None:
        """Return what measures the effects of an action, or None for a state that cannot be reached."""
        context, share = self._context, _CHAIN_SHARE * time_share
        if not context.is_real:
            return None
        return SimulatorEffects(context, self.variables, self._episode, step, alternative, time_share=share)

    def compare(self, questions: Sequence[tuple[int, np.ndarray]], time_share: float) -> list[WhyNot]:
        """Return the comparison of the chosen action with the alternative, at each given step."""
        return [self._compare(step, alternative, time_share) for step, alternative in questions]

    def importance(self) -> tuple[np.ndarray, int]:
        """Return the importance of each step, and the number of steps that were examined."""
        return estimate_importance(self._context, is_thorough=self._is_thorough)

    def reliability(self, step: int) -> Reliability:
        """Return the warnings that apply to any answer."""
        context, warnings = self._context, []
        if context.typed_step is not None and context.novelty.novelty(context.state(step)):
            warnings.append("This state is unlike those that the policy visits.")
        if context.is_real and not context.branches.can_replay:
            warnings.append(
                "The environment ignores its seed, so every run starts from one copy of it. If it had "
                "already drawn something that it does not show, the result holds only for that draw."
            )
        return Reliability(warnings=warnings)

    def _compare(self, step: int, alternative: np.ndarray, time_share: float) -> WhyNot:
        context, variables, horizon = self._context, self.variables, self._context.question.horizon
        if not context.is_real:
            return WhyNot(
                Comparison(
                    alternative=context.actions.name(alternative),
                    return_gap=None,
                    interval=None,
                    verdict=Verdict.CANNOT_TELL,
                    cannot_tell_reason=_UNREACHABLE,
                )
            )
        effort = Effort(context.seconds)
        if time_share < 1:
            effort = Effort(
                time_share * context.seconds, min_steps=0, min_pairs=MIN_PAIRS, max_pairs=4 * MIN_PAIRS
            )
        pairs = play_pairs(context, step, context.raw_action(alternative), effort)
        max_steps = max(trace.length for trace in (*pairs.chosen, *pairs.alternative))
        rollouts = Rollouts.zeros(variables, (1, 2, len(pairs.gaps)), horizon=horizon, max_steps=max_steps)
        for branch, traces in enumerate((pairs.chosen, pairs.alternative)):
            for sample, trace in enumerate(traces):
                inputs, outputs, _ = transitions_of(trace, variables, context.actions)
                index, length = (0, branch, sample), trace.length
                rewards = context.gamma ** np.arange(length)[:, None] * variables.term_rewards(
                    inputs, outputs
                )
                rollouts.within_horizon[index] = rewards[:horizon].sum(0)
                rollouts.beyond_horizon[index] = rewards[horizon:].sum(0)
                rollouts.lengths[index], rollouts.terminated[index] = length, trace.terminated
                rollouts.mean_rewards[:length, branch] += rewards.sum(1) / len(traces)
                if sample < RECORDED_SAMPLES:
                    rollouts.inputs[:length, 0, branch, sample] = inputs[: len(rollouts.inputs)]
        return WhyNot(
            to_comparison(context, pairs, alternative), decompose_gap(rollouts, variables), rollouts
        )
