"""The user's names for the variables, actions, units and endings of an environment."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, field_validator

from whyrl.config.files import read_config
from whyrl.config.types import split_commas
from whyrl.core.conditions import Condition
from whyrl.core.errors import InputError, did_you_mean, short_repr

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
_FILE_SUFFIXES = (".toml", ".json", ".yaml", ".yml")
_FORMS = {
    "variables": "a list of names, or a table from old names to new ones",
    "actions": "a list of names, or a table from old names to new ones",
    "units": "a table from a variable's name to its unit",
    "endings": 'a table from an ending\'s name to a condition, such as "reward > 0"',
    "success": "a list of the endings that count as success",
}

NamesLike = str | os.PathLike[str] | Mapping[str, Any] | Sequence[str]
"""A file of names, the table that it would hold, or only the names of the state variables."""


class Names(BaseModel):
    """What the user calls things. docs/names.md describes each field. An empty one changes nothing."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    variables: tuple[_Name, ...] | dict[str, _Name] = ()
    actions: tuple[_Name, ...] | dict[str, _Name] = ()
    units: dict[str, _Name] = {}
    endings: dict[_Name, str] = {}  # The first whose condition holds at the last step is the episode's.
    success: tuple[_Name, ...] = ()

    @field_validator("success", mode="before")
    @classmethod
    def _allow_one_ending(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @staticmethod
    def parse(names: NamesLike) -> "Names":
        """Return the names that the user gave, or raise InputError."""
        is_file = isinstance(names, str) and (names.lower().endswith(_FILE_SUFFIXES) or os.path.isfile(names))  # noqa: PTH113, since pathlib's raises on a long name
        if is_file or isinstance(names, os.PathLike):
            names = read_config(Path(str(names)))
        table = names if isinstance(names, Mapping) else {"variables": split_commas(names)}
        try:
            parsed = Names.model_validate(table)
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            if key in _FORMS:
                raise InputError(
                    f"{key} should be {_FORMS[key]}, not {short_repr(table[key])}. "
                    "A name is text of 1 to 200 characters."
                ) from None
            hint = did_you_mean(key, _FORMS)
            raise InputError(
                f"Names have no part {short_repr(key)}.{hint} They have: {', '.join(_FORMS)}."
            ) from None
        for name, text in parsed.endings.items():
            try:
                Condition.parse(text)
            except ValueError as error:
                raise InputError(f"The ending {short_repr(name)} {error}, not {short_repr(text)}.") from None
        return parsed

    def updated(self, other: "Names") -> "Names":
        """Return these names with the parts that `other` has. New endings replace `success` too."""
        changes = {key: value for key, value in other if value or (key == "success" and other.endings)}
        return self.model_copy(update=changes)

    def to_json(self) -> dict[str, Any]:
        """Return the parts that are not empty."""
        return self.model_dump(mode="json", exclude_defaults=True)
