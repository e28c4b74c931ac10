"""Gymnasium's wrappers do not pass attributes on, so whoever wants one looks at each layer."""

from collections.abc import Iterator
from typing import Any


def layers_of(env: Any) -> Iterator[Any]:
    """The outermost first."""
    yield env
    if (inner := getattr(env, "env", env)) is not env:
        yield from layers_of(inner)
