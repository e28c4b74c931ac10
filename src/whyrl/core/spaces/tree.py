"""Nested Gymnasium spaces as trees of leaves, and their conversion to and from JSON."""

import operator
import string
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError, short_repr
from whyrl.core.spaces.variable_length import fixed_size_parts, is_text

KeyPath = tuple[str | int, ...]
MASK_KEYS = ("action_mask", "action_masks")
_DEFAULT_TEXT_LENGTH = 1024  # recorded for a text space that has no max_length; text is never truncated


class Leaf(NamedTuple):
    """A space of fixed shape inside a nested Dict or Tuple space, with the keys that lead to it."""

    path: KeyPath
    space: Any
    convert: Callable[[Any], np.ndarray] | None = None  # turns a value of varying size into one of `space`
    part: str = ""  # distinguishes several leaves made from one value, such as a graph's nodes and edges

    def name(self, root: str) -> str:
        """Return the leaf's dotted path, or `root` if the space is not nested."""
        name = ".".join(map(str, self.path)) or root
        return f"{name}.{self.part}".lstrip(".") if self.part else name

    def entry_names(self, root: str) -> list[str]:
        """Return a name for each entry of the leaf, such as "position[0]"."""
        shape, name = self.space.shape, self.name(root)
        if int(np.prod(shape)) == 1:
            return [name]
        return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]

    def extract(self, value: Any, root: str) -> np.ndarray:
        """Return this leaf's array from `value`, or raise an InputError that says how it differs.

        `root` is "observation" or "action", for the message.
        """
        for depth, key in enumerate(self.path):
            try:
                value = value[key]
            except (KeyError, IndexError, TypeError):
                actual = f"the keys {list(value)}" if isinstance(value, Mapping) else short_repr(value)
                missing = ".".join(map(str, self.path[: depth + 1]))
                raise InputError(
                    f"The {root} is missing the key {missing!r}: found {actual}. "
                    f"Return it, or take it out of {root}_space."
                ) from None
        subject = f"The {root} {self.name('')}".rstrip()
        if self.convert:
            try:
                return self.convert(value)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise InputError(f"{subject} cannot be read. {error}") from None
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.empty(0, object)
        if array.dtype.kind not in "biuf":
            raise InputError(f"{subject} should be numbers that fit {self.space}, not {short_repr(value)}.")
        if array.shape == self.space.shape:
            return array
        if array.size == 1 == np.prod(self.space.shape):
            return array.reshape(self.space.shape)
        raise InputError(
            f"{subject} has shape {array.shape}, but {root}_space declares {self.space.shape}. "
            "Change one of them so that they agree."
        )


def leaves(space: Any, path: KeyPath = (), *, max_items: int | None = None) -> Iterator[Leaf]:
    """Yield the leaves of a space. With `max_items`, those of variable length are given a fixed shape."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in _children(space):
            yield from leaves(child, (*path, key), max_items=max_items)
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield Leaf(path, space)
    elif max_items and (parts := fixed_size_parts(space, max_items)):
        yield from (Leaf(path, *part) for part in parts)
    else:
        varying = "Text, Sequence, Graph, " if max_items else ""
        raise InputError(
            f"The space {short_repr(space)} is not supported. Use Box, Discrete, MultiDiscrete, MultiBinary, "
            f"{varying}Tuple or Dict from gymnasium.spaces."
        )


def mask_path(observation_space: Any, action_space: Any) -> KeyPath | None:
    """Return the keys that lead to the action mask inside an observation, if it holds one."""
    if isinstance(action_space, spaces.Box) and action_space.dtype.kind == "f":
        return None
    pending: list[tuple[KeyPath, Any]] = [((), observation_space)]
    for path, space in pending:  # a breadth-first search: the list grows during the loop
        if path and path[-1] in MASK_KEYS:
            return path
        if isinstance(space, spaces.Dict | spaces.Tuple):
            pending += [((*path, key), child) for key, child in _children(space)]
    return None


def extract_mask(observation: Any, path: KeyPath | None) -> Any:
    """Return the action mask at `path`, or None. A missing key is reported when the rest is read."""
    try:
        return None if path is None else reduce(operator.getitem, path, observation)
    except (LookupError, TypeError):
        return None


def unflatten(space: Any, values: Iterator[Any]) -> Any:
    """Return a member of `space` built from one value for each of its leaves."""
    if isinstance(space, spaces.Dict):
        return {key: unflatten(child, values) for key, child in _children(space)}
    if isinstance(space, spaces.Tuple):
        return tuple(unflatten(child, values) for _, child in _children(space))
    return next(values)


def discrete_ranges(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest value and the number of values of each entry of an integer-valued leaf."""
    if isinstance(space, spaces.Discrete):
        start, size = space.start, space.n
    elif isinstance(space, spaces.MultiDiscrete):
        start, size = space.start, space.nvec
    elif isinstance(space, spaces.MultiBinary):
        start, size = np.zeros(space.shape), np.full(space.shape, 2)
    else:
        start, size = space.low, space.high.astype(np.float64) - space.low + 1
    return np.ravel(start).astype(np.int64), np.ravel(size).astype(np.int64)


