"""The names and units of one environment's variables, actions and endings, from whoever gave them."""

import contextlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from whyrl.catalog.names import built_in_names
from whyrl.config.names import Names, NamesLike
from whyrl.core.conditions import Condition
from whyrl.core.errors import InputError, RunError, did_you_mean, join_truncated, notice, short_repr
from whyrl.core.spaces.observed_variables import StateVariables, apply_declaration
from whyrl.core.variables import Variable
from whyrl.envs.inspection.info_keys import require_in_last_info
from whyrl.evaluation.setup import EvalSetup
from whyrl.runs.files import write_json
from whyrl.runs.folder import RunFolder
from whyrl.runs.trained_agent import TrainedAgent, run_folder_of
from whyrl.simulation.actions import NamedActions
from whyrl.viz.formatting import format_reading

MAX_VARIABLES = 1000
"""A larger observation is treated as an image is: its entries are not examined one by one."""
EPISODE_QUANTITIES = ("reward", "return", "steps", "terminated", "truncated")


class Vocabulary:
    """What everything in one environment is called: by the user, else by the environment, else by its space.

    Attributes:
        state: Reads and writes the variables of an observation.
        variables: Those variables, under their final names.
        columns: The index of each variable, under every name that it has had.
        units: The unit of a variable of the state or the action, or of "reward", by its final name.
        endings: The condition of each named ending.
        success_endings: Those that count as success.
    """

    def __init__(self, eval_setup: EvalSetup, user_names: Names) -> None:
        self.user_names = user_names
        names = built_in_names(eval_setup.settings.env).updated(user_names)
        self.state = StateVariables(eval_setup.env_spaces.observations)
        declared = self._declared_variables(eval_setup)
        new_names = _renamed([variable.name for variable in declared], names.variables, "variables")
        self.variables = tuple(
            variable._replace(name=name) for variable, name in zip(declared, new_names, strict=True)
        )
        self.columns = _columns(self.state.variables, declared, self.variables)

        actions = NamedActions.from_setup(eval_setup)
        action_variables = _renamed_actions(actions.variables, names.actions)
        self.action_columns = _columns(actions.variables, action_variables)
        final_names = {"reward": "reward"}
        for columns, variables in ((self.action_columns, action_variables), (self.columns, self.variables)):
            final_names |= {name: variables[column].name for name, column in columns.items()}
        self.units = {
            final_names[_require_known(name, final_names, "units")]: unit
            for name, unit in names.units.items()
        }
        self.actions = NamedActions(actions.layout, action_variables, self.units)
        self._ending_texts = names.endings
        self.endings = {name: Condition.parse(text) for name, text in names.endings.items()}
        self.success_endings = [_require_known(name, self.endings, "success") for name in names.success]
        self.mask_columns = self.state.mask_columns(eval_setup.env_spaces)

    @property
    def has_few_variables(self) -> bool:
        """Whether the observation is some variables and nothing else, few enough to examine one by one."""
        return self.state.are_whole_observation and len(self.variables) <= MAX_VARIABLES

    @property
    def is_unnamed(self) -> bool:
        """Whether the variables or the actions still go by their positions in a space."""
        variables = (*self.variables[:1], *self.actions.variables[:1])
        return any(
            re.fullmatch(r"(observation|action)(\[.*)?", variable.name)
            and all(category.lstrip("-").isdigit() for category in variable.categories[:1])
            for variable in variables
        )

    def info_key(self, condition: Condition) -> str | None:
        """Return the key of `info` that a condition may read, or None if it names a variable."""
        name, _ = split_abs(condition.name)
        return None if name in self.columns or name in self.action_columns else name

    def describe(self, column: int, value: float) -> str:
        """Return the value of a variable with its unit, as in "0.1 rad"."""
        variable = self.variables[column]
        return format_reading(variable.to_json(value), self.units.get(variable.name, ""))

    def to_json(self, state: np.ndarray) -> dict[str, float | bool | str]:
        """Return a state's values by name."""
        return {
            variable.name: variable.to_json(value)
            for variable, value in zip(self.variables, state, strict=True)
        }

    def table(self) -> dict[str, Any]:
        """Return all the names in force, as a file of names would hold them."""
        first, *others = self.actions.variables
        names_choices = first.categories and not others
        return {
            "variables": [variable.name for variable in self.variables],
            "actions": list(first.categories)
            if names_choices
            else [each.name for each in self.actions.variables],
            "success": self.success_endings,
            "units": self.units,
            "endings": self._ending_texts,
        }

    def _declared_variables(self, eval_setup: EvalSetup) -> tuple[Variable, ...]:
        variables, declared = self.state.variables, eval_setup.declared_variables
        # The declaration may also cover an image or a text, which hold no variables here.
        with contextlib.suppress(*(() if self.state.are_whole_observation else (InputError,))):
            variables = apply_declaration(variables, declared.state if declared else {}, "state")
        # causal-ppo has a setting for them.
        trained_names = eval_setup.settings.model_dump(include={"names"}).get("names", ())
        return apply_declaration(variables, dict.fromkeys(trained_names), "state")


