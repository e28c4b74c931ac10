"""Explains a player whose inputs cannot be examined one by one: images, variable lengths or recurrent state.

A saliency map shows what the policy attends to, and a why-not is played for real.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from rich.markup import escape

from whyrl.catalog.variables import variable_names
from whyrl.core.errors import InputError
from whyrl.core.protocols import ActionScorer, StatefulPolicy
from whyrl.explanations.answers import Chain, Importance, StepOutline
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.explainer import episode_title, replay_frames, require_step
from whyrl.explanations.render import text
from whyrl.explanations.saliency.answer import SaliencyAnswer
from whyrl.explanations.saliency.perturbation import image_saliency, vector_saliency
from whyrl.explanations.simulator.paired_rollouts import MIN_PAIRS, Effort, play_pairs, to_comparison
from whyrl.simulation.branches import CANNOT_BRANCH
from whyrl.simulation.task_check import TaskCheck
from whyrl.viz.observation_picture import ObservationPicture


class SaliencyExplainer:
    """Explains a trained agent by perturbing its observations, and any player by real rollouts."""

    method = "simulator"
    default_step: int | None = None

    def __init__(self, context: ExplainContext) -> None:
        self._context, self._eval_setup = context, context.eval_setup
        self._layout = self._eval_setup.env_spaces.observations
        self._is_function = context.actor.function_policy is not None
        self.task: TaskCheck | None = context.task
        self.title, self.page_note = episode_title(self._eval_setup), ""
        if self._layout.images and not self._is_function:
            self.page_note = "The image glows where blurring it would change the agent's action scores."
        self._importance: Importance | None = None  # computed on first use
        self._begin_episode()

    @property
    def episode_length(self) -> int:
        """The number of steps that can be explained."""
        return self._context.trace.length

    def reset(self, seed: int) -> None:
        """Play the episode of `seed`."""
        self._context.reset(seed)
        self._begin_episode()

    def describe_step(self, step: int) -> str:
        """Return the agent's value and action at `step`."""
        context = self._context
        outputs, action = context.policy_outputs(step), context.actions.name(context.chosen[step])
        value = f"  value {outputs['value']:.3g}" if "value" in outputs else ""
        return escape(f"step {step}{value}  chooses {action}")

    def outline(self, step: int) -> StepOutline:
        """Return the variables, the action and the reward at `step`."""
        return self._context.outline(step)

    def alternatives(self, step: int) -> list[str]:
        """Return the legal neighbours of the action at `step`."""
        return self._context.alternative_names(step)

    def importance(self) -> Importance:
        """Return, for each step, the range of the agent's Q-values or action probabilities."""
        if self._importance is None:
            context, importance = self._context, np.zeros(self.episode_length)
            layout = context.actions.layout
            for step in range(self.episode_length if layout.width == 1 and not layout.num_continuous else 0):
                outputs = context.policy_outputs(step)
                if (scores := outputs.get("q_values", outputs.get("probabilities"))) is not None:
                    importance[step] = np.ptp(scores[np.isfinite(scores)])
            notes = [] if context.trace.has_ended else [text.describe_stopped_episode(self.episode_length)]
            self._importance = Importance(importance, notes, meaning="The agent's action scores differ")
        return self._importance

    def is_chosen(self, step: int, action: Any) -> bool:
        """Return whether the agent chose `action` at `step`."""
        return self._context.is_chosen(step, self._context.parse_action(step, action))

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> SaliencyAnswer:
        """Return the saliency at `step`, and for a why-not the result of real rollouts."""
        context, step = self._context, require_step(step, self.episode_length)
        outputs, saliency = context.policy_outputs(step), None
        if not self._is_function:
            weights = self._saliency(step)
            saliency = weights.tolist() if self._layout.images else self._saliency_by_name(weights)
        answer = SaliencyAnswer(
            decision=context.decision(step, outputs), chain=Chain([], []), saliency=saliency
        )
        if why_not is not None:
            return self._with_comparison(answer, context.parse_action(step, why_not))
        alternatives = context.alternatives(step, outputs)
        return self._with_comparison(answer, alternatives[0]) if verify and len(alternatives) else answer

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[SaliencyAnswer]:
        """Explain many steps, with no why-not, since each would replay the episode."""
        return (self.answer(step) for step in steps)

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        """Return a frame from before each step, and the frames per second."""
        trace = self._context.trace
        self._context.simulator.release_instances()
        frames, fps = replay_frames(self._eval_setup, trace.script.seed, trace.actions)
        # A heat map must lie over a picture that lines up with the observation.
        if self._layout.images and not self._eval_setup.env_factory.traits.renders_observation:
            return map(
                ObservationPicture(self._layout).draw_row, self._context.branches.frames[:-1, None]
            ), fps
        return frames, fps

    def _begin_episode(self) -> None:
        self._saliencies: dict[int, np.ndarray] = {}
        self._importance = None
        self._scorer, self._scorer_step = self._eval_setup.make_policy(), 0

    def _with_comparison(self, answer: SaliencyAnswer, alternative: np.ndarray) -> SaliencyAnswer:
        context = self._context
        if not context.branches.can_branch:
            raise InputError(f"No actions can be compared in this episode. {CANNOT_BRANCH}")
        effort = Effort(context.seconds, min_pairs=2 if context.settings.seconds else MIN_PAIRS)
        pairs = play_pairs(context, answer.decision.step, context.raw_action(alternative), effort)
        return replace(
            answer,
            comparison=to_comparison(context, pairs, alternative),
            gamma=context.gamma,
            max_rollout_steps=context.max_rollout_steps(context.trace),
        )

    def _saliency(self, step: int) -> np.ndarray:
        if step not in self._saliencies:
            action_scores, obs = self._scorer_at(step).action_scores, self._context.trace.obs[step : step + 1]
            if self._layout.images:
                self._saliencies[step] = image_saliency(action_scores, self._layout, obs)
            else:
                mean_frame = self._context.branches.frames[:-1].mean(0)
                self._saliencies[step] = vector_saliency(action_scores, obs, mean_frame)
        return self._saliencies[step]

    def _saliency_by_name(self, saliency: np.ndarray) -> dict[str, float]:
        """Return a weight for each entry of a vector, and one for each whole text, sequence or graph."""
        names, by_name = variable_names(self._eval_setup.declared_variables, self._layout), dict[str, float]()
        vocabulary = self._context.vocabulary
        names = [
            vocabulary.variables[vocabulary.columns[name]].name if name in vocabulary.columns else name
            for name in names
        ]
        for part in self._layout.parts:
            if part.leaf.convert:
                by_name[part.leaf.name("observation")] = float(saliency[part.entries].sum())
            else:
                by_name.update(zip(names[part.entries], saliency[part.entries].tolist(), strict=True))
        return by_name

    def _scorer_at(self, step: int) -> ActionScorer:
        """Return the policy, with the recurrent state that it had before `step`."""
        if isinstance(self._scorer, StatefulPolicy):
            if step < self._scorer_step:
                self._scorer, self._scorer_step = self._eval_setup.make_policy(), 0
            for time in range(self._scorer_step, step):
                rows, trace = slice(time, time + 1), self._context.trace
                self._scorer.act(self._context.actor.view(trace.obs[rows], trace.legal[rows], time))
            self._scorer_step = step
        if not isinstance(self._scorer, ActionScorer):
            raise InputError("This agent's policy has no action_scores method, which a saliency map needs.")
        return self._scorer
