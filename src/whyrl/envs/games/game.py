"""`Game`: rules with spaces, names for moves and pictures of positions, so that people can play too."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from whyrl.core.rules import Rules

_MIN_IMAGE_SIDE = 4  # A narrower board is treated as a flat vector.


def board_layout(shape: tuple[int, ...], order: str) -> str | None:
    """Return the `image_layout` of a board whose axes are in `order`, "chw" or "hwc".

    It is "flat" for a very narrow board, and None for a shape that does not have three axes.
    """
    if len(shape) != 3:
        return None
    sides = shape[1:] if order == "chw" else shape[:2]
    return order if min(sides) >= _MIN_IMAGE_SIDE else "flat"


class Grid(NamedTuple):
    """A position as stones on a board, for a front end to draw."""

    stones: np.ndarray  # [rows, columns]: 1 for the first player, -1 for the second, and 0 where empty
    actions: np.ndarray  # [rows, columns]: the move that a click on each cell makes
    is_hexagonal: bool  # Then the first player joins top and bottom, and the second left and right.
    has_gravity: bool  # whether a move is a column
    counts_stones: bool = False  # whether the player with more stones wins


class Game(Rules, Protocol):
    """`Rules` that can be shown to a person. In every method here, `position` is a batch of one."""

    observation_space: Any
    action_space: Any
    seat_names: tuple[str, str] = ("Player 1", "Player 2")
    image_layout: str | None = None  # "chw", "hwc" or "flat", if the game knows it
    is_unpredictable: bool = False  # It has hidden cards, or dice outside `chance`. A search would cheat.
    openspiel_name: str | None = None  # the same game in OpenSpiel, with the same action numbers

    def action_name(self, position: np.ndarray, action: int) -> str:
        """Return the name of a move, such as "b3"."""

    def show(self, position: np.ndarray, last: np.ndarray | None = None) -> str:
        """Return the position as text in rich's markup. The move since the position `last` is highlighted."""

    def draw(self, position: np.ndarray) -> np.ndarray | None:
        """Return whyrl's own picture of the position, [height, width, 3] uint8, or None if it has none."""
        return None

    def grid(self, position: np.ndarray) -> Grid | None:
        """Return the position as stones on a board, or None if the game does not say how."""
        return None

    def render(self, position: np.ndarray) -> np.ndarray | None:
        """Return a frame for a video, [height, width, 3] uint8, or None if the game has no picture."""
        return self.draw(position)

    def native_position(self, position: np.ndarray) -> Any:
        """Return the position in the game's own form, which `position_from` takes as `position`."""

    def from_openspiel(self, state: Any) -> np.ndarray:
        """Return the position of an OpenSpiel state of the game `openspiel_name`."""
