"""Saving and restoring an object's state as named arrays.

A class declares its saved names with `@stateful(...)`. Those names are the file format, so changing one needs
a migration, while the attribute behind it may be renamed or moved freely. Nothing is left out by accident:
a public attribute that is not declared is an error, and so is a saved array that nothing reads.
"""

import json
from collections.abc import Callable, Collection, Iterator
from operator import attrgetter
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from whyrl.core.errors import InputError, join_truncated

State = dict[str, np.ndarray]
_Class = TypeVar("_Class", bound=type)
_Rows = TypeVar("_Rows")
# For each stateful class: saved name -> attribute path.
_DECLARED: dict[type, dict[str, str]] = {}


def stateful(*names: str, **paths: str) -> Callable[[_Class], _Class]:
    """Declare what a class saves in checkpoints and policy files.

    Each of `names` is saved from the attribute of the same name. Each keyword of `paths` maps a saved name to
    another attribute, as in `optimizer="learner.adam"`. A value may be an array, a tensor, a number, a NumPy
    generator, a PyTorch module, a named tuple of arrays, another stateful object, or None. Attributes that
    are not state must start with an underscore.
    """
    if not all(isinstance(name, str) for name in names):
        raise TypeError('Name the saved attributes, as in @stateful("network", "updates").')

    def declare(cls: _Class) -> _Class:
        _DECLARED[cls] = {name: name for name in names} | paths
        return cls

    return declare


@runtime_checkable
class PartlyFilled(Protocol):
    """A stateful object whose arrays fill up from row 0. Only the rows in use are saved."""

    @property
    def rows_in_use(self) -> int:
        """The number of leading rows that hold data."""


@stateful("rows", "filled")
class Filling(Generic[_Rows]):
    """An array, or a named tuple of arrays, of which the first `filled` rows are in use."""

    def __init__(self, rows: _Rows) -> None:
        self.rows = rows
        self.filled = 0

    @property
    def rows_in_use(self) -> int:
        """The number of leading rows that hold data."""
        return self.filled


class _Entry(NamedTuple):
    """One saved value, and the attribute that holds it."""

    name: str
    value: Any
    owner: Any
    attribute: str
    rows_in_use: int | None


def capture(owner: object, parts: Collection[str] | None = None) -> State:
    """Return the state of a stateful object. The arrays may share its memory, so copy them to keep them.

    With `parts`, only what is saved under those names is returned.
    """
    state = {}
    for entry in _entries(owner, parts=parts):
        name, value = entry.name, entry.value
        if isinstance(value, np.random.Generator):
            state[name] = np.frombuffer(json.dumps(value.bit_generator.state).encode(), np.uint8)
        elif hasattr(value, "detach"):  # a tensor; this module must not import PyTorch
            state[name] = value.detach().cpu().numpy()
        elif isinstance(value, np.ndarray):
            state[name] = value if entry.rows_in_use is None else value[: entry.rows_in_use]
        elif isinstance(value, int | float):
            state[name] = np.array(value)
        else:
            raise TypeError(f"{type(entry.owner).__name__} has {name}, which cannot be saved as an array")
    return state


def restore(owner: object, state: State, parts: Collection[str] | None = None) -> None:
    """Load `state` into a stateful object, or its `parts`, in place, so that views of arrays stay valid."""
    entries = list(_entries(owner, parts=parts))
    names = {entry.name for entry in entries}
    if missing := sorted(names - state.keys()):
        raise InputError(
            f"The saved state lacks {join_truncated(missing)}. Has the network changed since it was saved?"
        )
    if unread := sorted(state.keys() - names):
        raise InputError(
            f"The saved state has {join_truncated(unread)}, which nothing reads. "
            "Has the network changed since it was saved?"
        )
    for entry in entries:
        _load(entry, state[entry.name])


def buffers(owner: object) -> State:
    """Return a stateful object's NumPy arrays at their full capacity, for a file to be read into."""
    return {entry.name: entry.value for entry in _entries(owner) if isinstance(entry.value, np.ndarray)}


def nest(**parts: State) -> State:
    """Return several states as one, with each keyword as a prefix of its names."""
    return {f"{prefix}/{name}": array for prefix, part in parts.items() for name, array in part.items()}


def part_of(state: State, prefix: str) -> State:
    """Return the arrays that `nest` put under `prefix`, without the prefix."""
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in state.items() if name.startswith(start)}


def _load(entry: _Entry, saved: np.ndarray) -> None:
    value = entry.value
    if isinstance(value, np.random.Generator):
        value.bit_generator.state = json.loads(saved.tobytes())
    elif isinstance(value, int | float):
        parent, _, attribute = entry.attribute.rpartition(".")
        setattr(attrgetter(parent)(entry.owner) if parent else entry.owner, attribute, saved.item())
    else:
        target = value if entry.rows_in_use is None else value[: len(saved)]
        if tuple(target.shape) != saved.shape:
            raise InputError(
                f"The saved {entry.name} has shape {saved.shape} where {tuple(target.shape)} is needed. "
                "Has the environment or the network changed since it was saved?"
            )
        target[...] = saved if isinstance(target, np.ndarray) else target.new_tensor(saved)


def _declaration(owner: object) -> dict[str, str]:
    """Return the saved names of an object's class, after checking that they cover its public attributes."""
    class_name = type(owner).__name__
    if type(owner) not in _DECLARED:
        raise TypeError(f"{class_name} cannot be saved until it declares its state with @stateful(...).")
    paths = _DECLARED[type(owner)]
    declared = {path.partition(".")[0] for path in paths.values()}
    if undeclared := [name for name in vars(owner) if not name.startswith("_") and name not in declared]:
        raise TypeError(
            f"{class_name} has {', '.join(undeclared)}, which its @stateful(...) does not name. "
            "Name it there, or start it with an underscore if it is not state."
        )
    return paths


def _entries(owner: object, prefix: str = "", parts: Collection[str] | None = None) -> Iterator[_Entry]:
    rows_in_use = owner.rows_in_use if isinstance(owner, PartlyFilled) else None
    for name, path in _declaration(owner).items():
        value = attrgetter(path)(owner)
        is_wanted = parts is None or prefix + name in parts
        if value is None or not (
            is_wanted or any(part.startswith(f"{prefix}{name}/") for part in parts or ())
        ):
            continue
        if type(value) in _DECLARED:
            yield from _entries(value, f"{prefix}{name}/", None if is_wanted else parts)
        elif hasattr(value, "state_dict") or hasattr(value, "_asdict"):  # a PyTorch module, a named tuple
            members = value.state_dict() if hasattr(value, "state_dict") else value._asdict()
            for key, member in members.items():
                if member is not None:
                    yield _Entry(f"{prefix}{name}/{key}", member, owner, path, rows_in_use)
        else:
            yield _Entry(prefix + name, value, owner, path, rows_in_use)
