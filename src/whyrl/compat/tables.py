"""Validates another program's config file, and tracks what became of each of its keys."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from whyrl.config import types
from whyrl.core.errors import InputError, did_you_mean, notice, short_repr

Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

# The types of keys. Any key may be missing from a file, so each type allows None.
Count = types.Count | None
Natural = Annotated[types.Int, Field(ge=0, le=10**9)] | None
NonNegative = Annotated[types.Float, Field(ge=0)] | None
Fraction = Annotated[types.Float, Field(ge=0, le=1)] | None
LowercaseText = Annotated[str, Lower] | None


class Table(BaseModel):
    """The schema of one table (a JSON object) in a config file."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


_Table = TypeVar("_Table", bound=Table)


def known_keys(schema: type[Table], data: Mapping[str, Any], unknown: list[str]) -> dict[str, Any]:
    """Return the part of `data` that the schema knows, with each key in the schema's letter case.

    A message on each other key, with a suggestion, is appended to `unknown`.
    """
    spellings = {key.lower(): key for key in schema.model_fields}
    known = {}
    for written, value in data.items():
        key = spellings.get(str(written).lower())
        if key is None:
            suggestion = did_you_mean(str(written), schema.model_fields)
            unknown.append(f"{short_repr(written)}: there is no such key here.{suggestion}")
            continue
        if key in known:
            raise InputError(f"The key {key} is given twice, in different letter cases. Keep one.")
        nested_schema = _nested_schema(schema.model_fields[key].annotation)
        if nested_schema and isinstance(value, Mapping):
            value = known_keys(nested_schema, value, unknown)
        known[key] = value
    return known


def parse_table(schema: type[_Table], data: Mapping[str, Any], source: str) -> _Table:
    """Return validated data, or raise an InputError that names the file `source` and the key at fault."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "missing":
            raise InputError(f"In {source}, {key} is missing.") from None
        if problem["type"] == "model_type":
            requirement = "should be a table of keys"
        else:
            requirement = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise InputError(f"In {source}, {key} {requirement}, not {short_repr(problem['input'])}.") from None


class KeyTracker:
    """Tracks a file's keys as they are translated, so that none is dropped silently.

    Each key leaves `pending` either to become some of whyrl's `settings`, or to be listed, under a reason, in
    `without_effect`.
    """

    def __init__(self, keys: Mapping[str, Any]) -> None:
        self.pending = dict(keys)
        self.settings: dict[str, Any] = {}
        self.without_effect: dict[str, list[str]] = defaultdict(list)

    def rename(self, names: Mapping[str, str]) -> None:
        """Turn each pending key of `names` into the setting that it maps to, with the same value."""
        for key, setting in names.items():
            if key in self.pending:
                self.settings[setting] = self.pending.pop(key)

    def ignore(self, reason: str, *keys: str, unless: object = None) -> None:
        """List pending keys as having no effect, unless they ask for `unless`, which whyrl does anyway."""
        for key in keys:
            if key in self.pending and self.pending.pop(key) != unless:
                self.without_effect[reason].append(key)

    def discard(self, *keys: str) -> None:
        """Remove keys that are handled elsewhere."""
        for key in keys:
            self.pending.pop(key, None)

    def report(self, source: str, unknown: Sequence[str]) -> None:
        """Tell the user which keys of the file `source` have no effect, and add the messages `unknown`."""
        assert not self.pending, self.pending
        reasons = [f"{', '.join(keys)}: {reason}." for reason, keys in self.without_effect.items()]
        if reasons or unknown:
            notice("\n  ".join([f"These keys of {source} have no effect:", *reasons, *unknown]))


def _nested_schema(annotation: Any) -> type[Table] | None:
    """Return the table in a type such as `Optimizer` or `Optimizer | None`, if there is one."""
    for candidate in (annotation, *get_args(annotation)):
        if isinstance(candidate, type) and issubclass(candidate, Table):
            return candidate
    return None
