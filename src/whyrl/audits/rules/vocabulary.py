"""What fitting and writing a tree need to know of the variables."""

from collections.abc import Mapping
from typing import Protocol

from whyrl.core.spaces.observed_variables import StateVariables
from whyrl.core.variables import Variable
from whyrl.simulation.actions import NamedActions


class TreeVocabulary(Protocol):
    """The vocabulary of an environment, or of a log."""

    variables: tuple[Variable, ...]
    state: StateVariables
    actions: NamedActions

    @property
    def units(self) -> Mapping[str, str]:
        """The unit of each variable that has one."""
