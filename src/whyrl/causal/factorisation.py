"""An environment as a factored MDP: named state, action and outcome variables, and the rules over them.

A *rule* is a function that the environment declares in `whyrl.Variables`: a term of its reward, or its
termination condition. What it does not declare is learned as an outcome.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from whyrl.causal.transitions import Schema, Transitions, block_indices, check_variable_count
from whyrl.core.errors import InputError, describe_exception, did_you_mean
from whyrl.core.records import Experience
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observed_variables import StateVariables, action_variables, apply_declaration
from whyrl.core.spaces.tree import leaves
from whyrl.core.variables import Rule, Variable, Variables, input_names

REWARD = Variable("reward")
TERMINATED = Variable("terminated", "boolean")
_REWARD_TOLERANCE = 1e-3  # as a fraction of the largest reward
_MAX_MISMATCH_FRACTION = 0.02  # A rounded observation can fall on the other side of a threshold.


class BoundRule:
    """A rule whose parameters are bound to columns of a transition.

    `columns` maps each parameter to its index among the inputs followed by the outputs. It is passed only for
    a rule that reads a learned outcome; otherwise the parameters are matched to the variables by name.
    """

    def __init__(
        self, name: str, rule: Rule, schema: Schema, columns: Mapping[str, int] | None = None
    ) -> None:
        self.name, self._rule = name, rule
        self._variables = (*schema.inputs, *schema.outputs)
        self.is_learned = columns is not None
        self.columns = columns or {parameter: self._column_of(parameter) for parameter in input_names(rule)}

    def __call__(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return the rule's value [rows] on `inputs` [rows, inputs] and `outputs` [rows, outputs]."""
        arguments: dict[str, np.ndarray] = {}
        num_inputs = inputs.shape[1]
        for parameter, column in self.columns.items():
            values = inputs[:, column] if column < num_inputs else outputs[:, column - num_inputs]
            arguments[parameter] = values.astype(_python_type(self._variables[column]))
        try:
            try:
                result = np.asarray(self._rule(**arguments), np.float64)
                if result.shape != (len(inputs),):
                    result = np.broadcast_to(result, len(inputs))
            except (TypeError, ValueError):  # The rule was written for scalars.
                result = np.vectorize(self._rule, otypes=[float])(**arguments)
        except Exception as error:
            raise InputError(f"The rule {self.name} failed. {describe_exception(error)}") from error
        if not np.isfinite(result).all():
            raise InputError(
                f"The rule {self.name} gave NaN or infinity. It must be finite for imagined values too, "
                "so clip its arguments."
            )
        return result

    def _column_of(self, parameter: str) -> int:
        known = [_parameter_name(variable.name) for variable in self._variables]
        if parameter not in known:
            raise InputError(
                f"The rule {self.name} takes {parameter}, which is no variable."
                f"{did_you_mean(parameter, known)} It can take: {', '.join(known)}."
            )
        if known.count(parameter) > 1:
            raise InputError(
                f"The rule {self.name} takes {parameter}, which could mean two variables. Rename one."
            )
        return known.index(parameter)


