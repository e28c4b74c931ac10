"""An environment's declaration of its variables, the terms of its reward, and its terminal condition."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from whyrl.core.errors import InputError, short_repr

Kind = Literal["real", "integer", "boolean", "categorical"]
Type = type | Sequence[str] | None
Rule = Callable[..., Any]

_KINDS: dict[Any, Kind] = {float: "real", int: "integer", bool: "boolean"}


class Variable(NamedTuple):
    """One named variable of a state, an action or an outcome."""

    name: str
    kind: Kind = "real"
    categories: tuple[str, ...] = ()  # the names of a categorical variable's values
    first_index: int = 0  # the number that stands for the first category

    @property
    def num_classes(self) -> int:
        """The number of values of a boolean or categorical variable, and 0 for a numeric one."""
        return 2 if self.kind == "boolean" else len(self.categories)

    @property
    def next(self) -> "Variable":
        """The same variable after the step, whose name ends in a prime."""
        return self._replace(name=f"{self.name}'")

    def format_value(self, value: float) -> str:
        """Return a value of this variable as text for a person."""
        if self.kind == "boolean":
            return "true" if value else "false"
        return self.categories[int(value) - self.first_index] if self.categories else f"{value:.4g}"

    def to_json(self, value: float) -> bool | str | float:
        """Return a value of this variable as a boolean, the name of a category, or a number."""
        if self.kind == "boolean":
            return bool(value)
        return self.format_value(value) if self.categories else float(value)

    def declared_as(self, name: str, declared_type: Type) -> "Variable":
        """Return this variable with its declared name and type. With no type, it keeps its space's."""
        if declared_type is None:
            return self._replace(name=name)
        if isinstance(declared_type, type):
            declared = Variable(name, _KINDS[declared_type])
        else:
            declared = Variable(name, "categorical", tuple(declared_type), self.first_index)
        if self.num_classes and declared.num_classes not in (0, self.num_classes):
            raise InputError(
                f"{name} is declared with {declared.num_classes} values, "
                f"but its space has {self.num_classes}."
            )
        return declared


class Variables:
    """The names and types of an environment's variables. Assign one to its attribute `variables`.

    `state`, `action` and `outcomes` are each a list of names, or a dict from a name to `float`, `int`, `bool`
    or the names of a categorical's values. The parameters of the functions in `rewards` and `ends` are named
    after their inputs: a variable, or `next_NAME` for a state variable after the step.

    Args:
        state: Names the entries of the observation in order, or selects them by their keys in a Dict space.
        action: The same for the entries of the action.
        outcomes: Keys of the `info` that `step` returns.
        rewards: Named functions that add up to the reward. Without them, the world model learns the reward.
        ends: A function that says whether a step terminates the episode. Without it, the model learns that.
    """

    def __init__(
        self,
        state: Mapping[str, Type] | Sequence[str] = (),
        *,
        action: Mapping[str, Type] | Sequence[str] = (),
        outcomes: Mapping[str, Type] | Sequence[str] = (),
        rewards: Mapping[str, Rule] | None = None,
        ends: Rule | None = None,
    ) -> None:
        # Checkpoints hold a digest of an environment's attributes, so these names are part of the format.
        self.state = _parse_types(state, "state")
        self.action = _parse_types(action, "action")
        self.outcomes = _parse_types(outcomes, "outcomes")
        if not isinstance(rewards, Mapping | None):
            raise InputError(
                f"rewards should be a dict from a name to a function, not {short_repr(rewards)}."
            )
        self.rewards = None if rewards is None else dict(rewards)
        self.ends = ends
        for name, rule in (self.rewards or {}).items():
            _require_function(name, rule)
        if ends is not None:
            _require_function("ends", ends)


def input_names(rule: Rule) -> list[str]:
    """Return the names of the variables that a function reads: its parameters that have no default."""
    parameters = inspect.signature(rule).parameters.values()
    return [parameter.name for parameter in parameters if parameter.default is parameter.empty]


def _require_function(name: str, rule: object) -> None:
    if not callable(rule):
        raise InputError(f"{name} should be a function of the variables, not {short_repr(rule)}.")


def _parse_types(declared: Mapping[str, Type] | Sequence[str], argument: str) -> dict[str, Type]:
    """Return the type of each declared name, which is None where only names were given."""
    if isinstance(declared, str) or not isinstance(declared, Mapping | Sequence):
        raise InputError(
            f"{argument} should be a list of names or a dict of their types, not {short_repr(declared)}."
        )
    for name in declared:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"A name in {argument} should be text, not {short_repr(name)}.")
    types = dict(declared) if isinstance(declared, Mapping) else dict.fromkeys(declared)
    if len(types) < len(declared):
        raise InputError(f"Two variables in {argument} have the same name: {short_repr(list(declared))}.")
    for name, kind in types.items():
        is_categorical = (
            isinstance(kind, list | tuple) and kind and all(isinstance(item, str) for item in kind)
        )
        if not (kind is None or is_categorical or (isinstance(kind, type) and kind in _KINDS)):
            raise InputError(
                f"The type of {name} should be float, int, bool or a list of names, not {short_repr(kind)}."
            )
    return types
