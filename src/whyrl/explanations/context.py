"""The policy, its environment and the real episode that a single-agent explanation is about."""

import time
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from whyrl.catalog.environments import score_caveat
from whyrl.core.errors import InputError
from whyrl.core.seeding import derive_seed
from whyrl.core.spaces.tree import extract_mask
from whyrl.evaluation.baselines import Baselines, Budget
from whyrl.explanations.answers import Decision, Preferences, StepOutline
from whyrl.explanations.explainer import require_step
from whyrl.explanations.horizons import discount_cutoff_steps, max_rollout_steps, max_steps_to_play
from whyrl.explanations.settings import DEFAULT_GAMMA, ExplainSettings, Question
from whyrl.explanations.simulator.hidden_noise import HiddenNoise
from whyrl.explanations.simulator.state_setter import StateSetter
from whyrl.explanations.simulator.stochasticity import is_stochastic
from whyrl.explanations.typed_state import parse_state
from whyrl.runs.trained_agent import TrainedAgent
from whyrl.simulation.actions import IllegalAction
from whyrl.simulation.actor import PolicyOutputs
from whyrl.simulation.branches import Branches
from whyrl.simulation.episodes import Script, Trace
from whyrl.simulation.judge import Judge
from whyrl.simulation.simulator import Simulator, until
from whyrl.simulation.task_check import check_task, find_baselines
from whyrl.simulation.visited import NoveltyDetector, VisitedStates
from whyrl.simulation.vocabulary import Vocabulary

_NEGLIGIBLE_FRACTION = 0.05  # of the mean absolute reward of a step
# Other episodes show which states are usual, and whether the policy does the task.
_REFERENCE_STEPS, _MIN_REFERENCE_EPISODES, _MAX_REFERENCE_EPISODES, _MAX_VISITED_STATES = 2500, 5, 100, 2000
_BASELINE_STEPS = 10_000
# The default time limit of a why-not allows this many pairs of rollouts, within these bounds.
_DEFAULT_PAIRS, _MIN_SECONDS, _MAX_SECONDS = 24, 1.5, 60.0


