"""What the command, the loop and the page ask of whoever explains: a world model, or a board's search."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from whyrl.core.errors import InputError, short_repr

Answer = dict[str, Any]
"""As JSON takes it. docs/explain.md lists the keys."""


class Explainer(Protocol):
    title: str
    remark: str  # what a reader of the page must know besides, if anything

    @property
    def steps(self) -> int: ...

    def begin(self, seed: int) -> None:
        """Plays another episode."""

    def glance(self, step: int) -> str:
        """What was seen and done, in rich's markup."""

    def stakes(self) -> np.ndarray: ...

    def moments(self) -> list[dict[str, float]]: ...

    def describe_moments(self) -> list[str]:
        """Return sentences on the moments, and on any steps that they leave out."""

    def chooses(self, step: int, action: Any) -> bool:
        """It refuses an action that is unknown, or not legal there."""

    def answer(self, step: int, why_not: Any = None, *, verify: bool = False) -> Answer: ...

    def answers(self, steps: Sequence[int], why_not: Any = None) -> Iterator[Answer]:
        """Each with a why-not: of the strongest rival, wherever `why_not` is none that could be asked."""

    def frames(self) -> tuple[Iterator[np.ndarray], float]:
        """One before each step, and how many make a second."""


def require_step(step: Any, steps: int) -> int:
    if isinstance(step, bool) or not isinstance(step, int | np.integer) or not 0 <= step < steps:
        raise InputError(f"This episode has no step {short_repr(step)}. Its steps are 0 to {steps - 1}.")
    return int(step)


def preferences(found: Mapping[str, Any], names: Mapping[int, str]) -> Answer:
    """What a policy's `inspect` found: its value, and its scores of the actions that have `names`."""
    told = {"value": found["value"]} if "value" in found else {}
    for key in ("probabilities", "q_values", "visit_counts"):
        if names and key in found:
            scores = np.hstack(found[key]).tolist()
            told[key] = {name: scores[at] for at, name in names.items() if np.isfinite(scores[at])}
    return told
