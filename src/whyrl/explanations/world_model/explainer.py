"""Explains the steps of a single-agent episode with a causal world model."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from rich.markup import escape

from whyrl.catalog.environments import score_caveat
from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.core.records import View
from whyrl.core.seeding import derive_seed
from whyrl.envs.gym.checked_env import CheckedEnv
from whyrl.explanations.actions import IllegalAction
from whyrl.explanations.answers import Decision, Importance, Preferences
from whyrl.explanations.explainer import episode_title, replay_frames, require_step
from whyrl.explanations.horizons import max_steps_to_play
from whyrl.explanations.render import text
from whyrl.explanations.settings import Question
from whyrl.explanations.simulator.episode import record_episode
from whyrl.explanations.simulator.inspection import PolicyOutputs, policy_outputs
from whyrl.explanations.simulator.intervention import search_shares_env
from whyrl.explanations.simulator.noise import NoiseSeeds
from whyrl.explanations.world_model.answer import Reliability, WorldModelAnswer
from whyrl.explanations.world_model.chain import ChainTracer, IndexedChain
from whyrl.explanations.world_model.fitting.cache import ModelCache
from whyrl.explanations.world_model.importance import estimate_importance, scored_steps
from whyrl.explanations.world_model.reliability import NoveltyDetector, episode_warnings
from whyrl.explanations.world_model.sensitivity import sensitivities
from whyrl.explanations.world_model.why_not import WhyNotAnalysis, negligible_gap
from whyrl.play.terminal import parse_move
from whyrl.viz.progress import ProgressDisplay

_MAX_ALTERNATIVES_TRACED = 4
_STEPS_PER_BATCH = 8  # when many steps are explained for a page


class WorldModelExplainer:
    """Answers "why?" with a causal chain, and "why not?" with imagined rollouts.

    The constructor plays the episode and refuses a bad question, and only then loads or fits the model, which
    can take minutes.
    """

    default_step: int | None = None

    def __init__(self, cache: ModelCache, question: Question, display: ProgressDisplay) -> None:
        self.context = context = cache.context
        self.model_files, self._question = cache.files, question
        self._max_episode_steps = max_steps_to_play(
            context.time_limit, question.step, context.discount_cutoff_steps(question.horizon)
        )
        self._reward_terms = [self._parse_reward_term(name) for name in question.rewards] or None
        self._play_episode(question.seed)
        self._check_question(question.step, question.why_not)

        self.fitted = fitted = cache.load_or_fit(self.episode, display)
        self._novelty = NoveltyDetector(context.schema.state, fitted.model.state_sample)
        self._tracer = ChainTracer(fitted.model, context.variables, is_stochastic=fitted.is_stochastic)
        settings = context.eval_setup.settings
        caveat = score_caveat(settings.env, settings.env_args)
        self.title = episode_title(context.eval_setup)
        self.page_note = f"All this is {caveat}." if caveat else ""
        self._importance: Importance | None = None  # computed on first use
        self._analyze_episode()

    @property
    def episode_length(self) -> int:
        """The number of steps that can be explained."""
        return self.episode.length

    def reset(self, seed: int) -> None:
        """Play the episode of another seed, and keep the model."""
        self._play_episode(seed)
        self._analyze_episode()

    def describe_step(self, step: int) -> str:
        """Return the state, the action and the reward at `step`."""
        experience = self.episode.experience
        values = zip(self.context.schema.state, self._state(step), strict=True)
        state = "  ".join(f"{variable.name} {variable.format_value(value)}" for variable, value in values)
        action = self.context.actions.name(experience.action[step])
        summary = f"step {step}  {state}  -> {action}, reward {experience.reward[step]:.4g}"
        return escape(f"{summary}, the end" if step == self.episode_length - 1 else summary)

    def importance(self) -> Importance:
        """Return, for each step, how much another action would change the return, or 0 if negligibly."""
        if self._importance is None:
            importance = estimate_importance(self.context, self.fitted, self.episode)
            is_significant = (importance > negligible_gap(self.episode)) & self.fitted.has_learned
            notes, num_scored = [], len(scored_steps(self.context, self.episode_length))
            if num_scored < self.episode_length:
                notes.append(f"Only {num_scored:,} of the {self.episode_length:,} steps were examined.")
            if not self.episode.has_ended:
                notes.append(text.describe_stopped_episode(self.episode_length))
            self._importance = Importance(np.where(is_significant, importance, 0.0), notes)
        return self._importance

    def is_chosen(self, step: int, action: Any) -> bool:
        """Return whether the policy chose `action` at `step`."""
        return self._equals_chosen(step, self._parse_action(step, action))

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> WorldModelAnswer:
        """Return the causal chain at `step`, and for a why-not the comparison of imagined rollouts."""
        step = require_step(step, self.episode_length)
        requested = None if why_not is None else self._parse_action(step, why_not)
        answer, traced = self._answer_why(step, requested)
        alternative = traced if requested is None else requested
        if alternative is None or (requested is None and not verify):
            return answer
        (answer,) = self._why_not.compare([(answer, alternative)])
        return replace(answer, verification=self._why_not.verify(step, alternative)) if verify else answer

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[WorldModelAnswer]:
        """Explain many steps, each with a why-not. Several steps share one batch of rollouts."""
        for start in range(0, len(steps), _STEPS_PER_BATCH):
            batch = steps[start : start + _STEPS_PER_BATCH]
            whys = [self._answer_why(step, self._parse_if_legal(step, why_not)) for step in batch]
            questions = [(answer, alternative) for answer, alternative in whys if alternative is not None]
            compared = iter(self._why_not.compare(questions) if questions else ())
            for answer, alternative in whys:
                yield answer if alternative is None else next(compared)

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        """Return a frame from before each step, and the frames per second."""
        raw_actions = self.context.actions.layout.decode(self.episode.experience.action)
        frames, fps = replay_frames(self.context.eval_setup, self.episode.seed, raw_actions)
        if search_shares_env(self.context.env_factory):  # Finish the recording before a search needs it.
            frames = iter(list(frames))
        return frames, fps

    def _play_episode(self, seed: int) -> None:
        context, noise = self.context, NoiseSeeds(derive_seed(seed, "evaluate"))
        with contextlib.closing(CheckedEnv(context.env_factory)) as env:
            self.episode = record_episode(context, env, noise, max_steps=self._max_episode_steps)
        self._seed = seed
        if context.function_policy:
            context.function_policy.probe(View(self.episode.experience.obs, self.episode.experience.legal))

    def _analyze_episode(self) -> None:
        self._importance = None
        self._why_not = WhyNotAnalysis(
            self.context, self.fitted, self.episode, horizon=self._question.horizon, seed=self._seed
        )
        self._warnings = episode_warnings(self.context, self.fitted, self.episode)
        if self.page_note:
            self._warnings.append(self.page_note)

    def _check_question(self, step: Any, why_not: Any) -> None:
        if step is None:
            self._parse_if_legal(0, why_not)  # An action that is illegal here may be legal at another step.
            return
        step = require_step(step, self.episode_length)
        if why_not is not None:
            self._parse_action(step, why_not)

    def _answer_why(
        self, step: int, requested: np.ndarray | None
    ) -> tuple[WorldModelAnswer, np.ndarray | None]:
        """Return the answer without a why-not, and the alternative action that its chain contrasts with."""
        context, view, state = self.context, self.episode.views[step], self._state(step)
        chosen, actions = self.episode.experience.action[step], context.actions
        outputs = policy_outputs(context.policy, view)
        if requested is not None and not self._equals_chosen(step, requested):
            candidates = requested[None]
        else:
            scores = outputs.get("visit_counts", outputs.get("q_values", outputs.get("probabilities")))
            candidates = actions.alternatives(
                chosen, view.legal[0], scores if actions.layout.width == 1 else None
            )
        trace, alternative = self._trace_best(step, candidates)
        if self._question.minimal:
            trace = trace.minimal()
        novelty_warning = self._novelty.warning(state)
        warnings = [*self._warnings, novelty_warning] if novelty_warning else list(self._warnings)
        answer = WorldModelAnswer(
            decision=Decision(
                step=step,
                episode_length=self.episode_length,
                seed=self._seed,
                state={
                    variable.name: variable.to_json(value)
                    for variable, value in zip(context.schema.state, state, strict=True)
                },
                action=_action_to_json(actions.layout.decode(chosen[None])[0]),
                action_name=actions.name(chosen),
                preferences=self._preferences(outputs, view.legal[0]),
            ),
            alternative=None if alternative is None else actions.name(alternative),
            horizon=self._question.horizon,
            chain=trace.to_chain(context.variables),
            sensitivities=sensitivities(context, view, self.fitted.model.state_sample),
            reliability=Reliability(self.fitted.quality, warnings),
        )
        return answer, alternative

    def _trace_best(self, step: int, candidates: np.ndarray) -> tuple[IndexedChain, np.ndarray | None]:
        """Return a chain and its alternative: the first candidate that affects a reward, or else anything."""
        best, best_alternative = IndexedChain([], {}), candidates[0] if len(candidates) else None
        if not self.fitted.has_learned:
            return best, best_alternative
        real = self.episode.transitions.select(slice(step, step + self._question.horizon))
        for candidate in candidates[:_MAX_ALTERNATIVES_TRACED]:
            trace = self._tracer.trace(
                real,
                self.context.actions.values(candidate),
                threshold=self._question.threshold,
                reward_terms=self._reward_terms,
            )
            if trace.reaches_target:
                return trace, candidate
            if trace.links and not best.links:
                best, best_alternative = trace, candidate
        return best, best_alternative

    def _preferences(self, outputs: PolicyOutputs, legal: np.ndarray) -> Preferences:
        names = {
            index: name for index, name in enumerate(self.context.actions.choice_names()) if legal[index]
        }
        gaussian = {key: outputs[key].tolist() for key in ("mean", "std") if key in outputs}
        return replace(Preferences.from_outputs(outputs, names), **gaussian)

    def _state(self, step: int) -> np.ndarray:
        return self.episode.transitions.inputs[step, : len(self.context.schema.state)]

    def _equals_chosen(self, step: int, action: np.ndarray) -> bool:
        actions = self.context.actions
        return np.array_equal(actions.values(action), actions.values(self.episode.experience.action[step]))

    def _parse_action(self, step: int, request: Any) -> np.ndarray:
        experience = self.episode.experience
        return self.context.actions.parse(request, experience.action[step], experience.legal[step])

    def _parse_if_legal(self, step: int, request: Any) -> np.ndarray | None:
        try:
            return None if request is None else self._parse_action(step, request)
        except IllegalAction:
            return None

    def _parse_reward_term(self, name: str) -> int:
        names = dict(enumerate(term.name for term in self.context.variables.reward_terms))
        index = parse_move(name, names)
        if index is None:
            raise InputError(
                f"There is no reward {short_repr(name)}.{did_you_mean(name, names.values())} "
                f"Choose from: {', '.join(names.values()) or 'none'}."
            )
        return index


def _action_to_json(action: Any) -> Any:
    if isinstance(action, dict):
        return {key: _action_to_json(part) for key, part in action.items()}
    if isinstance(action, tuple):
        return [_action_to_json(part) for part in action]
    return np.asarray(action).tolist()