class Factorisation:
    """Converts flat observations and actions to variables and back, and computes rewards and terminations.

    `names` are the user's names for the state variables, and replace any that the environment declares.
    Unless `for_model` is false, there may be only as many variables as a causal model can take.
    """

    def __init__(
        self,
        env_spaces: Spaces,
        declared: Variables | None,
        names: Sequence[str] = (),
        *,
        for_model: bool = True,
    ) -> None:
        _check_can_factorise(env_spaces)
        if for_model:
            for space in (env_spaces.observations.space, env_spaces.actions.space):
                check_variable_count(sum(math.prod(leaf.space.shape) for leaf in leaves(space)))
        self._layout, self._actions = env_spaces.observations, env_spaces.actions
        declared = declared or Variables()
        self._state = StateVariables(self._layout)
        state = apply_declaration(self._state.variables, declared.state, "state")
        state_names = {variable.name for variable in state}
        action = tuple(
            variable._replace(name=f"action.{variable.name}") if variable.name in state_names else variable
            for variable in action_variables(self._actions, declared)
        )
        outcomes = [Variable(name).declared_as(name, kind) for name, kind in declared.outcomes.items()]
        self.outcome_keys = tuple(declared.outcomes)  # the keys of a step's info
        self._learns_reward, self._learns_termination = declared.rewards is None, declared.ends is None
        if self._learns_reward:
            outcomes.append(REWARD)
        if self._learns_termination:
            outcomes.append(TERMINATED)
        self.schema = Schema(state, action, tuple(outcomes), for_model)

        if declared.rewards is None:
            self.reward_terms = [self._learned_rule(REWARD)]
        else:
            self.reward_terms = [
                BoundRule(name, rule, self.schema) for name, rule in declared.rewards.items()
            ]
        if declared.ends is None:
            self.termination_rule = self._learned_rule(TERMINATED)
        else:
            self.termination_rule = BoundRule("ends", declared.ends, self.schema)
        if names:  # Only now, because the rules refer to the declared names.
            self.schema = replace(
                self.schema, state=apply_declaration(state, Variables(names).state, "state")
            )
        self.bounds, self.mask_entries = self._state.bounds, self._state.mask_columns(env_spaces)

    def rename(self, state: Sequence[Variable], action: Sequence[Variable]) -> None:
        """Take over the names of these variables, and of the action's values. The types stay as they are."""
        state_names = {variable.name for variable in state}
        self.schema = replace(
            self.schema,
            state=tuple(
                old._replace(name=new.name) for old, new in zip(self.schema.state, state, strict=True)
            ),
            action=tuple(
                old._replace(
                    name=f"action.{new.name}" if new.name in state_names else new.name,
                    categories=new.categories if old.categories else (),
                )
                for old, new in zip(self.schema.action, action, strict=True)
            ),
        )

    def legal_actions(self, state: np.ndarray) -> np.ndarray:
        """Return [rows, actions] bool: what the action mask in each state allows, or all if there is none."""
        mask = np.ones((len(state), self._actions.env_mask_size + 1), bool)
        mask[:, : len(self.mask_entries)] = state[:, self.mask_entries] > 0.5
        return np.asarray(mask[:, self._actions.env_mask_indices].all(2))

    def with_valid_mask(self, state: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Return predicted states with their masks rounded. One that allows no action stays as `before`."""
        if not len(self.mask_entries):
            return state
        sizes = self._actions.discrete_sizes
        can_act = np.logical_or.reduceat(self.legal_actions(state), np.cumsum(sizes) - sizes, axis=1).all(1)
        mask_source = np.where(np.reshape(can_act, (-1, 1)), state, before)
        state = state.copy()
        state[:, self.mask_entries] = mask_source[:, self.mask_entries] > 0.5
        return state

    def obs_to_state(self, obs: np.ndarray) -> np.ndarray:
        """Return the state [rows, states] that the latest frame of each flat observation shows."""
        return self._state.read(obs)

    def state_to_obs(self, state: np.ndarray) -> np.ndarray:
        """Return one flat frame [rows, frame size] for each state."""
        return self._state.encode(state)[:, -self._layout.frame_size :]

    def effective_bounds(self, real_states: np.ndarray) -> np.ndarray:
        """Return the space's bounds [2, states], without those that `real_states` have exceeded."""
        exceeded = [real_states.min(0) < self.bounds[0], real_states.max(0) > self.bounds[1]]
        return np.where(exceeded, [[-np.inf], [np.inf]], self.bounds)

    def make_inputs(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Return [rows, inputs]: the state, followed by the action in the environment's units."""
        return np.concatenate((state, *self._actions.leaf_values(action)), axis=1, dtype=np.float64)

    def make_transitions(self, experience: Experience, *, num_envs: int) -> Transitions:
        """Return flat experience, whose rows interleave `num_envs` environments, as a table of variables."""
        columns = [self.obs_to_state(experience.final_obs), experience.outcomes]
        if self._learns_reward:
            columns.append(experience.reward)
        if self._learns_termination:
            columns.append(experience.terminated)
        inputs = self.make_inputs(self.obs_to_state(experience.obs), experience.action)
        outputs = np.column_stack(columns)
        check_types(self.schema.inputs, inputs)
        check_types(self.schema.outputs, outputs)
        return Transitions(inputs, outputs, block_indices(np.arange(len(inputs)), num_envs=num_envs))

    def term_rewards(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return [rows, terms]: each term of the reward."""
        rewards = np.empty((len(inputs), len(self.reward_terms)))
        for column, term in enumerate(self.reward_terms):
            rewards[:, column] = term(inputs, outputs)
        return rewards

    def reward(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return [rows]: the sum of the reward's terms."""
        return self.term_rewards(inputs, outputs).sum(1)

    def terminated(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return [rows] bool: whether each transition ends its episode."""
        return self.termination_rule(inputs, outputs) != 0

    def terminal_flags(self, data: Transitions) -> np.ndarray:
        """Return [outputs] bool: the boolean outcomes, such as a crash, that make the next state irrelevant.

        In `data`, such an outcome always ends the episode, with a reward that ignores the next state.
        """
        num_states = len(self.schema.state)
        is_terminal = np.zeros(len(self.schema.outputs), bool)
        for index, variable in enumerate(self.schema.outcomes, num_states):
            inputs, outputs, _ = data.select(data.outputs[:, index] == 1)
            if variable.kind == "boolean" and len(inputs):
                state_unchanged = np.hstack((inputs[:, :num_states], outputs[:, num_states:]))
                same_reward = np.array_equal(
                    self.term_rewards(inputs, outputs), self.term_rewards(inputs, state_unchanged)
                )
                is_terminal[index] = same_reward and self.terminated(inputs, state_unchanged).all()
        return is_terminal

    def check_declared_rules(self, experience: Experience) -> None:
        """Raise InputError if the declared rewards or termination disagree with real steps.

        A policy that is trained on a wrong rule learns another task, and nothing else would reveal it.
        """
        inputs, outputs, _ = self.make_transitions(experience, num_envs=1)
        reward, terminated = self.reward(inputs, outputs), self.terminated(inputs, outputs)
        tolerance = _REWARD_TOLERANCE * max(np.abs(experience.reward).max(), np.abs(reward).max())
        wrong_reward = np.abs(reward - experience.reward) > tolerance
        checks = (
            ("rewards", "the reward", reward, experience.reward, wrong_reward),
            ("ends", "terminated", terminated, experience.terminated, terminated != experience.terminated),
        )
        for rule, quantity, declared, actual, is_wrong in checks:
            num_wrong = np.count_nonzero(is_wrong)
            if num_wrong > 1 + _MAX_MISMATCH_FRACTION * np.count_nonzero(actual):
                row = is_wrong.argmax()
                raise InputError(
                    f"The declared {rule} disagree with the environment on {num_wrong:,} of "
                    f"{len(is_wrong):,} steps. On one, they give {declared[row]} where {quantity} was "
                    f"{actual[row]}. Correct {rule}, or leave it out to have it learned."
                )

    def _learned_rule(self, outcome: Variable) -> BoundRule:
        column = len(self.schema.inputs) + self.schema.outputs.index(outcome)
        return BoundRule(outcome.name, lambda value: value, self.schema, {"value": column})


def check_types(variables: Sequence[Variable], values: np.ndarray) -> None:
    """Raise InputError if `values` [rows, variables] holds a value that its variable's type rules out."""
    for variable, column in zip(variables, values.T, strict=True):
        if variable.kind == "real":
            continue
        is_wrong = column % 1 != 0
        if variable.num_classes:
            first = variable.first_index
            is_wrong |= (column < first) | (column >= first + variable.num_classes)
        if is_wrong.any():
            raise InputError(
                f"{variable.name} is declared {variable.kind}, but it took the value "
                f"{column[is_wrong.argmax()]:g}. Change its type, or the environment."
            )


def _check_can_factorise(env_spaces: Spaces) -> None:
    layout = env_spaces.observations
    if env_spaces.num_players == 2:
        raise InputError("A causal model needs an environment with one player, and this game has two.")
    if layout.images:
        raise InputError(
            f"A causal model needs variables, and this observation is {layout.describe()}. "
            "Observe the quantities behind the picture, or use ppo, dqn or muzero."
        )
    for leaf in layout.leaves:
        if leaf.convert:
            raise InputError(
                f"A causal model needs a fixed set of variables, and {leaf.name('the observation')} is "
                "text, a sequence or a graph. Observe quantities in its place, or use ppo, dqn or muzero."
            )


def _parameter_name(variable_name: str) -> str:
    """Return the parameter by which a rule refers to a variable: `next_x_0` for `x[0]'`."""
    identifier = re.sub(r"\W+", "_", variable_name.rstrip("']"))
    return f"next_{identifier}" if variable_name.endswith("'") else identifier


def _python_type(variable: Variable) -> type:
    if variable.kind == "boolean":
        return bool
    return int if variable.categories else float
