"""Any action as one row: an index for each discrete choice, then a number for each continuous entry.

Agents see indices from 0, and continuous entries for which -1 and 1 are the two bounds. Offsets, bounds,
types and nesting appear only here.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError, join_truncated, short_repr
from whyrl.core.spaces.tree import Leaf, discrete_ranges, leaves, unflatten

MAX_COMBINATIONS = 4096
MAX_CHOICES = 1_000_000
_MAX_INTEGER_BOX_VALUES = 256
_PRACTICALLY_INFINITE = 1e30  # Some environments write float32's largest value to mean no bound.


class DiscretePart:
    """A leaf whose entries each take one of a few values."""

    def __init__(self, leaf: Leaf, grid: int | None) -> None:
        self.leaf, self.grid = leaf, grid
        if grid is None:
            self.start, self.sizes = discrete_ranges(leaf.space)
        else:
            self.scale = ContinuousPart(leaf)
            self.sizes = np.full(self.scale.width, grid)
            if not self.scale.bounded.all():
                raise InputError(
                    f"action_grid needs finite bounds, which {leaf.space} lacks. Use ppo without a grid."
                )
        self.width = len(self.sizes)

    def to_env_values(self, index: np.ndarray) -> np.ndarray:
        if self.grid is None:
            return index.astype(np.int64, copy=False) + self.start
        return self.scale.to_env_values(index * 2.0 / (self.grid - 1) - 1)

    def from_env_values(self, values: np.ndarray) -> np.ndarray:
        places = (
            values - self.start
            if self.grid is None
            else (self.scale.from_env_values(values) + 1) * (self.grid - 1) / 2
        )
        return np.rint(places).astype(np.int64)

    @property
    def bounds(self) -> np.ndarray:
        return self.to_env_values(np.array([0 * self.sizes, self.sizes - 1]))


class ContinuousPart:
    """A continuous leaf. An entry with one bound starts from it, unscaled; one with none passes through."""

    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self.low, self.high = (np.ravel(end).astype(np.float64) for end in (leaf.space.low, leaf.space.high))
        has_low, has_high = self.low > -_PRACTICALLY_INFINITE, self.high < _PRACTICALLY_INFINITE
        low, high = np.where(has_low, self.low, 0.0), np.where(has_high, self.high, 0.0)
        self.bounded = has_low & has_high
        self.centre = np.where(self.bounded, (low + high) / 2, low + high)
        # The slight excess makes -1 and 1 land on the bounds exactly, whatever the rounding.
        self.radius = np.where(self.bounded, (high - low) / 2 * (1 + 1e-12), 1.0)
        self.width = len(low)

    def to_env_values(self, unit: np.ndarray) -> np.ndarray:
        values = np.minimum(np.maximum(self.centre + self.radius * unit, self.low), self.high)
        return values if self.leaf.space.dtype.kind == "f" else np.rint(values)

    def from_env_values(self, values: np.ndarray) -> np.ndarray:
        return (values - self.centre) / np.where(self.radius > 0, self.radius, 1)

    @property
    def bounds(self) -> np.ndarray:
        return np.array([self.low, self.high])


class ActionLayout:
    """With `single_choice`, every combination of the choices is one action, for agents that need that."""

    def __init__(self, space: Any, *, grid: int | None = None, single_choice: bool = False) -> None:
        self.space, self._grid = space, grid
        self.parts = [_part(leaf, grid) for leaf in leaves(space)]
        self._discrete_parts = [part for part in self.parts if isinstance(part, DiscretePart)]
        self._sizes = [int(size) for part in self._discrete_parts for size in part.sizes]
        self.num_continuous = sum(part.width for part in self.parts if isinstance(part, ContinuousPart))
        if not self._sizes and not self.num_continuous:
            raise InputError("The action space is empty. Give the agent at least one thing to decide.")
        if sum(self._sizes) > MAX_CHOICES:
            raise InputError(f"The action space has more than {MAX_CHOICES:,} values. Declare it as a Box.")
        self.combinations = self._enumerate() if single_choice else None
        sizes = self._sizes if self.combinations is None else [len(self.combinations)]
        self.discrete_sizes = np.array(sizes, np.int64)
        self.mask_size, self._mask_offsets = sum(sizes), np.cumsum(self.discrete_sizes) - self.discrete_sizes
        self.width = len(sizes) + self.num_continuous
        # in an environment's mask, which knows nothing of grids or combinations
        self.env_mask_size = sum(int(part.sizes.sum()) for part in self._discrete_parts if part.grid is None)
        self.dtype = np.dtype(np.float32 if self.num_continuous else np.int64)
        self._is_plain_index = isinstance(space, spaces.Discrete) and space.start == 0

    @property
    def has_grid(self) -> bool:
        """Whether some continuous entry has been cut into evenly spaced values."""
        return any(part.grid for part in self._discrete_parts)

    def to_env_values(self, action: np.ndarray) -> np.ndarray:
        """[batch, entries], in the environment's units."""
        return np.concatenate(self.leaf_values(action), axis=1, dtype=np.float64)

    def leaf_values(self, action: np.ndarray) -> list[np.ndarray]:
        """For each leaf of the space, its values [batch, entries] in the environment's units."""
        if self._is_plain_index:
            return [action]
        if self.combinations is not None:
            action = self.combinations[action[:, 0]]
        values, next_choice, next_number = [], 0, len(self._sizes)
        for part in self.parts:
            if isinstance(part, DiscretePart):
                start, next_choice = next_choice, next_choice + part.width
            else:
                start, next_number = next_number, next_number + part.width
            leaf_values = part.to_env_values(action[:, start : start + part.width])
            values.append(leaf_values.astype(part.leaf.space.dtype, copy=False))
        return values

    def decode(self, action: np.ndarray) -> list[Any]:
        """For each row, a member of the action space."""
        columns = [
            values[:, 0].tolist()
            if isinstance(part.leaf.space, spaces.Discrete)
            else [row.reshape(part.leaf.space.shape) for row in values]
            for part, values in zip(self.parts, self.leaf_values(action), strict=True)
        ]
        if not self.parts[0].leaf.path:
            return columns[0]
        return [unflatten(self.space, iter(row)) for row in zip(*columns, strict=True)]

    def from_env_values(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `leaf_values`, whose arrays lie side by side. A grid takes its nearest value."""
        split = np.split(values, np.cumsum([part.width for part in self.parts])[:-1], axis=1)
        pairs = list(zip(self.parts, split, strict=True))
        columns = [part.from_env_values(given) for part, given in pairs if isinstance(part, DiscretePart)]
        if self.combinations is not None:
            return np.ravel_multi_index(tuple(np.hstack(columns).T), self._sizes)[:, None]
        columns += [part.from_env_values(given) for part, given in pairs if isinstance(part, ContinuousPart)]
        return np.hstack(columns).astype(self.dtype)

    def flatten(self, action: Any) -> np.ndarray:
        """A member of the space as one row for `rows_of`."""
        return np.concatenate(
            [part.leaf.extract(action, "action").ravel() for part in self.parts], dtype=float
        )

    @property
    def bounds(self) -> np.ndarray:
        """[2, entries]: the lowest and highest value of each."""
        return np.hstack([part.bounds for part in self.parts])

    def is_legal(self, action: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """[batch] bool"""
        places = self._mask_offsets + action[:, : len(self.discrete_sizes)].astype(np.int64, copy=False)
        return np.asarray(legal[np.arange(len(legal))[:, None], places].all(1))

    def unscale_gaussian(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A Gaussian over the continuous entries, before it is clipped to their bounds."""
        scales = [part for part in self.parts if isinstance(part, ContinuousPart)]
        radius = np.concatenate([scale.radius for scale in scales])
        return np.concatenate([scale.centre for scale in scales]) + radius * mean, radius * std

    def encode_mask(self, mask: Any) -> np.ndarray:
        """[mask_size] bool from an environment's mask: flat, nested as the action space is, or None."""
        if mask is None:
            return np.ones(self.mask_size, bool)
        try:
            flags = np.concatenate([np.empty(0), *_flags(self.space, mask)])
        except (KeyError, TypeError, ValueError):
            flags = None
        if flags is None or len(flags) != self.env_mask_size or not ((flags == 0) | (flags == 1)).all():
            raise InputError(
                f"The action mask should hold {self.env_mask_size} values of 0 or 1, one for each value of each "
                f"discrete choice in {self.space}, not {short_repr(mask)}."
            )
        return np.append(flags, 1)[self.env_mask_indices].all(1)

    @cached_property
    def env_mask_indices(self) -> np.ndarray:
        """[mask_size, any]: which of an environment's flags make each legal. One past the last is true."""
        is_given = [part.grid is None for part in self._discrete_parts for _ in part.sizes]
        given = np.repeat(np.array(is_given, bool), self._sizes)
        places = np.where(given, given.cumsum() - 1, self.env_mask_size)
        if self.combinations is None:
            return places[:, None]
        return places[self.combinations + np.cumsum(self._sizes) - self._sizes]

    def has_legal_action(self, legal: np.ndarray) -> bool:
        starts = self._mask_offsets
        return not len(starts) or bool(np.logical_or.reduceat(legal, starts).all())

    def describe(self) -> str:
        parts = []
        if self._sizes:
            sizes = join_truncated(map(str, self._sizes), limit=8, separator=" x ")
            parts.append(f"{sizes} choices")
        for part in self._discrete_parts:
            if part.grid:
                low, high = part.scale.low.tolist(), part.scale.high.tolist()
                parts.append(f"{part.leaf.name('action')} cut into {part.grid} values from {low} to {high}")
        return ", ".join(parts + [f"{self.num_continuous} continuous"] * bool(self.num_continuous))

    def _enumerate(self) -> np.ndarray | None:
        if self.num_continuous:
            raise InputError(
                f"This algorithm needs discrete actions, and {self.space} is continuous. Use ppo, "
                "or cut each dimension into evenly spaced values, for example with --set action_grid=9."
            )
        if len(self._sizes) == 1:
            return None
        if math.prod(self._sizes) > MAX_COMBINATIONS:
            smaller = ", or a smaller action_grid" if self._grid else ""
            raise InputError(
                f"This algorithm needs a value for each combination of actions, and {self.space} has more "
                f"than {MAX_COMBINATIONS:,} of them. Use ppo{smaller}."
            )
        return np.array(list(np.ndindex(*self._sizes)), np.int64)


def _part(leaf: Leaf, grid: int | None) -> DiscretePart | ContinuousPart:
    space = leaf.space
    if isinstance(space, spaces.Box):
        spans = space.high.astype(np.float64) - space.low
        if space.dtype.kind == "f" or (spans >= _MAX_INTEGER_BOX_VALUES).any():
            return ContinuousPart(leaf) if grid is None else DiscretePart(leaf, grid)
    return DiscretePart(leaf, None)


def _flags(space: Any, mask: Any) -> Iterator[np.ndarray]:
    if isinstance(mask, Mapping):
        for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else [("", None)]:
            if key in mask or not isinstance(child, spaces.Box):
                yield from _flags(child, mask[key])
    elif isinstance(mask, tuple | list) and not all(np.isscalar(item) for item in mask):
        children = space.spaces if isinstance(space, spaces.Tuple) else [None] * len(mask)
        for child, item in zip(children, mask, strict=True):
            yield from _flags(child, item)
    elif mask is not None:
        yield np.asarray(mask, np.float64).ravel()
