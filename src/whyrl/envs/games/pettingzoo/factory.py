"""From a PettingZoo environment to a game's recipe, or to the reason that it is refused."""

import itertools
import time
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.errors import InputError
from whyrl.envs.factory import EnvFactory
from whyrl.envs.games.env import game_factory
from whyrl.envs.games.game import board_layout
from whyrl.envs.games.pettingzoo.aec_game import AECGame, Position
from whyrl.envs.games.pettingzoo.display import Display
from whyrl.envs.games.pettingzoo.game import PettingZooGame
from whyrl.envs.games.python_game import reporting_game_errors
from whyrl.envs.games.validation import ONLY_PERFECT_INFORMATION

_TRIAL_GAMES, _TRIAL_MOVES, _BRANCHES = 16, 300, 6
_MOST_SECONDS = 2.0


class _Line(NamedTuple):
    positions: list[Position]
    rewards: list[float]  # of the move from each position but the last


def pettingzoo_factory(first: Any, source: EnvFactory) -> EnvFactory:
    """Return the recipe of a game, where `first` is an environment that `source` has built."""
    with reporting_game_errors(source.name):
        game = AECGame(first, source.construct, source.name)
        line = _try_out(game, source.name)
        # Where both seats observe the same, one network can play both only if it is told whose turn it is.
        with_seat = all(len(set(game.both_views(position))) == 1 for position in line.positions[:-1][:16])
        display = Display(game, source, same_for_both_seats=with_seat)
    rules = PettingZooGame(game, source.name, with_seat=with_seat, display=display)
    if type(first.unwrapped).__module__.startswith("pettingzoo."):
        rules.image_layout = board_layout(rules.observation_space.shape or (), "hwc")
    return game_factory(source.name, rules, source.max_episode_steps)


def _try_out(game: AECGame, name: str) -> _Line:
    """Refuse chance and hidden moves, and return one of the random games that looked for them."""
    rng, deadline = np.random.default_rng(0), time.thread_time() + _MOST_SECONDS
    lines: list[_Line] = []
    while len(lines) < _TRIAL_GAMES and not (lines and time.thread_time() > deadline):
        lines.append(_random_line(game, rng))
        _require_repeatable(game, lines[-1])
        plies = rng.permutation(len(lines[-1].rewards))[:_BRANCHES].tolist()
        if any(_hides_move(game, lines[-1], ply, rng) for ply in {0, *plies}):
            raise InputError(
                f"{name} has hidden information: a player could not tell two moves of the other apart, and "
                f"they led to different results. {ONLY_PERFECT_INFORMATION}"
            )
    return lines[0]


def _random_line(game: AECGame, rng: np.random.Generator) -> _Line:
    line = _Line([game.start()], [])
    while (here := line.positions[-1]).legal and not here.truncated and len(line.rewards) < _TRIAL_MOVES:
        reached, reward = game.play(here, int(rng.choice(here.legal)))
        line.positions.append(reached)
        line.rewards.append(reward)
    return line


def _require_repeatable(game: AECGame, line: _Line) -> None:
    here = game.start()
    for expected, expected_reward in zip(line.positions[1:], line.rewards, strict=True):
        here, reward = game.play(here, expected.moves[-1])
        if (here.view, reward) != (expected.view, expected_reward):
            raise game.chance_error()


def _hides_move(game: AECGame, line: _Line, ply: int, rng: np.random.Generator) -> bool:
    """Return whether another move at `ply` looks the same to the opponent, and yet changes what follows."""
    branch, *rest = line.positions[ply:]
    if not (others := [move for move in branch.legal if move != rest[0].moves[-1]]):
        return False
    twin, unseen = game.play(branch, int(rng.choice(others)))[0], False
    for (here, after), reward in zip(itertools.pairwise(rest), line.rewards[ply + 1 :], strict=True):
        if not twin.legal or twin.seat != here.seat:
            return unseen
        if here.seat != branch.seat:
            if twin.view != here.view:
                return unseen
            unseen = True
        if after.moves[-1] not in twin.legal:
            return False
        twin, twins_reward = game.play(twin, after.moves[-1])
        if unseen and twins_reward != reward:
            return True
    return False
