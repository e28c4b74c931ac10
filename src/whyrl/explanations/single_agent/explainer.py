"""Explains the steps of a single agent that observes numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from rich.markup import escape

from whyrl.causal.factorisation import Factorisation
from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.explanations.answers import Importance, StepOutline
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.explainer import episode_title, replay_frames, require_step
from whyrl.explanations.render import text
from whyrl.explanations.simulator.method import SimulatorMethod
from whyrl.explanations.single_agent.answer import InputAnalysis, SingleAgentAnswer, Verification
from whyrl.explanations.single_agent.attribution import attributions
from whyrl.explanations.single_agent.chain import ChainTracer, IndexedChain
from whyrl.explanations.single_agent.comparison import compare_trajectories
from whyrl.explanations.single_agent.counterfactual import counterfactual_state
from whyrl.explanations.single_agent.episode import Episode
from whyrl.explanations.single_agent.method import Method, WhyNot
from whyrl.explanations.single_agent.sensitivity import sensitivities
from whyrl.explanations.single_agent.what_if import WhatIf
from whyrl.play.terminal import parse_move
from whyrl.simulation.branches import CANNOT_BRANCH
from whyrl.simulation.simulator import until
from whyrl.simulation.task_check import TaskCheck

_MAX_ALTERNATIVES_TRACED = 4
_STEPS_PER_BATCH = 8  # when many steps are explained for a page
_PAGE_TIME = 15  # A page's why-nots may take this many times as long as a single one.


class SingleAgentExplainer:
    """Answers "why?" with a causal chain and "why not?" with rollouts, both from `source`."""

    def __init__(self, context: ExplainContext, source: Method) -> None:
        self.context, self.source, self.method = context, source, source.name
        self.task: TaskCheck | None = context.task
        self.title, self.page_note = episode_title(context.eval_setup), context.caveat
        self.default_step = context.typed_step
        self._reward_terms = parse_reward_terms(context.question.rewards, source.variables)
        self._importance: Importance | None = None  # computed on first use
        self._begin_episode()

    @property
    def episode_length(self) -> int:
        """The number of steps that can be explained."""
        return self.episode.length

    def reset(self, seed: int) -> None:
        """Play the episode of another seed."""
        self.context.reset(seed)
        self._begin_episode()

    def describe_step(self, step: int) -> str:
        """Return the state, the action and the reward at `step`."""
        context = self.context
        values = zip(context.vocabulary.variables, context.state(step), strict=True)
        state = "  ".join(f"{variable.name} {variable.format_value(value)}" for variable, value in values)
        action = context.actions.name(context.chosen[step])
        summary = f"step {step}  {state}  -> {action}, reward {context.trace.rewards[step]:.4g}"
        return escape(f"{summary}, the end" if step == self.episode_length - 1 else summary)

    def outline(self, step: int) -> StepOutline:
        """Return the variables, the action and the reward at `step`."""
        return self.context.outline(step)

    def alternatives(self, step: int) -> list[str]:
        """Return the legal neighbours of the action at `step`."""
        return self.context.alternative_names(step)

    def importance(self) -> Importance:
        """Return, for each step, how much another action would change the return, or 0 if negligibly."""
        if self._importance is None:
            (importance, num_examined), notes = self.source.importance(), []
            if num_examined < self.episode_length:
                notes.append(f"Only {num_examined:,} of the {self.episode_length:,} steps were examined.")
            if not self.episode.has_ended:
                notes.append(text.describe_stopped_episode(self.episode_length))
            self._importance = Importance(
                np.where(importance > self.context.negligible_gap, importance, 0.0), notes
            )
        return self._importance

    def is_chosen(self, step: int, action: Any) -> bool:
        """Return whether the policy chose `action` at `step`."""
        return self.context.is_chosen(step, self.context.parse_action(step, action))

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> SingleAgentAnswer:
        """Return the causal chain at `step`, and for a why-not the comparison of rollouts."""
        step = require_step(step, self.episode_length)
        requested = None if why_not is None else self.context.parse_action(step, why_not)
        answer, traced = self.answer_why(step, requested, 1.0)
        alternative = traced if requested is None else requested
        if alternative is None or (requested is None and not verify):
            return answer
        (result,) = self.source.compare([(step, alternative)], 1.0)
        answer = self._with_comparison(answer, result)
        if not verify:
            return answer
        if not isinstance(self.source, SimulatorMethod):
            if not self.context.branches.can_branch:
                raise InputError(f"This answer cannot be verified. {CANNOT_BRANCH}")
            (result,) = SimulatorMethod(self.context, self.source.variables).compare(
                [(step, alternative)], 1.0
            )
        return replace(
            answer,
            verification=Verification(comparison=result.comparison, decomposition=result.decomposition),
        )

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[SingleAgentAnswer]:
        """Explain many steps, each with a quick why-not."""
        time_share = min(_PAGE_TIME / len(steps), 0.5)
        for start in range(0, len(steps), _STEPS_PER_BATCH):
            batch = steps[start : start + _STEPS_PER_BATCH]
            whys = [
                self.answer_why(step, self.context.parse_if_legal(step, why_not), time_share)
                for step in batch
            ]
            questions = [(answer.decision.step, other) for answer, other in whys if other is not None]
            results = iter(self.source.compare(questions, time_share) if questions else ())
            for answer, other in whys:
                yield answer if other is None else self._with_comparison(answer, next(results))

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        """Return a frame from before each step, and the frames per second."""
        context, trace = self.context, self.context.trace
        context.simulator.release_instances()
        frames, fps = replay_frames(context.eval_setup, trace.script.seed, trace.actions)
        # Finish the recording before the rollouts need the only instance.
        return iter(list(frames)) if context.eval_setup.env_factory.max_envs else frames, fps

    def _begin_episode(self) -> None:
        self.episode = Episode.of(self.context.trace, self.source.variables, self.context.actions)
        self._importance = None
        self.source.begin(self.episode)

    def answer_why(
        self, step: int, requested: np.ndarray | None, time_share: float
    ) -> tuple[SingleAgentAnswer, np.ndarray | None]:
        """Return the answer without a why-not, and the alternative action that its chain contrasts with."""
        context, outputs = self.context, self.context.policy_outputs(step)
        target = None if requested is None or context.is_chosen(step, requested) else requested
        candidates = context.alternatives(step, outputs) if target is None else target[None]
        trace, alternative = self._trace_best(step, candidates, time_share)
        chain = trace or IndexedChain([], {})
        reliability = self.source.reliability(step)
        if context.actor.has_memory:
            reliability.warnings.append(
                "The policy gives different actions for the same observation, "
                "so its inputs cannot be examined. "
                "If it keeps a state between calls, that state is not reset between the simulated runs."
            )
        reliability.warnings.extend(filter(None, [context.caveat]))
        answer = SingleAgentAnswer(
            decision=context.decision(step, outputs),
            alternative=None if alternative is None else context.actions.name(alternative),
            horizon=context.question.horizon,
            chain=(chain.minimal() if context.question.minimal else chain).to_chain(self.source.variables),
            has_effects=trace is not None,
            inputs=self._analyze_inputs(step, target),
            reliability=reliability,
            is_unnamed=context.vocabulary.is_unnamed,
        )
        return answer, alternative

    def _analyze_inputs(self, step: int, target: np.ndarray | None) -> InputAnalysis:
        if not self.context.actor.can_query:
            return InputAnalysis([], [], None)
        what_if = WhatIf(self.context, step)
        counterfactual = counterfactual_state(what_if, target)
        if counterfactual is None and target is not None:
            counterfactual = counterfactual_state(what_if, None)
        return InputAnalysis(sensitivities(what_if), attributions(what_if), counterfactual)

    def _trace_best(
        self, step: int, candidates: np.ndarray, time_share: float
    ) -> tuple[IndexedChain | None, np.ndarray | None]:
        """Return a chain and its alternative: the first candidate that affects a reward, or else anything."""
        best, best_alternative = None, candidates[0] if len(candidates) else None
        question, deadline = self.context.question, self.context.deadline(time_share / 2)
        real = self.episode.transitions.select(slice(step, step + question.horizon))
        for candidate in until(deadline, candidates[:_MAX_ALTERNATIVES_TRACED]):
            effects = self.source.effects(step, candidate, time_share)
            if effects is None:
                break
            trace = ChainTracer(effects, self.source.variables).trace(
                real,
                self.context.actions.values(candidate),
                threshold=question.threshold,
                reward_terms=self._reward_terms,
            )
            if trace.reaches_target:
                return trace, candidate
            if best is None or (trace.links and not best.links):
                best, best_alternative = trace, candidate
        return best, best_alternative

    def _with_comparison(self, answer: SingleAgentAnswer, result: WhyNot) -> SingleAgentAnswer:
        schema, trajectories = self.source.variables.schema, None
        if result.rollouts is not None:
            in_chain = {node.variable for node in answer.chain.nodes if node.step > 0}
            relevant = [column for column, variable in enumerate(schema.state) if variable.name in in_chain]
            action_std = self.context.actions.layout.to_env_values(self.context.visited.action).std(0)
            input_std = np.concatenate((self.context.novelty.std, np.where(action_std > 0, action_std, 1)))
            trajectories = compare_trajectories(result.rollouts, schema, input_std, relevant)
        return replace(
            answer,
            comparison=result.comparison,
            gamma=self.context.gamma,
            decomposition=result.decomposition,
            trajectories=trajectories,
        )


def parse_reward_terms(requested: Sequence[str], variables: Factorisation) -> list[int] | None:
    """Return the indices of the reward terms that the user named, or None for all."""
    names, indices = dict(enumerate(term.name for term in variables.reward_terms)), []
    for name in requested:
        if (index := parse_move(name, names)) is None:
            raise InputError(
                f"There is no reward {short_repr(name)}.{did_you_mean(name, names.values())} "
                f"Choose from: {', '.join(names.values()) or 'none'}."
            )
        indices.append(index)
    return indices or None
