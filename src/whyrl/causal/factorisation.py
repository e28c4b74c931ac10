"""An environment as a factored MDP: named state, action and outcome variables, and the rules over them.

A *rule* is a function that the environment declares in `whyrl.Variables`: a term of its reward, or its
termination condition. What it does not declare is learned as an outcome.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.causal.transitions import Schema, Transitions, block_indices, check_variable_count
from whyrl.core.errors import InputError, describe_exception, did_you_mean
from whyrl.core.records import Experience
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.tree import discrete_ranges, leaves
from whyrl.core.variables import Rule, Type, Variable, Variables, input_names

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
    """

    def __init__(self, env_spaces: Spaces, declared: Variables | None, names: Sequence[str] = ()) -> None:
        _check_can_factorise(env_spaces)
        self._layout, self._actions = env_spaces.observations, env_spaces.actions
        declared = declared or Variables()
        observed = _variables_of_space(self._layout.space, "observation")
        state = _apply_declaration(observed, declared.state, "state")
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
        self.schema = Schema(state, action, tuple(outcomes))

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
            renamed = _apply_declaration(state, Variables(names).state, "state")
            self.schema = Schema(renamed, action, self.schema.outcomes)

        # A Discrete entry is one-hot in a flat observation, whatever type it is declared to have.
        self._one_hot_sizes = np.array([len(variable.categories) for variable in observed])
        self._first_indices = np.array([variable.first_index for variable in observed])
        widths = np.maximum(self._one_hot_sizes, 1)
        self._offsets = np.cumsum(widths) - widths
        discrete_bounds = [self._first_indices, self._first_indices + self._one_hot_sizes - 1]
        self.bounds = np.where(self._one_hot_sizes, discrete_bounds, self._layout.bounds[:, self._offsets])
        self.mask_entries = _action_mask_variables(env_spaces)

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
        frame = obs[:, -self._layout.frame_size :]
        state = frame[:, self._offsets].astype(np.float64)
        for index in np.flatnonzero(self._one_hot_sizes):
            start = self._offsets[index]
            one_hot = frame[:, start : start + self._one_hot_sizes[index]]
            state[:, index] = one_hot.argmax(1) + self._first_indices[index]
        return state

    def state_to_obs(self, state: np.ndarray) -> np.ndarray:
        """Return one flat frame [rows, frame size] for each state."""
        obs = np.zeros((len(state), self._layout.frame_size), self._layout.dtype)
        obs[:, self._offsets] = state * (self._one_hot_sizes == 0)
        for index in np.flatnonzero(self._one_hot_sizes):
            value = state[:, index].round().clip(*self.bounds[:, index]).astype(np.int64)
            obs[np.arange(len(obs)), self._offsets[index] + value - self._first_indices[index]] = 1
        return obs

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


def action_variables(actions: ActionLayout, declared: Variables | None) -> tuple[Variable, ...]:
    """Return the variables of an action space, with any declared names and types."""
    quantities = {name for part in actions.quantities for name in part.leaf.entry_names("action")}
    variables = [
        variable._replace(kind="integer", categories=()) if variable.name in quantities else variable
        for variable in _variables_of_space(actions.space, "action")
    ]
    types = declared.action if declared else {}
    if len(variables) == 1 and not types:
        return (variables[0]._replace(name="action"),)
    return _apply_declaration(variables, types, "action")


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


def _action_mask_variables(env_spaces: Spaces) -> np.ndarray:
    """Return the indices of the state variables that make up the action mask, if the observation has one."""
    path = env_spaces.mask_path
    if path is not None:
        parts = list(leaves(env_spaces.observations.space))
        is_mask = [leaf.path[: len(path)] == path for leaf in parts]
        indices = np.flatnonzero(np.repeat(is_mask, [math.prod(leaf.space.shape) for leaf in parts]))
        if len(indices) == env_spaces.actions.env_mask_size:
            return indices
    return np.zeros(0, np.int64)


def _variables_of_space(space: Any, root_name: str) -> list[Variable]:
    """Return one variable for each entry of a Gymnasium space, with the type that the space implies."""
    parts = list(leaves(space))
    check_variable_count(sum(math.prod(leaf.space.shape) for leaf in parts))
    variables = []
    for leaf in parts:
        names = leaf.entry_names(root_name)
        if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            for name, first, size in zip(names, *discrete_ranges(leaf.space), strict=True):
                categories = tuple(map(str, range(first, first + size)))
                variables.append(Variable(name, "categorical", categories, int(first)))
        elif isinstance(leaf.space, spaces.MultiBinary) or leaf.space.dtype == bool:
            variables += [Variable(name, "boolean") for name in names]
        else:
            variables += [
                Variable(name, "real" if leaf.space.dtype.kind == "f" else "integer") for name in names
            ]
    return variables


def _apply_declaration(
    variables: Sequence[Variable], declared: Mapping[str, Type], part: str
) -> tuple[Variable, ...]:
    """Return the variables with their declared names and types.

    Names that the space already has are matched by name, because Gymnasium may sort a Dict's keys. Other
    names are matched by position.
    """
    names = [variable.name for variable in variables]
    if set(declared) <= set(names):
        return tuple(
            variable.declared_as(variable.name, declared.get(variable.name)) for variable in variables
        )
    listing = ", ".join(names)
    if len(declared) != len(variables):
        raise InputError(
            f"The {part} has {len(variables)} entries ({listing}), but {len(declared)} are named."
        )
    for index, name in enumerate(declared):
        if name in names and names[index] != name:
            raise InputError(f"Name the {part} in the order of its space, or by its own names: {listing}.")
    return tuple(
        variable.declared_as(name, kind)
        for variable, (name, kind) in zip(variables, declared.items(), strict=True)
    )


def _parameter_name(variable_name: str) -> str:
    """Return the parameter by which a rule refers to a variable: `next_x_0` for `x[0]'`."""
    identifier = re.sub(r"\W+", "_", variable_name.rstrip("']"))
    return f"next_{identifier}" if variable_name.endswith("'") else identifier


def _python_type(variable: Variable) -> type:
    if variable.kind == "boolean":
        return bool
    return int if variable.categories else float
