"""Reads a state that the user has typed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from whyrl.causal.factorisation import check_types
from whyrl.config.files import parse_assignments
from whyrl.core.errors import InputError, did_you_mean, join_truncated, short_repr
from whyrl.simulation.vocabulary import Vocabulary


def parse_state(given: Any, vocabulary: Vocabulary) -> np.ndarray:
    """Return the value of each variable, or raise InputError.

    `given` is a member of the observation space, a list of the variables' values or a table of them by name.
    It may also be the JSON of one of those.
    """
    if not vocabulary.has_few_variables:
        raise InputError("Only an observation of up to 1,000 numbers can be typed, and this one is not.")
    if isinstance(given, str):
        given = parse_assignments([f"observation={given}"])["observation"]
    variables, layout = vocabulary.variables, vocabulary.state.layout
    names = [variable.name for variable in variables]
    try:
        frame = layout.encode_batch([given])
        state = vocabulary.state.read(frame)[0]
        if isinstance(given, Mapping) and (extra := given.keys() - layout.space.keys() - set(names)):
            raise InputError(f"It has no part {short_repr(extra.pop())}.")
    except InputError:
        state = (
            _named_values(given, vocabulary) if isinstance(given, Mapping) else _listed_values(given, names)
        )
    if not np.isfinite(state).all():
        raise InputError(f"In this observation, {names[np.isfinite(state).argmin()]} is not a finite number.")
    for variable, value in zip(variables, state, strict=True):
        try:
            check_types([variable], np.array([[value]]))
        except InputError:
            raise InputError(f"{variable.name} is {variable.kind}, so it cannot be {value:g}.") from None
    return state


def _named_values(given: Mapping[str, Any], vocabulary: Vocabulary) -> np.ndarray:
    state, names = {}, [variable.name for variable in vocabulary.variables]
    for name, value in given.items():
        if name not in vocabulary.columns:
            hint = did_you_mean(str(name), names)
            raise InputError(
                f"There is no variable {short_repr(name)}.{hint} They are: {join_truncated(names)}."
            )
        column = vocabulary.columns[name]
        variable = vocabulary.variables[column]
        if isinstance(value, str) and value in variable.categories:
            value = variable.first_index + variable.categories.index(value)
        state[column] = value
    if missing := [name for column, name in enumerate(names) if column not in state]:
        raise InputError(f"The observation needs a value for {join_truncated(missing)} too.")
    return _listed_values([state[column] for column in range(len(names))], names)


def _listed_values(given: Any, names: list[str]) -> np.ndarray:
    try:
        return np.array(given, float).reshape(len(names))
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"The observation should be a list with a number for each variable ({join_truncated(names)}), "
            f"or a table of them by name, not {short_repr(given)}."
        ) from None
