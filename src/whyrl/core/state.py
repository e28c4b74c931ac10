"""An object's state as named arrays, found by looking, so that nothing can be left off a list.

In a class marked `@stateful`, every attribute without a leading underscore is state. The attribute names
are therefore part of the run format. A class whose arrays fill up from the top offers `rows_in_use`, and
only those rows are kept.
"""

import json
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from whyrl.core.errors import InputError

State = dict[str, np.ndarray]
_Class = TypeVar("_Class", bound=type)
_Rows = TypeVar("_Rows")
_stateful_classes: set[type] = set()


def stateful(cls: _Class) -> _Class:
    _stateful_classes.add(cls)
    return cls


@stateful
class Filling(Generic[_Rows]):
    """An array or a record of arrays, of which the top `filled` rows are in use. The rest take no memory."""

    def __init__(self, rows: _Rows) -> None:
        self.rows = rows
        self.filled = 0

    @property
    def rows_in_use(self) -> int:
        return self.filled


def capture(owner: object) -> State:
    """The arrays share memory with the object where they can: copy them to keep them."""
    state = {}
    for name, holder, value, rows in _attributes(owner):
        if isinstance(value, np.random.Generator):
            state[name] = np.frombuffer(json.dumps(value.bit_generator.state).encode(), np.uint8)
        elif hasattr(value, "detach"):
            state[name] = value.detach().cpu().numpy()
        elif isinstance(value, np.ndarray):
            state[name] = value if rows is None else value[:rows]
        elif isinstance(value, int | float):
            state[name] = np.array(value)
        else:
            raise TypeError(f"{type(holder).__name__} has {name}, which cannot be kept as an array")
    return state


def restore(owner: Any, state: State) -> None:
    """Writes in place, so that views of the object's arrays stay valid."""
    for name, holder, value, rows in _attributes(owner):
        if name not in state:
            raise InputError(f"The saved state lacks {name}. Has the network changed since it was saved?")
        saved = state[name]
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = json.loads(saved.tobytes())
        elif isinstance(value, int | float):
            setattr(holder, name.rpartition("/")[2], saved.item())
        else:
            target = value if rows is None else value[: len(saved)]
            if tuple(target.shape) != saved.shape:
                raise InputError(
                    f"The saved {name} has shape {saved.shape} where {tuple(target.shape)} is needed. "
                    "Has the environment or the network changed since it was saved?"
                )
            target[...] = target.new_tensor(saved) if hasattr(target, "new_tensor") else saved


def buffers(owner: object) -> State:
    """The object's own arrays, whole, for a saved state to be read straight into."""
    return {name: value for name, _, value, _ in _attributes(owner) if isinstance(value, np.ndarray)}


def nest(**parts: State) -> State:
    return {f"{prefix}/{name}": array for prefix, part in parts.items() for name, array in part.items()}


def part_of(state: State, prefix: str) -> State:
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in state.items() if name.startswith(start)}


def _attributes(owner: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any, int | None]]:
    rows = getattr(owner, "rows_in_use", None)
    for name, value in list(vars(owner).items()):
        if name.startswith("_") or value is None:
            continue
        if type(value) in _stateful_classes:
            yield from _attributes(value, f"{prefix}{name}/")
        elif hasattr(value, "state_dict") or hasattr(value, "_asdict"):  # a torch module, a record
            members = value.state_dict() if hasattr(value, "state_dict") else value._asdict()
            yield from ((f"{prefix}{name}/{key}", owner, member, rows) for key, member in members.items())
        else:
            yield prefix + name, owner, value, rows
