"""The answer of the board-game explainer. Values are for the player to move, and a win is worth 1."""

from dataclasses import dataclass
from typing import Annotated

from whyrl.core.json_format import INLINE, JsonKey
from whyrl.explanations.answers import Chain, Comparison, Decision


@dataclass(frozen=True)
class Line:
    """A principal variation: the moves that the search expects from a position."""

    moves: list[str]
    value: float  # after the last move
    ends_game: Annotated[bool, JsonKey("ends")]
    ends_at_chance: bool | None = None  # Then `value` is the expected one, before the dice are thrown.


@dataclass(frozen=True)
class AlternativeLine:
    """What the search expects after the alternative move."""

    line: Annotated[Line, JsonKey("other_line")]
    refutation: str | None  # the opponent's best reply
    # A label -> [2][moves]: the value after each move, in the chosen line and in this one.
    values: Annotated[dict[str, list[list[float]]], JsonKey("futures")]


@dataclass(frozen=True)
class BoardVerification:
    """The results when the agent plays both moves out. They are None if a game was stopped early."""

    return_gap: float | None
    returns: list[float] | None
    cannot_tell_reason: str | None
    interval: tuple[float, float] | None = None  # of the gap, where the returns are means over many dice


@dataclass(frozen=True, kw_only=True)
class BoardAnswer:
    """The explanation of one move. The optional fields answer a why-not question."""

    decision: Annotated[Decision, INLINE]
    seat: str  # the name of the player to move
    has_dice: bool | None = None  # Then the values of a comparison are means over many dice.
    position: str | None = None  # with dice, as text, since the moves alone do not give it
    played: str  # It differs from the agent's choice among the opening moves.
    horizon: int
    chain: Annotated[Chain, INLINE]
    line: Line
    comparison: Annotated[Comparison | None, INLINE] = None
    alternative_line: Annotated[AlternativeLine | None, INLINE] = None
    verification: Annotated[BoardVerification | None, JsonKey("verified")] = None
