"""The values that an environment holds in its attributes, to find its generators and to compare its state."""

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
_MAX_ARRAY_ENTRIES = 100_000  # A larger array is sampled, since it is mostly a data set.
_LAZY_SEED = "_np_random_seed"  # Gymnasium draws it from the system for a generator that nobody uses.
_LEAVES = (str, bytes, int, float, np.generic, np.ndarray, Enum, random.Random)
_NOT_STATE = (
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
    """Yield every value that can be reached from `root` through attributes and containers, nearest first."""
    pending, seen = deque([root]), {}
    for _ in range(_MAX_VALUES):
        if not pending:
            return
        value = pending.popleft()
        if isinstance(value, _LEAVES) or value is None:
            yield value
        elif id(value) not in seen:
            seen[id(value)] = value  # Holding it keeps its id from being used again.
            yield value
            with contextlib.suppress(Exception):  # Native objects and proxies may refuse to be looked into.
                pending.extend(_members(value) if len(pending) < _MAX_VALUES else ())


def state_digest(env: Any) -> int:
    """Return a digest of the numbers and text that an environment holds, equal in any process."""
    digest = hashlib.sha256()
    for value in reachable_values(env):
        if isinstance(value, np.ndarray) and value.dtype != object:
            digest.update(value.flat[:: 1 + value.size // _MAX_ARRAY_ENTRIES].tobytes())
        elif isinstance(value, str | bytes | int | float | np.generic | Enum):
            digest.update(repr(value).encode(errors="replace"))
    return int.from_bytes(digest.digest()[:7], "little")


def _members(value: Any) -> list[Any]:
    kind = type(value)
    if isinstance(value, Mapping):
        return list(islice(value.values(), _MAX_ITEMS))
    if isinstance(value, list | tuple | deque | set | frozenset):
        is_ordered = not isinstance(value, set | frozenset)
        return [len(value), *(islice(value, _MAX_ITEMS) if is_ordered else ())]
    if isinstance(value, type | ModuleType) or kind.__module__.startswith(_NOT_STATE):
        return []
    if is_passive_wrapper(value):
        return [value.env]
    own = getattr(value, "__dict__", None)
    own = own if isinstance(own, Mapping) else {}
    counters = [item for item in vars(kind).values() if type(item) in (int, float)]  # shared by a class
    return [*(own[name] for name in sorted(own, key=str) if name != _LAZY_SEED), *counters]
