"""An environment in terms of variables: from its rows to their values and back, and its declared rules."""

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

REWARD, TERMINATED = Variable("reward"), Variable("terminated", "boolean")
_ROUNDING = 1e-3  # of a reward, as a share of the largest
_STRAY_SHARE = 0.02  # A rounded observation can fall on the other side of a limit.


class BoundRule:
    """A rule, and the place of each of its sources among the inputs followed by the outputs."""

    def __init__(
        self, name: str, rule: Rule, schema: Schema, places: Mapping[str, int] | None = None
    ) -> None:
        self.name, self._rule, self._variables = name, rule, (*schema.inputs, *schema.outputs)
        spelt = [_identifier(variable.name) for variable in self._variables]
        for source in () if places else input_names(rule):
            if source not in spelt:
                raise InputError(
                    f"The rule {name} takes {source}, which is no variable.{did_you_mean(source, spelt)} "
                    f"It can take: {', '.join(spelt)}."
                )
            if spelt.count(source) > 1:
                raise InputError(
                    f"The rule {name} takes {source}, which could mean two variables. Rename one."
                )
        self.is_learned = places is not None  # It is an outcome of the model's, and has no rule of its own.
        self.places = places or {source: spelt.index(source) for source in input_names(rule)}

    def __call__(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        given, first_output = {}, inputs.shape[1]
        for source, column in self.places.items():
            values = inputs[:, column] if column < first_output else outputs[:, column - first_output]
            variable = self._variables[column]
            given[source] = values.astype(
                bool if variable.kind == "boolean" else int if variable.categories else float
            )
        try:
            try:
                result = np.asarray(self._rule(**given), float)
                result = result if result.shape == (len(inputs),) else np.broadcast_to(result, len(inputs))
            except (TypeError, ValueError):  # It was written for one step at a time.
                result = np.vectorize(self._rule, otypes=[float])(**given)
        except Exception as error:
            raise InputError(f"The rule {self.name} failed. {describe_exception(error)}") from error
        if not np.isfinite(result).all():
            raise InputError(
                f"The rule {self.name} gave NaN or infinity. It must be finite for imagined values too, "
                "so clip what it takes."
            )
        return result


class Factorisation:
    def __init__(self, env_spaces: Spaces, declared: Variables | None, names: Sequence[str] = ()) -> None:
        """`names` are the user's own for the state, in place of any that are declared."""
        self._layout, self._actions = env_spaces.observations, env_spaces.actions
        if env_spaces.num_players == 2:
            raise InputError("A causal model is of one player's environment, and this game has two.")
        if self._layout.images:
            raise InputError(
                f"A causal model needs variables, and this observation is {self._layout.describe()}. "
                "Observe the quantities behind the picture, or use ppo, dqn or muzero."
            )
        for leaf in (leaf for leaf in self._layout.leaves if leaf.convert):
            raise InputError(
                f"A causal model needs a fixed set of variables, and {leaf.name('the observation')} is "
                "text, a sequence or a graph. Observe quantities in its place, or use ppo, dqn or muzero."
            )
        declared = declared or Variables()
        seen = _from_space(self._layout.space, "observation")
        state = _declared(seen, declared.state, "state")
        action = list(action_variables(self._actions, declared))
        taken = {variable.name for variable in state}
        action = [v._replace(name=f"action.{v.name}") if v.name in taken else v for v in action]
        outcomes = [Variable(name).declared_as(name, kind) for name, kind in declared.outcomes.items()]
        self.outcome_keys = tuple(declared.outcomes)
        self._learns_reward, self._learns_end = declared.rewards is None, declared.ends is None
        learned = [REWARD] * self._learns_reward + [TERMINATED] * self._learns_end
        self.schema = Schema(tuple(state), tuple(action), (*outcomes, *learned))

        self.reward_terms = [
            BoundRule(name, rule, self.schema) for name, rule in (declared.rewards or {}).items()
        ]
        self.reward_terms += [self._learned(REWARD)] if self._learns_reward else []
        self.termination_rule = (
            BoundRule("ends", declared.ends, self.schema) if declared.ends else self._learned(TERMINATED)
        )
        if names:
            renamed = _declared(state, Variables(names).state, "state")
            self.schema = Schema(tuple(renamed), self.schema.action, self.schema.outcomes)

        # A Discrete entry is one-hot in a row of observations, whatever type it is declared to have.
        self._spans = np.array([len(variable.categories) for variable in seen])
        self._firsts = np.array([variable.first_index for variable in seen])
        self._starts = np.cumsum(np.maximum(self._spans, 1)) - np.maximum(self._spans, 1)
        self.bounds = np.where(
            self._spans, [self._firsts, self._firsts + self._spans - 1], self._layout.bounds[:, self._starts]
        )
        in_mask = np.zeros(len(seen), bool)
        if (path := env_spaces.mask_path) is not None:
            found = list(leaves(self._layout.space))
            is_mask = [leaf.path[: len(path)] == path for leaf in found]
            in_mask[:] = np.repeat(is_mask, [math.prod(leaf.space.shape) for leaf in found])
        self.mask_entries = np.flatnonzero(in_mask & (in_mask.sum() == self._actions.env_mask_size))

    def legal_actions(self, state: np.ndarray) -> np.ndarray:
        """Return [rows, choices]: what the mask inside each state allows, or everything if it has none."""
        flags = np.ones((len(state), self._actions.env_mask_size + 1), bool)
        flags[:, : len(self.mask_entries)] = state[:, self.mask_entries] > 0.5
        return np.asarray(flags[:, self._actions.env_mask_indices].all(2))

    def with_valid_mask(self, state: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Return predicted states with their masks rounded. One that allows nothing is as it was `before`."""
        if not len(self.mask_entries):
            return state
        state, sizes = state.copy(), self._actions.discrete_sizes
        can_act = np.logical_or.reduceat(self.legal_actions(state), np.cumsum(sizes) - sizes, axis=1).all(1)
        state[:, self.mask_entries] = (
            np.where(np.reshape(can_act, (-1, 1)), state, before)[:, self.mask_entries] > 0.5
        )
        return state

    def obs_to_state(self, obs: np.ndarray) -> np.ndarray:
        frame = obs[:, -self._layout.frame_size :]
        state = frame[:, self._starts].astype(np.float64)
        for index in np.flatnonzero(self._spans):
            start = self._starts[index]
            state[:, index] = frame[:, start : start + self._spans[index]].argmax(1) + self._firsts[index]
        return state

    def state_to_obs(self, state: np.ndarray) -> np.ndarray:
        obs = np.zeros((len(state), self._layout.frame_size), self._layout.dtype)
        obs[:, self._starts] = state * (self._spans == 0)
        for index in np.flatnonzero(self._spans):
            value = state[:, index].round().clip(*self.bounds[:, index]).astype(np.int64)
            obs[np.arange(len(obs)), self._starts[index] + value - self._firsts[index]] = 1
        return obs

    def effective_bounds(self, real: np.ndarray) -> np.ndarray:
        """[2, states]. A bound that these `real` states have passed is none."""
        passed = [real.min(0) < self.bounds[0], real.max(0) > self.bounds[1]]
        return np.where(passed, [[-np.inf], [np.inf]], self.bounds)

    def make_inputs(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        return np.concatenate((state, *self._actions.leaf_values(action)), axis=1, dtype=np.float64)

    def make_transitions(self, rows: Experience, *, num_envs: int) -> Transitions:
        learned = [rows.reward] * self._learns_reward + [rows.terminated] * self._learns_end
        outputs = np.column_stack((self.obs_to_state(rows.final_obs), rows.outcomes, *learned))
        inputs = self.make_inputs(self.obs_to_state(rows.obs), rows.action)
        for variables, values in ((self.schema.inputs, inputs), (self.schema.outputs, outputs)):
            check_types(variables, values)
        return Transitions(inputs, outputs, block_indices(np.arange(len(inputs)), num_envs=num_envs))

    def term_rewards(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """[rows, terms]"""
        paid = np.empty((len(inputs), len(self.reward_terms)))
        for column, term in enumerate(self.reward_terms):
            paid[:, column] = term(inputs, outputs)
        return paid

    def reward(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return self.term_rewards(inputs, outputs).sum(1)

    def terminated(self, inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return self.termination_rule(inputs, outputs) != 0

    def terminal_flags(self, data: Transitions) -> np.ndarray:
        """[outputs] bool: outcomes, such as a crash, that end an episode whose last state nothing reads."""
        states, final = len(self.schema.state), np.zeros(len(self.schema.outputs), bool)
        for place, variable in enumerate(self.schema.outcomes, states):
            inputs, outputs, _ = data.select(data.outputs[:, place] == 1)
            if variable.kind == "boolean" and len(inputs):
                unmoved = np.hstack((inputs[:, :states], outputs[:, states:]))
                is_unread = np.array_equal(
                    self.term_rewards(inputs, outputs), self.term_rewards(inputs, unmoved)
                )
                final[place] = is_unread and self.terminated(inputs, unmoved).all()
        return final

    def check_declared_rules(self, rows: Experience) -> None:
        """A policy that is trained on a wrong rule learns another task, and nothing else would show it."""
        inputs, outputs, _ = self.make_transitions(rows, num_envs=1)
        reward, terminated = self.reward(inputs, outputs), self.terminated(inputs, outputs)
        allowed = _ROUNDING * max(np.abs(rows.reward).max(), np.abs(reward).max())
        checks = (
            ("rewards", "the reward", reward, rows.reward, np.abs(reward - rows.reward) > allowed),
            ("ends", "terminated", terminated, rows.terminated, terminated != rows.terminated),
        )
        for rule, what, ours, theirs, wrong in checks:
            if np.count_nonzero(wrong) > 1 + _STRAY_SHARE * np.count_nonzero(theirs):
                row = wrong.argmax()
                raise InputError(
                    f"The declared {rule} disagree with the environment on {np.count_nonzero(wrong):,} of "
                    f"{len(wrong):,} steps. On one, they give {ours[row]} where {what} was {theirs[row]}. "
                    f"Mend {rule}, or leave that out to have it learned."
                )

    def _learned(self, outcome: Variable) -> BoundRule:
        place = len(self.schema.inputs) + self.schema.outputs.index(outcome)
        return BoundRule(outcome.name, lambda value: value, self.schema, {"value": place})


def action_variables(actions: ActionLayout, declared: Variables | None) -> tuple[Variable, ...]:
    found, types = _from_space(actions.space, "action"), declared.action if declared else {}
    found = [found[0]._replace(name="action")] if len(found) == 1 and not types else found
    return tuple(_declared(found, types, "action"))


def _from_space(space: Any, root: str) -> list[Variable]:
    found = list(leaves(space))
    check_variable_count(sum(math.prod(leaf.space.shape) for leaf in found))
    variables = []
    for leaf in found:
        names = leaf.entry_names(root)
        if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            for name, first, size in zip(names, *discrete_ranges(leaf.space), strict=True):
                values = tuple(map(str, range(first, first + size)))
                variables.append(Variable(name, "categorical", values, int(first)))
        else:
            is_flag = isinstance(leaf.space, spaces.MultiBinary) or leaf.space.dtype == bool
            is_real = leaf.space.dtype.kind == "f"
            variables += [
                Variable(name, "boolean" if is_flag else "real" if is_real else "integer") for name in names
            ]
    return variables


def _declared(found: list[Variable], declared: Mapping[str, Type], part: str) -> list[Variable]:
    """By name where the names are the space's own, since Gymnasium may sort a Dict's keys."""
    names = [variable.name for variable in found]
    if set(declared) <= set(names):
        return [variable.declared_as(variable.name, declared.get(variable.name)) for variable in found]
    listed = ", ".join(names)
    if len(declared) != len(found):
        raise InputError(f"The {part} has {len(found)} entries ({listed}), but {len(declared)} are named.")
    for place, name in enumerate(declared):
        if name in names and names[place] != name:
            raise InputError(f"Name the {part} in the order of its space, or by its own names: {listed}.")
    return [variable.declared_as(*entry) for variable, entry in zip(found, declared.items(), strict=True)]


def _identifier(name: str) -> str:
    return "next_" * name.endswith("'") + re.sub(r"\W+", "_", name.rstrip("']"))


def check_types(variables: Sequence[Variable], values: np.ndarray) -> None:
    for variable, column in zip(variables, values.T, strict=True):
        if variable.kind == "real":
            continue
        wrong = column % 1 != 0
        if variable.num_classes:
            wrong |= (column < variable.first_index) | (column >= variable.first_index + variable.num_classes)
        if wrong.any():
            raise InputError(
                f"{variable.name} is declared {variable.kind}, but it took the value "
                f"{column[wrong.argmax()]:g}. Change its type, or the environment."
            )
