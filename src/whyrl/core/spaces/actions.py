"""Any action as one flat row: an index for each discrete entry, then a number for each continuous entry.

Agents see indices from 0, and continuous entries scaled so that -1 and 1 are their bounds. Only this module
knows the offsets, bounds, types and nesting of an action space. A quantity is a whole number whose values are
ordered, and agents see it as a continuous entry.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from whyrl.core.errors import InputError, did_you_mean, join_truncated, short_repr
from whyrl.core.spaces.tree import Leaf, discrete_ranges, leaves, unflatten

MAX_COMBINATIONS = 4096
MAX_CHOICES = 1_000_000
_MAX_INTEGER_BOX_VALUES = 256
_PRACTICALLY_INFINITE = 1e30  # Some environments write float32's largest value to mean no bound.


class NotDiscreteError(InputError):
    """The action space cannot be given to an algorithm as a manageable number of discrete actions."""


class DiscretePart:
    """A leaf of the action space whose entries are discrete, or are discretized into `grid` values."""

    def __init__(self, leaf: Leaf, grid: int | None) -> None:
        self.leaf, self.grid = leaf, grid
        if grid is None:
            self.start, self.sizes = discrete_ranges(leaf.space)
        else:
            self.scale = ContinuousPart(leaf)
            self.sizes = np.full(self.scale.width, grid)
            if not self.scale.bounded.all():
                raise NotDiscreteError(
                    f"action_grid needs finite bounds, which {leaf.space} lacks. Leave action_grid out."
                )
        self.width = len(self.sizes)

    def to_env_values(self, index: np.ndarray) -> np.ndarray:
        """Return the environment's values [batch, width] for indices that count from 0."""
        if self.grid is None:
            return index.astype(np.int64, copy=False) + self.start
        return self.scale.to_env_values(index * 2.0 / (self.grid - 1) - 1)

    def from_env_values(self, values: np.ndarray) -> np.ndarray:
        """Return the nearest indices [batch, width] to the environment's values."""
        if self.grid is None:
            index = values - self.start
        else:
            index = (self.scale.from_env_values(values) + 1) * (self.grid - 1) / 2
        return np.rint(index).astype(np.int64)

    @property
    def bounds(self) -> np.ndarray:
        """The lowest and highest value of each entry, [2, width]."""
        return self.to_env_values(np.array([np.zeros_like(self.sizes), self.sizes - 1]))


class ContinuousPart:
    """A continuous leaf of the action space, with an affine map from [-1, 1] to its bounds.

    An entry with only one bound is offset by that bound and not scaled. An unbounded one passes through.
    If the leaf `is_quantity`, each of its values gets an equal share of [-1, 1].
    """

    def __init__(self, leaf: Leaf, *, is_quantity: bool = False) -> None:
        self.leaf, self.is_quantity = leaf, is_quantity
        ends = _quantity_bounds(leaf.space) if is_quantity else (leaf.space.low, leaf.space.high)
        self.low, self.high = (np.ravel(end).astype(np.float64) for end in ends)
        has_low, has_high = self.low > -_PRACTICALLY_INFINITE, self.high < _PRACTICALLY_INFINITE
        low, high = np.where(has_low, self.low, 0.0), np.where(has_high, self.high, 0.0)
        self.bounded = has_low & has_high
        self.centre = np.where(self.bounded, (low + high) / 2, low + high)
        # The slight excess makes -1 and 1 land on the bounds exactly, whatever the rounding.
        span = high - low + 1 if is_quantity else high - low
        self.radius = np.where(self.bounded, span / 2 * (1 + 1e-12), 1.0)
        self.width = len(low)

    def to_env_values(self, scaled: np.ndarray) -> np.ndarray:
        """Return the environment's values [batch, width] for scaled ones, clipped to the bounds."""
        values = np.minimum(np.maximum(self.centre + self.radius * scaled, self.low), self.high)
        return values if self.leaf.space.dtype.kind == "f" else np.rint(values)

    def from_env_values(self, values: np.ndarray) -> np.ndarray:
        """Return the environment's values [batch, width] scaled to [-1, 1]."""
        return (values - self.centre) / np.where(self.radius > 0, self.radius, 1)

    @property
    def bounds(self) -> np.ndarray:
        """The lowest and highest value of each entry, [2, width]."""
        return np.array([self.low, self.high])


