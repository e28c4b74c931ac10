"""Another program's config file as nested tables, and an account of what became of each key."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from whyrl.config.settings import Float, Int
from whyrl.core.errors import InputError, did_you_mean, notice, short_repr

Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Count = Annotated[Int, Field(ge=1, le=10**9)] | None
Natural = Annotated[Int, Field(ge=0, le=10**9)] | None
NonNegative = Annotated[Float, Field(ge=0)] | None
Fraction = Annotated[Float, Field(ge=0, le=1)] | None
LowercaseText = Annotated[str, Lower] | None


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


SomeTable = TypeVar("SomeTable", bound=Table)


def known_keys(table: type[Table], data: Mapping[str, Any], unknown: list[str]) -> dict[str, Any]:
    """With each key in its usual letter case. The others go to `unknown`, each with a suggestion."""
    spellings, kept = {key.lower(): key for key in table.model_fields}, {}
    for written, value in data.items():
        key = spellings.get(str(written).lower())
        if key is None:
            unknown.append(
                f"{short_repr(written)}: there is no such key here.{did_you_mean(str(written), table.model_fields)}"
            )
            continue
        if key in kept:
            raise InputError(f"The key {key} is given twice, in different letter cases. Keep one.")
        kind = table.model_fields[key].annotation
        inner = [one for one in (kind, *get_args(kind)) if isinstance(one, type) and issubclass(one, Table)]
        kept[key] = known_keys(inner[0], value, unknown) if inner and isinstance(value, Mapping) else value
    return kept


def parse_table(table: type[SomeTable], data: Mapping[str, Any], source: str) -> SomeTable:
    try:
        return table.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        fault = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["type"] == "model_type":
            fault = "should be a table of keys"
        said = (
            "is missing" if problem["type"] == "missing" else f"{fault}, not {short_repr(problem['input'])}"
        )
        raise InputError(f"In {source}, {key} {said}.") from None


class KeyTracker:
    """A key is taken out of `left` when it is dealt with, so none can be forgotten."""

    def __init__(self, keys: Mapping[str, Any]) -> None:
        self.pending = dict(keys)
        self.settings: dict[str, Any] = {}
        self.without_effect: dict[str, list[str]] = defaultdict(list)  # from a reason to keys

    def rename(self, names: Mapping[str, str]) -> None:
        self.settings |= {
            ours: self.pending.pop(theirs) for theirs, ours in names.items() if theirs in self.pending
        }

    def ignore(self, reason: str, *keys: str, unless: object = None) -> None:
        """`unless` is the value that asks for what we do anyway."""
        for key in keys:
            if key in self.pending and self.pending.pop(key) != unless:
                self.without_effect[reason].append(key)

    def report(self, source: str, unknown: Sequence[str]) -> None:
        assert not self.pending, self.pending
        reasons = [f"{', '.join(keys)}: {reason}." for reason, keys in self.without_effect.items()]
        if reasons or unknown:
            notice("\n  ".join([f"These keys of {source} have no effect:", *reasons, *unknown]))
