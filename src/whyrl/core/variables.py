"""What an environment can say about itself: its variables, the terms of its reward, and when it ends."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from whyrl.core.errors import InputError, short_repr
from whyrl.envs.gym.wrappers import wrapper_chain

Kind = Literal["real", "integer", "boolean", "categorical"]
Type = type | Sequence[str] | None
Rule = Callable[..., Any]

_KINDS: dict[Any, Kind] = {float: "real", int: "integer", bool: "boolean"}


class Variable(NamedTuple):
    name: str
    kind: Kind = "real"
    categories: tuple[str, ...] = ()
    first_index: int = 0  # the number that stands for the first category

    @property
    def num_classes(self) -> int:
        """How many values it has, or 0 for a quantity."""
        return 2 if self.kind == "boolean" else len(self.categories)

    @property
    def next(self) -> "Variable":
        return self._replace(name=f"{self.name}'")

    def format_value(self, value: float) -> str:
        if self.kind == "boolean":
            return "true" if value else "false"
        return self.categories[int(value) - self.first_index] if self.categories else f"{value:.4g}"

    def to_json(self, value: float) -> bool | str | float:
        """As JSON should have it."""
        return (
            bool(value)
            if self.kind == "boolean"
            else self.format_value(value)
            if self.categories
            else float(value)
        )

    def declared_as(self, name: str, given: Type) -> "Variable":
        """With no type given, it keeps the one that its space implies."""
        if given is None:
            return self._replace(name=name)
        kind = _KINDS[given] if isinstance(given, type) else "categorical"
        new = (
            Variable(name, kind)
            if isinstance(given, type)
            else Variable(name, kind, tuple(given), self.first_index)
        )
        if self.num_classes and new.num_classes not in (0, self.num_classes):
            raise InputError(
                f"{name} is declared with {new.num_classes} values, but its space has {self.num_classes}."
            )
        return new


class Variables:
    """An environment's attribute `variables`. Every part is optional.

    `state` and `action` name the entries of the two spaces in order, or pick entries by the names that a Dict
    space gives them. `outcomes` are what `step` puts in its info. Each is a list of names, or a dict from a
    name to `float`, `int`, `bool` or the names of a choice's values.

    `rewards` are named terms that add up to the reward, and `ends` says whether a step terminates. Their
    parameters name their sources: a variable, or `next_NAME` for a state after the step. Whichever of the two
    is left out is learned.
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
        self.state, self.action = _typed(state, "state"), _typed(action, "action")
        self.outcomes = _typed(outcomes, "outcomes")
        if not isinstance(rewards, Mapping | None):
            raise InputError(
                f"rewards should be a dict from a name to a function, not {short_repr(rewards)}."
            )
        self.rewards, self.ends = None if rewards is None else dict(rewards), ends
        for name, rule in [*(self.rewards or {}).items(), *([] if ends is None else [("ends", ends)])]:
            if not callable(rule):
                raise InputError(f"{name} should be a function of the variables, not {short_repr(rule)}.")


def input_names(rule: Rule) -> list[str]:
    """A parameter that has a default is the rule's own business."""
    parameters = inspect.signature(rule).parameters.values()
    return [parameter.name for parameter in parameters if parameter.default is parameter.empty]


def variables_of(env: Any) -> Variables | None:
    found = (getattr(layer, "variables", None) for layer in wrapper_chain(env))
    return next((each for each in found if isinstance(each, Variables)), None)


def _typed(given: Mapping[str, Type] | Sequence[str], part: str) -> dict[str, Type]:
    if isinstance(given, str) or not isinstance(given, Mapping | Sequence):
        raise InputError(
            f"{part} should be a list of names or a dict of their types, not {short_repr(given)}."
        )
    for name in given:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"A name in {part} should be text, not {short_repr(name)}.")
    typed = dict(given) if isinstance(given, Mapping) else dict.fromkeys(given)
    if len(typed) < len(given):
        raise InputError(f"Two variables in {part} have the same name: {short_repr(list(given))}.")
    for name, kind in typed.items():
        is_choice = isinstance(kind, list | tuple) and kind and all(isinstance(value, str) for value in kind)
        if not (kind is None or is_choice or (isinstance(kind, type) and kind in _KINDS)):
            raise InputError(
                f"The type of {name} should be float, int, bool or a list of names, not {short_repr(kind)}."
            )
    return typed
