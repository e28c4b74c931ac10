"""A game: rules that people can also read and play."""

from typing import Any, Protocol

import numpy as np

from whyrl.core.rules import Rules

_LEAST_SIDE = 4  # A narrower board is read as a vector.


def board_layout(shape: tuple[int, ...], order: str) -> str | None:
    """Return the `image_layout` of planes in this order, "chw" or "hwc", or None for another shape."""
    if len(shape) != 3:
        return None
    return order if min(shape[1:] if order == "chw" else shape[:2]) >= _LEAST_SIDE else "flat"


class Game(Rules, Protocol):
    """`position` is a batch of one."""

    observation_space: Any
    action_space: Any
    seat_names: tuple[str, str] = ("Player 1", "Player 2")
    image_layout: str | None = None  # where the game knows how its observation is laid out
    is_stochastic: bool = False  # or hidden information, so a search in its positions would cheat
    openspiel_name: str | None = None  # the same game there, with the same numbers for its actions

    def action_name(self, position: np.ndarray, action: int) -> str: ...

    def show(self, position: np.ndarray, last: np.ndarray | None = None) -> str:
        """In rich's markup. `last` is the position before the latest move, to highlight it."""

    def draw(self, position: np.ndarray) -> np.ndarray | None:
        """[height, width, 3] uint8, in whyrl's own colours"""
        return None

    def render(self, position: np.ndarray) -> np.ndarray | None:
        """Return a frame for a video, [height, width, 3] uint8, or None if the game has no picture."""
        return self.draw(position)

    def native_position(self, position: np.ndarray) -> Any:
        """What `locate` takes as `position`."""

    def from_openspiel(self, state: Any) -> np.ndarray: ...
