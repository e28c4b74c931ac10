"""The ranges of an environment's arguments that an audit tries."""

import inspect
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from whyrl.audits.context import AuditContext
from whyrl.config.files import merge, nest_dotted_key, parse_assignments
from whyrl.core.errors import InputError, short_repr
from whyrl.envs.gym.wrappers import wrapper_chain
from whyrl.simulation.actor import Actor
from whyrl.simulation.episodes import Trace
from whyrl.simulation.simulator import until
from whyrl.viz.formatting import round_to_scale

RangesLike = Mapping[str, Sequence[float]] | Sequence[str] | str
"""(low, high) by the name of each argument, or texts of the form ARG=LOW:HIGH."""
_MAX_ARGUMENTS, _CHECKED_EPISODES, _CHECK_SHARE = 20, 20, 0.03


class Variation(NamedTuple):
    """The range of one argument of the environment's constructor."""

    name: str  # with dots, for an entry of a table
    low: float
    high: float
    is_integer: bool

    def at(self, fraction: float) -> float:
        """Return the value that lies a fraction of the way from `low` to `high`, in few digits."""
        value = self.low + fraction * (self.high - self.low)
        if self.is_integer:
            return round(value)
        if fraction in (0, 1):
            return float(self.high if fraction else self.low)
        return float(
            np.clip(round_to_scale(np.array(value), (self.high - self.low) / 10), self.low, self.high)
        )


def to_env_args(values: Mapping[str, float]) -> dict[str, Any]:
    """Return the constructor's arguments for values by dotted name."""
    return reduce(merge, (nest_dotted_key(name, value) for name, value in values.items()), {})


def parse_ranges(given: RangesLike) -> list[Variation]:
    """Return the ranges that the user gave, or raise InputError."""
    ranges: list[tuple[str, Any]] = list(given.items()) if isinstance(given, Mapping) else []
    for text in [] if isinstance(given, Mapping) else [given] if isinstance(given, str) else given:
        name, _, ends = str(text).partition("=")
        ranges.append((name.strip(), [parse_assignments([f"end={end}"])["end"] for end in ends.split(":")]))
    if len(ranges) > _MAX_ARGUMENTS:
        raise InputError(f"At most {_MAX_ARGUMENTS} arguments can be varied.")
    variations: dict[str, Variation] = {}
    for name, ends in ranges:
        is_pair = isinstance(ends, Sequence) and len(ends) == 2 and all(map(_is_number, ends))
        if not (name and is_pair and ends[0] < ends[1]):
            raise InputError(
                f"Write the range of {short_repr(name)} as ARG=LOW:HIGH, with two numbers of which the "
                "first is the lower, as in gravity=-11:-9."
            )
        if name in variations:
            raise InputError(f"{name} is varied twice. Give it one range.")
        variations[name] = Variation(name, ends[0], ends[1], all(isinstance(end, int) for end in ends))
    return list(variations.values())


def check_variations(context: AuditContext, variations: Sequence[Variation]) -> list[Variation]:
    """Return the ranges with their types, or raise InputError for one that is refused or ignored."""
    eval_setup, checked = context.eval_setup, []
    if variations and eval_setup.env_factory.single_instance:
        raise InputError("--vary needs new instances of the environment, and it can have only one.")
    for variation in variations:
        if variation.name == "max_episode_steps":
            raise InputError("The time limit cannot be varied. Audit once with each --max-episode-steps.")
        if variation.is_integer and _has_float_default(context, variation.name):
            variation = variation._replace(is_integer=False)
        for fraction in (0, 1):
            variant = eval_setup.variant(
                eval_setup.player, to_env_args({variation.name: variation.at(fraction)})
            )
            variant.env_spaces.require_compatible(
                eval_setup.env_spaces, f"{variation.name}={variation.at(fraction)}"
            )
        _require_effect(context, variation)
        checked.append(variation)
    return checked


def _require_effect(context: AuditContext, variation: Variation) -> None:
    """Play the same seeds and actions with several values, and raise InputError if nothing differs."""
    simulator, random = context.simulator, Actor.random(context.eval_setup)
    low, *others = (to_env_args({variation.name: variation.at(fraction)}) for fraction in (0, 0, 1, 0.37))
    record = context.vocabulary.has_few_variables
    for index in until(context.deadline(_CHECK_SHARE), range(_CHECKED_EPISODES), minimum=2):
        (first,) = simulator.play(
            [context.script(index, low)], actor=random if index % 2 else None, record=record
        )
        for env_args in others:
            script = first.script._replace(actions=first.actions, env_args=env_args, max_steps=first.length)
            replays = simulator.play([script], actor=random, record=record)
            if replays and replays[0].equals(first) and _same_ending_and_info(replays[0], first):
                continue
            if env_args == low:
                raise InputError(
                    f"whyrl cannot tell whether {variation.name} has any effect, because the same seed and "
                    "actions give different episodes. "
                    "Draw the environment's random numbers from self.np_random."
                )
            return
    raise InputError(
        f"The argument {variation.name} changes nothing: with {variation.low:g} and with {variation.high:g}, "
        "the same seeds and actions gave the same observations and rewards. The environment may ignore it, "
        "or expect it under another name. Write TABLE.KEY for an entry of a table."
    )


def _same_ending_and_info(first: Trace, second: Trace) -> bool:
    same_info = all(
        np.array_equal(values, second.info[key], equal_nan=True) for key, values in first.info.items()
    )
    return same_info and first.terminated == second.terminated


def _has_float_default(context: AuditContext, name: str) -> bool:
    """Return whether an argument is known to take fractions, so that 1:3 does not mean only 1, 2 and 3."""
    env_factory = context.eval_setup.env_factory
    if env_factory.is_compiled:
        return True
    values = [env_factory.args.get(name)]
    for layer in wrapper_chain(context.simulator.instance().env):
        parameter = inspect.signature(type(layer).__init__).parameters.get(name)
        values.append(parameter.default if parameter else None)
    return any(isinstance(value, float) for value in values)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