class ActionLayout:
    """The conversion between an action space and flat rows [batch, width], and between their action masks.

    `grid` discretizes each continuous entry into that many values. With `single_choice`, a row is a single
    index into all combinations of the discrete entries, as value-based and tree-search algorithms need.
    Without it, `ordered` makes quantities of the whole-number leaves: of all, or of those that it names.
    """

    def __init__(
        self,
        space: Any,
        *,
        grid: int | None = None,
        single_choice: bool = False,
        ordered: bool | Collection[str] = False,
    ) -> None:
        self.space, self._grid = space, grid
        quantities = () if single_choice else _quantity_names(space, ordered)
        self.parts = [_make_part(leaf, grid, quantities) for leaf in leaves(space)]
        self._discrete_parts = [part for part in self.parts if isinstance(part, DiscretePart)]
        self._sizes = [int(size) for part in self._discrete_parts for size in part.sizes]
        self.num_continuous = sum(part.width for part in self.parts if isinstance(part, ContinuousPart))
        if not self._sizes and not self.num_continuous:
            raise InputError("The action space is empty. Give the agent at least one thing to decide.")
        if sum(self._sizes) > MAX_CHOICES:
            raise InputError(f"The action space has more than {MAX_CHOICES:,} values. Declare it as a Box.")
        self.combinations = self._enumerate_combinations() if single_choice else None
        sizes = self._sizes if self.combinations is None else [len(self.combinations)]
        self.discrete_sizes = np.array(sizes, np.int64)
        self.mask_size, self._mask_offsets = sum(sizes), np.cumsum(self.discrete_sizes) - self.discrete_sizes
        self.width = len(sizes) + self.num_continuous
        # The environment's own mask covers neither grids nor combinations.
        self.env_mask_size = sum(int(part.sizes.sum()) for part in self._discrete_parts if part.grid is None)
        self.dtype = np.dtype(np.float32 if self.num_continuous else np.int64)
        is_index = isinstance(space, spaces.Discrete) and not self.num_continuous
        self._is_plain_index = is_index and space.start == 0

    @property
    def quantities(self) -> list[ContinuousPart]:
        """The leaves of whole numbers that agents see as continuous entries."""
        return [part for part in self.parts if isinstance(part, ContinuousPart) and part.is_quantity]

    @property
    def has_grid(self) -> bool:
        """Whether some continuous entry has been discretized."""
        return any(part.grid for part in self._discrete_parts)

    def why_not_bounded_continuous(self) -> str | None:
        """Return a clause that names an entry that is discrete or lacks a bound, or None if there is none."""
        for part in self.parts:
            name = part.leaf.name("the action")
            if isinstance(part, DiscretePart):
                if part.grid:
                    return f"{name} is discretized by action_grid"
                key = part.leaf.name("true")
                return f"{name} is {part.leaf.space}. If that is a quantity, give --set ordered_actions={key}"
            if not part.bounded.all():
                return f"{name} is {part.leaf.space}, which is unbounded. Give the Box its real limits"
        return None

    def to_env_values(self, action: np.ndarray) -> np.ndarray:
        """Return actions [batch, width] as [batch, entries] in the environment's units."""
        return np.concatenate(self.leaf_values(action), axis=1, dtype=np.float64)

    def leaf_values(self, action: np.ndarray) -> list[np.ndarray]:
        """Return the values [batch, entries] of each leaf of the space, in the environment's units."""
        if self._is_plain_index:
            return [action]
        if self.combinations is not None:
            action = self.combinations[action[:, 0]]
        values, discrete_column, continuous_column = [], 0, len(self._sizes)
        for part in self.parts:
            if isinstance(part, DiscretePart):
                start, discrete_column = discrete_column, discrete_column + part.width
            else:
                start, continuous_column = continuous_column, continuous_column + part.width
            leaf_values = part.to_env_values(action[:, start : start + part.width])
            values.append(leaf_values.astype(part.leaf.space.dtype, copy=False))
        return values

    def decode(self, action: np.ndarray) -> list[Any]:
        """Return each row of `action` [batch, width] as a member of the action space."""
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
        """Return rows [batch, width] for values [batch, entries]. A grid takes its nearest value."""
        split = np.split(values, np.cumsum([part.width for part in self.parts])[:-1], axis=1)
        pairs = list(zip(self.parts, split, strict=True))
        columns = [part.from_env_values(block) for part, block in pairs if isinstance(part, DiscretePart)]
        if self.combinations is not None:
            return np.ravel_multi_index(tuple(np.hstack(columns).T), self._sizes)[:, None]
        columns += [part.from_env_values(block) for part, block in pairs if isinstance(part, ContinuousPart)]
        return np.hstack(columns).astype(self.dtype)

    def flatten(self, action: Any) -> np.ndarray:
        """Return a member of the action space as a vector [entries] in the environment's units."""
        return np.concatenate(
            [part.leaf.extract(action, "action").ravel() for part in self.parts], dtype=float
        )

    @property
    def bounds(self) -> np.ndarray:
        """The lowest and highest value of each entry, [2, entries]."""
        return np.hstack([part.bounds for part in self.parts])

    def is_legal(self, action: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """Return [batch] bool: whether the mask `legal` [batch, mask_size] allows each action."""
        columns = self._mask_offsets + action[:, : len(self.discrete_sizes)].astype(np.int64, copy=False)
        return np.asarray(legal[np.arange(len(legal))[:, None], columns].all(1))

    def unscale_gaussian(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and std of a Gaussian policy in the environment's units, before clipping."""
        parts = [part for part in self.parts if isinstance(part, ContinuousPart)]
        radius = np.concatenate([part.radius for part in parts])
        return np.concatenate([part.centre for part in parts]) + radius * mean, radius * std

    def encode_mask(self, mask: Any) -> np.ndarray:
        """Return [mask_size] bool for an environment's action mask: flat, nested like the space, or None."""
        if mask is None:
            return np.ones(self.mask_size, bool)
        try:
            flags = np.concatenate([np.empty(0), *_flatten_mask(self.space, mask)])
        except (KeyError, TypeError, ValueError):
            flags = None
        if flags is None or len(flags) != self.env_mask_size or not ((flags == 0) | (flags == 1)).all():
            hint = " A quantity cannot be masked, so leave out ordered_actions." if self.quantities else ""
            raise InputError(
                f"The action mask should hold {self.env_mask_size} values of 0 or 1, one for each value of "
                f"each discrete choice in {self.space}, not {short_repr(mask)}.{hint}"
            )
        return np.append(flags, 1)[self.env_mask_indices].all(1)

    @cached_property
    def env_mask_indices(self) -> np.ndarray:
        """For each entry of our mask, the entries of the environment's that must be 1: [mask_size, count].

        The index `env_mask_size` stands for an entry that is always 1, as the values of a grid are.
        """
        entry_has_mask = [part.grid is None for part in self._discrete_parts for _ in part.sizes]
        value_has_mask = np.repeat(np.array(entry_has_mask, bool), self._sizes)
        indices = np.where(value_has_mask, value_has_mask.cumsum() - 1, self.env_mask_size)
        if self.combinations is None:
            return indices[:, None]
        return indices[self.combinations + np.cumsum(self._sizes) - self._sizes]

    def has_legal_action(self, legal: np.ndarray) -> bool:
        """Return whether the mask `legal` [mask_size] allows some value of every discrete entry."""
        starts = self._mask_offsets
        return not len(starts) or bool(np.logical_or.reduceat(legal, starts).all())

    def describe(self) -> str:
        """Return a short description for a person, such as "3 x 2 choices, 1 continuous"."""
        parts = []
        if self._sizes:
            sizes = join_truncated(map(str, self._sizes), limit=8, separator=" x ")
            parts.append(f"{sizes} choices")
        for part in self._discrete_parts:
            if part.grid:
                low, high = part.scale.low.tolist(), part.scale.high.tolist()
                parts.append(f"{part.leaf.name('action')} cut into {part.grid} values from {low} to {high}")
        num_quantities = sum(part.width for part in self.quantities)
        if num_quantities:
            parts.append("1 quantity" if num_quantities == 1 else f"{num_quantities} quantities")
        if self.num_continuous > num_quantities:
            parts.append(f"{self.num_continuous - num_quantities} continuous")
        return ", ".join(parts)

    def _enumerate_combinations(self) -> np.ndarray | None:
        if self.num_continuous:
            raise NotDiscreteError(
                f"This algorithm needs discrete actions, and {self.space} is continuous. "
                "You can discretize each dimension, for example with --set action_grid=9."
            )
        if len(self._sizes) == 1:
            return None
        if math.prod(self._sizes) > MAX_COMBINATIONS:
            hint = " Try a smaller action_grid." if self._grid else ""
            raise NotDiscreteError(
                f"This algorithm needs a value for each combination of actions, and {self.space} has more "
                f"than {MAX_COMBINATIONS:,} of them.{hint}"
            )
        return np.array(list(np.ndindex(*self._sizes)), np.int64)


def whole_number_leaves(space: Any) -> dict[str, Leaf]:
    """Return the leaves of an action space that could be quantities, by the names that `ordered` takes."""
    return {leaf.name("action"): leaf for leaf in leaves(space) if leaf.space.dtype.kind != "f"}


def _quantity_names(space: Any, ordered: bool | Collection[str]) -> Collection[str]:
    names = whole_number_leaves(space)
    if isinstance(ordered, bool):
        return names if ordered else ()
    for name in ordered:
        if name not in names:
            raise InputError(
                f"ordered_actions names {short_repr(name)}, which is no whole-number part of {space}."
                f"{did_you_mean(name, names)} Give true, false, or keys of the action space."
            )
    return ordered


def _quantity_bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest value of each entry of a whole-number leaf."""
    if not isinstance(space, spaces.Box):
        start, size = discrete_ranges(space)
        return start, start + size - 1
    if space.dtype.itemsize < 4:
        return space.low, space.high
    # Gymnasium stores an infinite bound as the extreme of the type.
    extremes = np.iinfo(space.dtype)
    has_low = (space.low > extremes.min) | (space.low == 0)
    return np.where(has_low, space.low, -np.inf), np.where(space.high < extremes.max, space.high, np.inf)


def _make_part(leaf: Leaf, grid: int | None, quantities: Collection[str]) -> DiscretePart | ContinuousPart:
    space = leaf.space
    if leaf.name("action") in quantities:
        return ContinuousPart(leaf, is_quantity=True)
    if isinstance(space, spaces.Box):
        spans = space.high.astype(np.float64) - space.low
        if space.dtype.kind == "f" or (spans >= _MAX_INTEGER_BOX_VALUES).any():
            return ContinuousPart(leaf) if grid is None else DiscretePart(leaf, grid)
    return DiscretePart(leaf, None)


def _flatten_mask(space: Any, mask: Any) -> Iterator[np.ndarray]:
    """Yield the arrays of a nested action mask in the order of the space's leaves."""
    if isinstance(mask, Mapping):
        if not isinstance(space, spaces.Dict):
            raise TypeError("Only the mask of a Dict space may be a dict.")
        for key, child in space.spaces.items():
            if key in mask or not isinstance(child, spaces.Box):  # A Box needs no mask.
                yield from _flatten_mask(child, mask[key])
    elif isinstance(mask, tuple | list) and not all(np.isscalar(item) for item in mask):
        children: Any = space.spaces if isinstance(space, spaces.Tuple) else [None] * len(mask)
        for child, item in zip(children, mask, strict=True):
            yield from _flatten_mask(child, item)
    elif mask is not None:
        yield np.asarray(mask, np.float64).ravel()
