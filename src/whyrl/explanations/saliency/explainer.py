"""Explains an agent whose inputs no world model can represent: images, variable lengths or recurrent state.

Nothing is imagined. A saliency map shows what the policy attends to, and a why-not is played for real.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from rich.markup import escape

from whyrl.catalog.variables import variable_names
from whyrl.core.errors import InputError
from whyrl.core.intervals import t_margin
from whyrl.core.protocols import ActionScorer
from whyrl.core.records import View
from whyrl.core.seeding import derive_seed
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.evaluation.setup import EvalSetup
from whyrl.explanations.actions import NamedActions
from whyrl.explanations.answers import (
    Chain,
    Comparison,
    Decision,
    Importance,
    Preferences,
    Verdict,
)
from whyrl.explanations.explainer import episode_title, replay_frames, require_step
from whyrl.explanations.horizons import MAX_STEPS, discount_cutoff_steps, max_steps_to_play
from whyrl.explanations.render import text
from whyrl.explanations.saliency.answer import SaliencyAnswer
from whyrl.explanations.saliency.perturbation import image_saliency, vector_saliency
from whyrl.explanations.settings import ExplainSettings, Question
from whyrl.explanations.simulator.counterfactual import measure_gaps
from whyrl.explanations.simulator.inspection import InspectingPolicy
from whyrl.explanations.simulator.intervention import play_real_episode
from whyrl.explanations.simulator.noise import NoiseSeeds
from whyrl.runs.trained_agent import TrainedAgent, saved_policy_of
from whyrl.viz.observation_picture import ObservationPicture

_ENDLESS_ROLLOUT_STEPS = 1000  # where a rollout is stopped if its return is an endless sum


class SaliencyExplainer:
    """Explains a trained agent by perturbing its observations, and by real rollouts."""

    default_step: int | None = None

    def __init__(
        self, agent: TrainedAgent, eval_setup: EvalSetup, question: Question, settings: ExplainSettings
    ) -> None:
        """Play the episode. One that does not end is played far enough to include the question's step."""
        self._saved, self._eval_setup = saved_policy_of(agent), eval_setup
        self._layout, self._actions = eval_setup.env_spaces.observations, NamedActions.from_setup(eval_setup)
        self._is_recurrent = agent.settings.has_memory
        self._gamma = agent.settings.gamma if settings.gamma is None else settings.gamma
        self._effective_horizon = discount_cutoff_steps(self._gamma, question.horizon)
        time_limit = eval_setup.env_factory.max_episode_steps
        self._max_episode_steps = max_steps_to_play(time_limit, question.step, self._effective_horizon)
        self.title, self.page_note = episode_title(eval_setup), ""
        if self._layout.images:
            self.page_note = "The image glows where blurring it would change the agent's action scores."
        self.reset(question.seed)

    @property
    def episode_length(self) -> int:
        """The number of steps that can be explained."""
        return len(self._outputs)

    def reset(self, seed: int) -> None:
        """Play the episode of `seed`."""
        self._seed, self._env_seed = seed, derive_seed(seed, "evaluate")
        env_factory, policy = self._eval_setup.env_factory, InspectingPolicy(self._eval_setup.make_policy())
        self._outputs = policy.outputs
        self._frames: list[np.ndarray] = []  # each [1, frame size], without frame stacking
        legal, actions = [], []
        with contextlib.closing(CheckedEnv(env_factory)) as checked_env:
            env = self._eval_setup.single_env(checked_env)
            episode = play_real_episode(env, env_factory, policy, NoiseSeeds(self._env_seed))
            for view, action, _ in islice(episode, self._max_episode_steps):
                self._frames.append(view.obs[:, -self._layout.frame_size :].copy())
                legal.append(view.legal[0])
                actions.append(action[0])
        self._has_ended = env.has_ended
        self._legal, self._taken = np.array(legal), np.array(actions)
        layout = self._actions.layout
        self._raw_actions = layout.decode(self._taken)
        # The same actions, clipped to their bounds as the environment received them.
        self._chosen = layout.from_env_values(
            np.array([layout.flatten(action) for action in self._raw_actions])
        )
        self._saliencies: dict[int, np.ndarray] = {}
        self._scorer, self._scorer_step = self._saved.fork(), 0

    def describe_step(self, step: int) -> str:
        """Return the agent's value and action at `step`."""
        outputs, action = self._outputs[step], self._actions.name(self._chosen[step])
        value = f"  value {outputs['value']:.3g}" if "value" in outputs else ""
        return escape(f"step {step}{value}  chooses {action}")

    def importance(self) -> Importance:
        """Return, for each step, the range of the agent's Q-values or action probabilities."""
        importance = np.zeros(self.episode_length)
        for step in range(self.episode_length):
            if (scores := self._action_scores(step)) is not None:
                importance[step] = np.ptp(scores[np.isfinite(scores)])
        notes = [] if self._has_ended else [text.describe_stopped_episode(self.episode_length)]
        return Importance(importance, notes, meaning="The agent's action scores differ")

    def is_chosen(self, step: int, action: Any) -> bool:
        """Return whether the agent chose `action` at `step`."""
        return np.array_equal(self._parse_action(step, action), self._chosen[step])

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> SaliencyAnswer:
        """Return the saliency at `step`, and for a why-not the result of real rollouts."""
        step = require_step(step, self.episode_length)
        saliency = self._saliency(step)
        answer = SaliencyAnswer(
            decision=self._decision(step),
            chain=Chain([], []),
            saliency=saliency.tolist() if self._layout.images else self._saliency_by_name(saliency),
        )
        if why_not is not None:
            return self._with_comparison(answer, self._parse_action(step, why_not))
        alternatives = self._actions.alternatives(
            self._chosen[step], self._legal[step], self._action_scores(step)
        )
        return self._with_comparison(answer, alternatives[0]) if verify and len(alternatives) else answer

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[SaliencyAnswer]:
        """Explain many steps, with no why-not, since each would replay the episode."""
        return (self.answer(step) for step in steps)

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        """Return a frame from before each step, and the frames per second."""
        frames, fps = replay_frames(self._eval_setup, self._env_seed, self._raw_actions)
        # A heat map must lie over a picture that lines up with the observation.
        if self._layout.images and not self._eval_setup.env_factory.traits.renders_observation:
            return map(ObservationPicture(self._layout).draw_row, self._frames), fps
        return frames, fps

    @property
    def _has_one_discrete_action(self) -> bool:
        return self._actions.layout.width == 1 and not self._actions.layout.num_continuous

    def _decision(self, step: int) -> Decision:
        chosen = self._chosen[step]
        names = dict(enumerate(self._actions.choice_names())) if self._has_one_discrete_action else {}
        values = self._actions.values(chosen).tolist()
        return Decision(
            step=step,
            episode_length=self.episode_length,
            seed=self._seed,
            action=np.asarray(self._raw_actions[step]).tolist() if len(values) == 1 else values,
            action_name=self._actions.name(chosen),
            preferences=Preferences.from_outputs(self._outputs[step], names),
        )

    def _with_comparison(self, answer: SaliencyAnswer, alternative: np.ndarray) -> SaliencyAnswer:
        step = answer.decision.step
        is_endless = self._effective_horizon > MAX_STEPS and not self._has_ended
        max_steps = _ENDLESS_ROLLOUT_STEPS if is_endless else int(min(self._effective_horizon, MAX_STEPS))
        real = measure_gaps(
            self._eval_setup,
            self._env_seed,
            self._taken[:step],
            np.concatenate(self._frames[: step + 1]),
            (self._chosen[step], alternative),
            gamma=self._gamma,
            max_steps=max_steps,
            is_recurrent=self._is_recurrent,
        )
        cannot_tell_reason = text.HINDSIGHT_REASON if real.has_hindsight else None
        if max_steps < self._effective_horizon and not real.all_ended:
            cannot_tell_reason = text.unfinished_rollouts_reason(max_steps, self._gamma)
        gap, margin = float(real.gaps.mean()), t_margin(real.gaps, confidence=0.9)
        interval = gap - margin, gap + margin
        verdict = Verdict.from_interval(*interval, negligible=0.0)
        comparison = Comparison(
            alternative=self._actions.name(alternative),
            return_gap=gap,
            interval=interval,
            verdict=Verdict.CANNOT_TELL if cannot_tell_reason else verdict,
            cannot_tell_reason=cannot_tell_reason,
        )
        return replace(answer, comparison=comparison, num_pairs=len(real.gaps), max_rollout_steps=max_steps)

    def _saliency(self, step: int) -> np.ndarray:
        if step not in self._saliencies:
            action_scores, obs = self._scorer_at(step).action_scores, self._stacked_obs(step)
            if self._layout.images:
                self._saliencies[step] = image_saliency(action_scores, self._layout, obs)
            else:
                mean_frame = np.concatenate(self._frames).mean(0)
                self._saliencies[step] = vector_saliency(action_scores, obs, mean_frame)
        return self._saliencies[step]

    def _saliency_by_name(self, saliency: np.ndarray) -> dict[str, float]:
        """Return a weight for each entry of a vector, and one for each whole text, sequence or graph."""
        names, by_name = variable_names(self._eval_setup.declared_variables, self._layout), dict[str, float]()
        for part in self._layout.parts:
            if part.leaf.convert:
                by_name[part.leaf.name("observation")] = float(saliency[part.entries].sum())
            else:
                by_name.update(zip(names[part.entries], saliency[part.entries].tolist(), strict=True))
        return by_name

    def _scorer_at(self, step: int) -> ActionScorer:
        """Return the policy, with the recurrent state that it had before `step`."""
        if self._is_recurrent:
            if step < self._scorer_step:
                self._scorer, self._scorer_step = self._saved.fork(), 0
            for time in range(self._scorer_step, step):
                self._scorer.act(
                    View(self._stacked_obs(time), self._legal[time][None], None, np.array([time]))
                )
            self._scorer_step = step
        if not isinstance(self._scorer, ActionScorer):
            raise InputError("This agent's policy has no action_scores method, which a saliency map needs.")
        return self._scorer

    def _stacked_obs(self, step: int) -> np.ndarray:
        """Return the observation [1, size] at `step`. The first frame stands in for any before it."""
        return np.hstack(
            [self._frames[max(0, time)] for time in range(step + 1 - self._layout.frames, step + 1)]
        )

    def _action_scores(self, step: int) -> np.ndarray | None:
        """Return the Q-values or probabilities at `step`, if the action is a single discrete choice."""
        outputs = self._outputs[step]
        scores = outputs.get("q_values", outputs.get("probabilities"))
        return scores if self._has_one_discrete_action else None

    def _parse_action(self, step: int, action: Any) -> np.ndarray:
        return self._actions.parse(action, self._chosen[step], self._legal[step])
