"""Actions by name, and the ones that could have been taken instead. An action is one row."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from whyrl.causal.factorisation import action_variables
from whyrl.core.errors import InputError, did_you_mean, join_truncated, short_repr
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.variables import Variable
from whyrl.evaluation.setup import EvalSetup
from whyrl.play.terminal import parse_move

_LONGEST_TEXT = 10_000


class IllegalAction(InputError):
    pass


class Acting(Protocol):
    @property
    def actions(self) -> ActionLayout: ...

    @property
    def action_variables(self) -> tuple[Variable, ...]: ...


class _Acting(NamedTuple):
    actions: ActionLayout
    action_variables: tuple[Variable, ...]


def acting_in(eval_setup: EvalSetup) -> Acting:
    actions = eval_setup.env_spaces.actions
    return _Acting(actions, action_variables(actions, eval_setup.declared_variables))


def action_name(subject: Acting, action: np.ndarray) -> str:
    variables, values = subject.action_variables, subject.actions.to_env_values(action[None])[0]
    texts = [variable.format_value(value) for variable, value in zip(variables, values, strict=True)]
    if len(variables) == 1 and variables[0].categories and not re.fullmatch(r"-?\d+", texts[0]):
        return texts[0]
    return ", ".join(f"{variable.name}={text}" for variable, text in zip(variables, texts, strict=True))


def rivals(subject: Acting, chosen: np.ndarray, legal: np.ndarray, liking: np.ndarray | None) -> np.ndarray:
    """Legal actions that differ in one choice, or by half the range of the quantities. Best liked first."""
    actions, others = subject.actions, []
    groups = len(actions.discrete_sizes)
    if actions.num_continuous:
        now = chosen[groups:].clip(-1, 1)
        moved = np.where(now > 0, now - 1, now + 1)
        singly = np.where(np.eye(len(now), dtype=bool), moved, chosen[groups:])[: len(now) * (len(now) > 1)]
        others += [np.concatenate((chosen[:groups], numbers)) for numbers in (moved, *singly)]
    for group, size in enumerate(actions.discrete_sizes.tolist()):
        others += [np.where(np.arange(len(chosen)) == group, value, chosen) for value in range(size)]
    rows = np.array(others, actions.dtype)
    differs = (subject.actions.to_env_values(rows) != subject.actions.to_env_values(chosen[None])).any(1)
    rows = rows[differs & actions.is_legal(rows, np.tile(legal, (len(rows), 1)))]
    return rows if liking is None else rows[np.argsort(-liking[rows[:, 0]], kind="stable")]


def parse_action(subject: Acting, given: Any, chosen: np.ndarray, legal: np.ndarray) -> np.ndarray:
    """A name, numbers, or NAME=VALUE for some variables, which leaves the rest as they were `chosen`."""
    variables, actions = subject.action_variables, subject.actions
    values, names = subject.actions.to_env_values(chosen[None])[0], dict(enumerate(v.name for v in variables))
    parts = _parts(subject, given)
    if not parts or (len(parts) != len(variables) and not all(name for name, _ in parts)):
        example = action_name(subject, chosen)
        raise InputError(
            f"{short_repr(given)} is not an action. Write one as in {example}. {_choices(subject)}"
        )
    for place, (name, text) in enumerate(parts):
        if (column := parse_move(name, names) if name else place) is None:
            hint = did_you_mean(name, names.values())
            raise InputError(f"The action has no variable {short_repr(name)}.{hint} {_choices(subject)}")
        if (value := _value(variables[column], text, *actions.bounds[:, column])) is None:
            hint = did_you_mean(text, variables[column].categories)
            raise InputError(
                f"{short_repr(text)} is not a value of {names[column]}.{hint} {_choices(subject)}"
            )
        values[column] = value
    action = actions.from_env_values(values[None])
    if not actions.is_legal(action, legal[None])[0]:
        allowed = [action_name(subject, row) for row in (chosen, *rivals(subject, chosen, legal, None))]
        name = action_name(subject, action[0])
        raise IllegalAction(
            f"{name} is not legal at this step. These are: {join_truncated(allowed, separator='; ')}."
        )
    return action[0]


def _parts(subject: Acting, given: Any) -> list[tuple[str, str]]:
    """Each a variable's name, or none, and a value."""
    variables = subject.action_variables
    if isinstance(given, Mapping) and set(given) <= {variable.name for variable in variables}:
        return [(name, _plain_text(value)) for name, value in given.items()]
    if not isinstance(given, str):
        try:
            return [("", repr(value)) for value in subject.actions.flatten(given).tolist()]
        except InputError:
            return []
    text = given.strip()
    if len(text) > _LONGEST_TEXT:
        return []
    if len(variables) == 1 and parse_move(text, dict(enumerate(variables[0].categories))) is not None:
        return [("", text)]
    text = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
    # The commas inside a name such as valve[0,1] do not part anything.
    pieces = re.split(r",(?![\d,]*\])", text) if re.search("[,=]", text) else text.split()
    return [(name.strip(), value.strip()) for name, _, value in (piece.rpartition("=") for piece in pieces)]


def _plain_text(value: Any) -> str:
    return str(value.item() if getattr(value, "size", 0) == 1 else value)


def _value(variable: Variable, text: str, low: float, high: float) -> float | None:
    names = ("false", "true") if variable.kind == "boolean" else variable.categories
    if (named := parse_move(text, dict(enumerate(names, variable.first_index)))) is not None:
        return named
    try:
        value = float(text)
    except ValueError:
        return None
    # A bound of float32's is not quite the number that was typed for it.
    slack = 1e-6 * abs(value) * (variable.kind == "real")
    fits = np.isfinite(value) and low - slack <= value <= high + slack
    return value if fits and (variable.kind == "real" or value % 1 == 0) else None


def _choices(subject: Acting) -> str:
    ranges = [
        f"{variable.name} is one of {join_truncated(variable.categories)}"
        if variable.categories
        else f"{variable.name} is from {low:g} to {high:g}"
        for variable, (low, high) in zip(subject.action_variables, subject.actions.bounds.T, strict=True)
    ]
    return f"Here {join_truncated(ranges, separator='; ')}."