def space_to_json(space: Any) -> dict[str, Any]:
    """Return a space as strict JSON data, which `space_from_json` reads back."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        kind = "Dict" if isinstance(space, spaces.Dict) else "Tuple"
        return {"kind": kind, "spaces": [[key, space_to_json(child)] for key, child in _children(space)]}
    if is_text(space):
        return {"kind": "Text", "max_length": getattr(space, "max_length", _DEFAULT_TEXT_LENGTH)}
    if isinstance(space, spaces.Sequence):
        return {"kind": "Sequence", "item": space_to_json(space.feature_space), "stack": space.stack}
    if isinstance(space, spaces.Graph):
        edges = None if space.edge_space is None else space_to_json(space.edge_space)
        return {"kind": "Graph", "nodes": space_to_json(space.node_space), "edges": edges}
    common = {"shape": [int(side) for side in space.shape], "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        return {"kind": "Box", "low": _bound_to_json(space.low), "high": _bound_to_json(space.high), **common}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", **common}
    start, size = discrete_ranges(space)
    kind = "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete"
    return {"kind": kind, "start": start.tolist(), "size": size.tolist(), **common}


def space_from_json(data: Mapping[str, Any]) -> spaces.Space:
    """Return the space that `space_to_json` described."""
    if data["kind"] == "Dict":
        return spaces.Dict([(key, space_from_json(child)) for key, child in data["spaces"]])
    if data["kind"] == "Tuple":
        return spaces.Tuple([space_from_json(child) for _, child in data["spaces"]])
    if data["kind"] == "Text":
        return spaces.Text(data["max_length"], min_length=0, charset=string.printable)
    if data["kind"] == "Sequence":
        return spaces.Sequence(space_from_json(data["item"]), stack=data["stack"])
    if data["kind"] == "Graph":
        parts: list[Any] = [data[part] and space_from_json(data[part]) for part in ("nodes", "edges")]
        return spaces.Graph(*parts)
    shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"]).type
    if data["kind"] == "Box":
        low, high = (np.resize(np.array(data[end]).astype(dtype), shape) for end in ("low", "high"))
        return spaces.Box(low, high, shape, dtype)
    if data["kind"] == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if data["kind"] == "Discrete":
        typed = {} if dtype is np.int64 else {"dtype": dtype}  # Gymnasium before 1.2 has no such argument.
        return spaces.Discrete(data["size"][0], start=data["start"][0], **typed)
    size, start = np.reshape(data["size"], shape), np.reshape(data["start"], shape)
    return spaces.MultiDiscrete(size, dtype, start=start)


def _children(space: spaces.Dict | spaces.Tuple) -> list[tuple[Any, Any]]:
    return list(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def _bound_to_json(bound: np.ndarray) -> list[Any]:
    """Return a Box's bound, as one value if all are equal. Floats are text, since JSON has no infinity."""
    values = bound.ravel()
    values = values[:1] if (values == values[:1]).all() else values
    return [repr(value) if isinstance(value, float) else value for value in values.tolist()]
