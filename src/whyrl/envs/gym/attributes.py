"""Walks an environment's attributes, to find its random generators and to compute a digest of its state."""

import contextlib
import hashlib
import random
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from itertools import islice
from types import ModuleType
from typing import Any

import numpy as np

from whyrl.envs.gym.wrappers import is_passive_wrapper

_MAX_VALUES, _MAX_ITEMS = 20_000, 1000
_MAX_ARRAY_ENTRIES = 100_000  # A larger array is subsampled, since it is usually a data set.
_LAZY_SEED_ATTRIBUTE = "_np_random_seed"  # Gymnasium draws it from the system if it is never seeded.
_LEAF_TYPES = (str, bytes, int, float, np.generic, np.ndarray, Enum, random.Random)
_SKIPPED_MODULES = (
    "ctypes",
    "llvmlite",
    "numba",
    "logging",
    "threading",
    "pygame",
    "matplotlib",
    "pandas",
    "gymnasium.envs.registration",
)


def reachable_values(root: Any) -> Iterator[Any]:
    """Yield every value that can be reached from `root` through attributes and containers, breadth first."""
    pending, seen = deque([root]), {}
    for _ in range(_MAX_VALUES):
        if not pending:
            return
        value = pending.popleft()
        if isinstance(value, _LEAF_TYPES) or value is None:
            yield value
        elif id(value) not in seen:
            seen[id(value)] = value  # Holding it keeps its id from being used again.
            yield value
            with contextlib.suppress(Exception):  # Native objects and proxies may refuse to be inspected.
                pending.extend(_children(value) if len(pending) < _MAX_VALUES else ())


def state_digest(env: Any) -> int:
    """Return a digest of the numbers and text that an environment holds. It is the same in any process."""
    digest = hashlib.sha256()
    for value in reachable_values(env):
        if isinstance(value, np.ndarray) and value.dtype != object:
            digest.update(value.flat[:: 1 + value.size // _MAX_ARRAY_ENTRIES].tobytes())
        elif isinstance(value, str | bytes | int | float | np.generic | Enum):
            digest.update(repr(value).encode(errors="replace"))
    return int.from_bytes(digest.digest()[:7], "little")


def _children(value: Any) -> list[Any]:
    """Return the values that `value` holds directly, in an order that is the same in any process."""
    cls = type(value)
    if isinstance(value, Mapping):
        return list(islice(value.values(), _MAX_ITEMS))
    if isinstance(value, list | tuple | deque | set | frozenset):
        is_ordered = not isinstance(value, set | frozenset)
        return [len(value), *(islice(value, _MAX_ITEMS) if is_ordered else ())]
    if isinstance(value, type | ModuleType) or cls.__module__.startswith(_SKIPPED_MODULES):
        return []
    if is_passive_wrapper(value):
        return [value.env]
    attributes = getattr(value, "__dict__", None)
    if not isinstance(attributes, Mapping):
        attributes = {}
    names = [name for name in sorted(attributes, key=str) if name != _LAZY_SEED_ATTRIBUTE]
    class_counters = [item for item in vars(cls).values() if type(item) in (int, float)]
    return [*(attributes[name] for name in names), *class_counters]
