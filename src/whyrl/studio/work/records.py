"""What the server and its workers send each other."""

from pathlib import Path
from typing import NamedTuple

from whyrl.envs.games.game import Grid
from whyrl.viz.scene import Scene

MAX_FRAMES = 2000
"""A page holds this many steps of an episode at a time."""


class PolicyFile(NamedTuple):
    """A policy, with a stamp that changes whenever a result that came from it would be stale."""

    path: Path
    stamp: object


class EpisodeSpec(NamedTuple):
    """Selects one episode of a policy."""

    policy: PolicyFile
    seed: int = 0
    env_args: str = "{}"  # as JSON
    max_episode_steps: int | None = None
    moves: tuple[int, ...] | None = None  # that open a game


class Film(NamedTuple):
    """Consecutive frames of an episode."""

    first_step: int
    length: int
    json: bytes  # the frames as data URLs, with their captions and the frames per second


class Watched(NamedTuple):
    """An episode that was played only to be seen."""

    film: Film
    policy_steps: int
    episode_return: float | None  # None if the agent played both sides


class Episode(NamedTuple):
    """An episode that can be asked about."""

    length: int
    notes: list[str]
    importance: list[float]  # of each step, from 0 to 1
    important_steps: list[int]


class Slider(NamedTuple):
    """A variable that can be given another value."""

    column: int
    name: str
    value: float
    low: float
    high: float
    is_whole: bool
    text: str
    is_changed: bool


class WhatIfAnswer(NamedTuple):
    """The policy's action if some variables had other values."""

    sliders: list[Slider]
    action: str
    is_changed: bool
    scores: dict[str, float]  # by action
    score_name: str
    is_unfamiliar: bool


class Answer(NamedTuple):
    """The explanation of one step."""

    headline: str
    warning: str
    sections: dict[str, list[str]]
    scenes: dict[str, Scene]
    verdict: str | None = None
    alternatives: list[str] | None = None
    heat_map: bytes | None = None  # a PNG


class Figure(NamedTuple):
    """A picture under a heading and some sentences."""

    heading: str
    sentences: list[str]
    png: bytes


class File(NamedTuple):
    """A download."""

    name: str
    content: bytes


class MatchSpec(NamedTuple):
    """A game against one player."""

    game: str
    opponent: PolicyFile | str
    seed: int
    stamp: object  # of the code that the game and the opponent name


class PlayedMove(NamedTuple):
    """A move of a turn-based game."""

    seat: int
    action: int
    name: str
    throws: str  # the chance outcomes that followed it


class Position(NamedTuple):
    """A turn-based game after some moves."""

    seat_names: tuple[str, str]
    moves: list[PlayedMove]
    to_play: int | None  # None once the game is over
    winner: int | None
    verdict: str
    legal: dict[int, str]
    grid: Grid | None
    last_cell: tuple[int, int] | None
    text: str
    can_explain: bool


class Reply(NamedTuple):
    """The opponent's move, with what its search found."""

    action: int
    name: str
    value: str
    visit_counts: list[tuple[str, int]]


class Rounds(NamedTuple):
    """A match of a repeated matrix game so far."""

    throws: list[tuple[int, int]]  # the opponent's and the person's
    length: int
    prediction: list[float] | None  # the opponent's, of the person's last throw
    q_values: list[float] | None
    can_explain: bool