def load_vocabulary(eval_setup: EvalSetup, given: NamesLike | None = None) -> Vocabulary:
    """Return the vocabulary with the names that a run has saved, and save any that are `given` with them."""
    run = run_for_names(eval_setup)
    saved = run.read_names() if run else Names()
    if given is None:
        try:
            return Vocabulary(eval_setup, saved)
        except InputError as error:
            if run is None or not saved.to_json():
                raise
            raise InputError(f"{error} Mend or delete {run.names}.") from None
    names = Names.parse(given)
    vocabulary = Vocabulary(eval_setup, saved.updated(names))
    known = [*vocabulary.columns, *vocabulary.action_columns, *EPISODE_QUANTITIES]
    for ending in names.endings:
        key = vocabulary.info_key(vocabulary.endings[ending])
        if key and key not in EPISODE_QUANTITIES:
            setting = f"The ending {short_repr(ending)}"
            require_in_last_info(eval_setup.env_factory, key, setting=setting, variables=known)
    if run and vocabulary.user_names != saved:
        try:
            write_json(run.names, vocabulary.user_names.to_json())
        except RunError as error:
            notice(f"{error} The names are used, but not saved.")
    return vocabulary


def run_for_names(eval_setup: EvalSetup) -> RunFolder | None:
    """Return the run that keeps the names: the player's, if it was trained in this environment."""
    player = eval_setup.player
    is_own_env = isinstance(player, TrainedAgent) and player.settings.env == eval_setup.settings.env
    return run_folder_of(player) if is_own_env else None


def split_abs(name: str) -> tuple[str, bool]:
    """Return the name inside "abs(NAME)" or "|NAME|" and True, or else `name` itself and False."""
    match = re.fullmatch(r"abs\s*\((.+)\)|\|(.+)\|", name)
    return ((match[1] or match[2]).strip(), True) if match else (name, False)


def _columns(*namings: Sequence[Variable]) -> dict[str, int]:
    return {variable.name: column for naming in namings for column, variable in enumerate(naming)}


def _require_known(name: str, known: Mapping[str, object] | Sequence[str], part: str) -> str:
    if name not in known:
        raise InputError(
            f"{part} names {short_repr(name)}, which does not exist.{did_you_mean(name, known)} "
            f"Choose from: {join_truncated(known) or 'nothing'}."
        )
    return name


def _renamed(old: Sequence[str], given: Sequence[str] | Mapping[str, str], part: str) -> list[str]:
    """Return the names `old`, with all of them replaced by a list, or some by a table."""
    if isinstance(given, Mapping):
        changes = {_require_known(name, old, part): new for name, new in given.items()}
        names = [changes.get(name, name) for name in old]
    else:
        names = list(given or old)
    if len(names) != len(old):
        raise InputError(f"There are {len(old)} {part} ({join_truncated(old)}), but {len(names)} are named.")
    if part == "variables" and set(given) == set(old) == set(names):  # Gymnasium may sort a Dict's keys.
        return list(old)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two {part} are called {short_repr(repeated[0])}. Rename one.")
    return names


def _renamed_actions(
    variables: Sequence[Variable], given: Sequence[str] | Mapping[str, str]
) -> tuple[Variable, ...]:
    """Return the variables with names for the values of a single choice, or else for each variable."""
    first = variables[0]
    names_the_variable = list(given) == [first.name] or (len(given) == 1 and not isinstance(given, Mapping))
    if len(variables) == 1 and first.categories and not names_the_variable:
        return (first._replace(categories=tuple(_renamed(first.categories, given, "actions"))),)
    names = _renamed([variable.name for variable in variables], given, "actions")
    return tuple(variable._replace(name=name) for variable, name in zip(variables, names, strict=True))