class ExplainContext:
    """Plays the episode of a question, or one from the state that the user typed.

    Attributes:
        trace: The episode that is explained. If a typed state cannot be reached, it has only that state.
        seed_trace: The episode of the question's seed, which is `trace` unless a state was typed.
        chosen: The actions [steps, width] of `trace`, clipped as the environment received them.
        typed_step: The step of `trace` that has the typed state, or None.
        is_real: Whether `trace` really happened.
        seconds: The time limit of one why-not in the simulator. Other work has a share of it.
        negligible_gap: The largest gap in return that counts as no difference.
    """

    def __init__(
        self, simulator: Simulator, vocabulary: Vocabulary, question: Question, settings: ExplainSettings
    ) -> None:
        self.simulator = simulator
        self.vocabulary = vocabulary
        self.question = question
        self.settings = settings
        self.eval_setup, self.actor, self.actions = simulator.eval_setup, simulator.actor, vocabulary.actions
        self.judge, player = Judge(simulator, vocabulary), self.eval_setup.player
        declared = self.eval_setup.declared_variables
        simulator.step_keys += declared.outcomes if declared and vocabulary.has_few_variables else ()
        default_gamma = player.settings.gamma if isinstance(player, TrainedAgent) else DEFAULT_GAMMA
        self.gamma = default_gamma if settings.gamma is None else settings.gamma
        self.time_limit = self.eval_setup.env_factory.max_episode_steps
        self.discounted_steps = discount_cutoff_steps(self.gamma, question.horizon)
        self._max_episode_steps = max_steps_to_play(self.time_limit, question.step, self.discounted_steps)
        caveat = score_caveat(self.eval_setup.settings.env, self.eval_setup.settings.env_args)
        self.caveat = f"All this is {caveat}." if caveat else ""
        typed_state = None if question.observation is None else parse_state(question.observation, vocabulary)

        self.seed, self.is_real = question.seed, True
        self.typed_step: int | None = None
        self._set_trace(self._play_with_outputs())
        self.episode_seconds = simulator.step_seconds * self.trace.length
        default_seconds = np.clip(2 * _DEFAULT_PAIRS * self.episode_seconds, _MIN_SECONDS, _MAX_SECONDS)
        self.seconds = settings.seconds or float(default_seconds)
        self.actor.probe(self.trace.obs[:-1], self.trace.legal[:-1], self.chosen)
        self._check_question(typed_state is not None)
        self._reference = self._play_reference_episodes()
        self.judge.note_ordinary_rewards(self._reference)
        self.task = check_task(self.judge, self._reference, self._baselines)
        self._branch_from(self.trace)
        if typed_state is not None:
            self._move_to(typed_state)

    def reset(self, seed: int) -> None:
        """Play the episode of `seed`, which is the first that `whyrl.evaluate` plays with it."""
        self.seed = seed
        self._branch_from(self._play_with_outputs())

    def play(self, reset_seed: int) -> Trace:
        """Return an episode of the policy."""
        return self.simulator.play([Script(reset_seed, max_steps=self._max_episode_steps)])[0]

    def deadline(self, share: float = 1.0) -> float:
        """Return the time at which work that begins now has used a share of `seconds`."""
        return time.monotonic() + share * self.seconds

    def max_rollout_steps(self, trace: Trace) -> int:
        """Return how many steps a rollout may take from a step of an episode."""
        return max_rollout_steps(
            self.discounted_steps, self.time_limit, trace.length if trace.has_ended else None
        )

    @cached_property
    def visited(self) -> VisitedStates:
        """A sample of the states that the policy visits."""
        return VisitedStates.of(self._reference, self.vocabulary, max_rows=_MAX_VISITED_STATES)

    @cached_property
    def novelty(self) -> NoveltyDetector:
        """Tells whether a state is like those that the policy visits."""
        return NoveltyDetector(self.vocabulary.variables, self.visited.state, self.visited.block)

    @cached_property
    def is_stochastic(self) -> bool:
        """Whether the same observations and actions can be followed by different outcomes."""
        if not self.branches.can_replay or self.hidden_noise.has_hidden_start:
            return True
        return is_stochastic(self.simulator, self.seed_trace, deadline=self.deadline(0.25))

    @cached_property
    def state_setter(self) -> StateSetter:
        """Sets those variables that the environment keeps as plain numbers."""
        return StateSetter.find(self.simulator, self.vocabulary, self.seed_trace)

    def state(self, step: int) -> np.ndarray:
        """Return the value of each variable at `step`."""
        return self.vocabulary.state.read(self.trace.obs[step : step + 1])[0]

    def policy_outputs(self, step: int) -> PolicyOutputs:
        """Return the values and probabilities that the policy computed at `step`."""
        if not self.actor.can_query:
            return self._outputs[step] if step < len(self._outputs) else {}
        rows = slice(step, step + 1)
        return self.actor.inspect(self.actor.view(self.trace.obs[rows], self.trace.legal[rows], step))

    def decision(self, step: int, outputs: PolicyOutputs) -> Decision:
        """Return the record of a step, and of the action that was chosen there."""
        legal, vocabulary = self.trace.legal[step], self.vocabulary
        names = {index: name for index, name in enumerate(self.actions.choice_names()) if legal[index]}
        gaussian = {key: outputs[key].tolist() for key in ("mean", "std") if key in outputs}
        return Decision(
            step=step,
            episode_length=self.trace.length,
            seed=self.seed,
            is_typed=self.typed_step is not None or None,
            state=vocabulary.to_json(self.state(step)) if vocabulary.has_few_variables else None,
            units=vocabulary.units,
            action=_action_to_json(self.actions.layout.decode(self.chosen[step : step + 1])[0]),
            action_name=self.actions.name(self.chosen[step]),
            preferences=replace(Preferences.from_outputs(outputs, names), **gaussian),
        )

    def outline(self, step: int) -> StepOutline:
        """Return the variables, the action and the reward at `step`."""
        vocabulary = self.vocabulary
        state = self.state(step) if vocabulary.has_few_variables else ()
        readings = {
            vocabulary.variables[column].name: vocabulary.describe(column, value)
            for column, value in enumerate(state)
        }
        return StepOutline(self.actions.name(self.chosen[step]), readings, float(self.trace.rewards[step]))

    def alternative_names(self, step: int) -> list[str]:
        """Return the `alternatives` at `step`, each as text that `parse_action` takes."""
        return list(map(self.actions._replace(units={}).name, self.alternatives(step)))

    def alternatives(self, step: int, outputs: PolicyOutputs | None = None) -> np.ndarray:
        """Return the other actions at `step`, with those first that the policy's `outputs` prefer."""
        keys = [key for key in ("visit_counts", "q_values", "probabilities") if key in (outputs or {})]
        scores = outputs[keys[0]] if outputs and keys and self.actions.layout.width == 1 else None
        return self.actions.alternatives(self.chosen[step], self.trace.legal[step], scores)

    def parse_action(self, step: int, request: Any) -> np.ndarray:
        """Return the action that the user asked for, or raise InputError."""
        return self.actions.parse(request, self.chosen[step], self.trace.legal[step])

    def parse_if_legal(self, step: int, request: Any) -> np.ndarray | None:
        """Return the action that the user asked for, or None if there is none or it is illegal at `step`."""
        try:
            return None if request is None else self.parse_action(step, request)
        except IllegalAction:
            return None

    def is_chosen(self, step: int, action: np.ndarray) -> bool:
        """Return whether the environment would take `action` for the one that was chosen at `step`."""
        return np.array_equal(self.actions.values(action), self.actions.values(self.chosen[step]))

    def raw_action(self, action: np.ndarray) -> Any:
        """Return an action as a member of the action space."""
        return self.actions.layout.decode(action[None])[0]

    def _play_with_outputs(self) -> Trace:
        """Play the seed's episode. Keep the outputs of a policy that cannot be asked for them afterwards."""
        self._outputs: list[PolicyOutputs] = []
        self.actor.outputs = None if self.actor.can_query else self._outputs
        trace = self.play(derive_seed(self.seed, "evaluate"))
        self.actor.outputs = None
        return trace

    def _set_trace(self, trace: Trace) -> None:
        self.trace, self.chosen = trace, self.actions.encode(trace.actions)
        if self.typed_step is None:
            self.seed_trace = trace
            self.negligible_gap = _NEGLIGIBLE_FRACTION * float(np.abs(trace.rewards).mean())

    def _branch_from(self, trace: Trace) -> None:
        self.branches = Branches(self.simulator, trace)
        self.hidden_noise = HiddenNoise(self.simulator, self.branches, seconds=self.seconds / 4)
        self._set_trace(self.branches.episode)

    def _check_question(self, is_typed: bool) -> None:
        """Refuse a bad question before the slow work."""
        step, why_not = self.question.step, self.question.why_not
        if is_typed and not self.actor.can_query:
            raise InputError(
                "This policy's action depends on more than one observation, so none can be typed."
            )
        if step is not None:
            step = require_step(step, self.trace.length)
            if why_not is not None:
                self.parse_action(step, why_not)
        self.parse_if_legal(0, why_not)  # An action that is illegal here may be legal at another step.

    def _play_reference_episodes(self) -> list[Trace]:
        count = int(
            np.clip(_REFERENCE_STEPS / self.trace.length, _MIN_REFERENCE_EPISODES, _MAX_REFERENCE_EPISODES)
        )
        first_seed, max_steps = derive_seed(self.seed, "reference episodes"), self._max_episode_steps
        scripts = (Script(first_seed + index, max_steps=max_steps) for index in range(count - 1))
        traces = self.simulator.play(
            until(self.deadline(0.5), scripts, minimum=0), record=self.vocabulary.has_few_variables
        )
        return [self.trace, *traces]

    def _baselines(self) -> Baselines:
        self.simulator.release_instances()
        return find_baselines(self.eval_setup, Budget(_BASELINE_STEPS, self.seconds / 2))

    def _move_to(self, state: np.ndarray) -> None:
        """Make `trace` an episode that has the typed state: one that was played, or one that begins there."""
        variables, layout = self.vocabulary.state, self.eval_setup.env_spaces.observations
        frame = variables.write(self.trace.obs[:1], state[None])[0, -layout.frame_size :]
        obs = np.tile(frame, (1, layout.frames))
        for trace in self._reference if self.branches.can_replay else ():
            if len(steps := np.flatnonzero((trace.obs[:-1] == obs).all(1))):
                self.typed_step = int(steps[0])
                self._branch_from(trace)
                return
        self.typed_step, legal = 0, self._legal_at(obs, state)
        script = Script(
            self.trace.script.seed,
            self.actions.layout.decode(self.actor.query(obs, legal, 0)),
            max_steps=self._max_episode_steps,
            first_frame=frame,
        )
        if self.branches.can_replay and self.state_setter.can_start_from(state, self.branches):
            script = script._replace(interventions={0: self.state_setter.assignment(dict(enumerate(state)))})
            for trace in self.simulator.play([script]):
                self._branch_from(trace)
                return
        self.is_real = False
        self._set_trace(
            Trace(
                script,
                obs.repeat(2, 0),
                legal.repeat(2, 0),
                list(script.actions),
                rewards=np.zeros(1),
                info={key: np.zeros(1) for key in self.trace.info},
            )
        )

    def _legal_at(self, obs: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Return the mask [1, size] inside a typed observation, or else that of the nearest visited state."""
        env_spaces = self.eval_setup.env_spaces
        if env_spaces.mask_path is None:
            return self.visited.legal[self.novelty.distances(state).argmin()][None]
        observation = env_spaces.observations.decode(obs[:, -env_spaces.observations.frame_size :])[0]
        legal = env_spaces.actions.encode_mask(extract_mask(observation, env_spaces.mask_path))
        if not env_spaces.actions.has_legal_action(legal):
            raise InputError("The action mask in this observation leaves no legal action.")
        return legal[None]


def _action_to_json(action: Any) -> Any:
    if isinstance(action, dict):
        return {key: _action_to_json(part) for key, part in action.items()}
    if isinstance(action, tuple):
        return [_action_to_json(part) for part in action]
    return np.asarray(action).tolist()
