"""Makes the factory of a PettingZoo game, after checking that it is deterministic and fully observed."""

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
from whyrl.envs.games.positions import reporting_game_errors
from whyrl.envs.games.python_game import PositionHooks, PythonGame
from whyrl.envs.games.validation import ONLY_PERFECT_INFORMATION

_TRIAL_GAMES, _TRIAL_MOVES, _BRANCHES_PER_GAME = 16, 300, 6
_MAX_SECONDS = 2.0


class _Trajectory(NamedTuple):
    """The positions of one game, and the reward of each move between them."""

    positions: list[Position]
    rewards: list[float]


def pettingzoo_factory(env: Any, source: EnvFactory) -> EnvFactory:
    """Return the factory of a PettingZoo game, given one `env` that `source` has constructed.

    To users, a position of the game is the list of the moves so far.
    """
    with reporting_game_errors(source.name):
        game = AECGame(env, source.construct, source.name)
        positions = _run_trial_games(game, source.name).positions[:-1][:16]
        same_for_both_seats = all(
            len(set(game.observations_of_both(position))) == 1 for position in positions
        )
        display = Display(game, source, same_for_both_seats=same_for_both_seats)
    if same_for_both_seats:  # One network can then play both seats only if it is told whose turn it is.
        game.add_seat_to_observations()
    hooks = PositionHooks(
        from_native=lambda moves, observation, mask: game.position_after(moves),
        to_native=lambda position: list(position.moves),
        is_truncated=lambda position: position.truncated,
        text=display.text,
        picture=display.picture,
    )
    rules = PythonGame(game, source.name, observation_space=game.observation_space, hooks=hooks)
    rules.replays_moves = True
    if type(env.unwrapped).__module__.startswith("pettingzoo."):
        rules.image_layout = board_layout(rules.observation_space.shape or (), "hwc")
    return game_factory(source.name, rules, source.max_episode_steps)


def _run_trial_games(game: AECGame, name: str) -> _Trajectory:
    """Play random games and return the first. Raise InputError on randomness or hidden moves."""
    rng, deadline = np.random.default_rng(0), time.thread_time() + _MAX_SECONDS
    trajectories: list[_Trajectory] = []
    while len(trajectories) < _TRIAL_GAMES and not (trajectories and time.thread_time() > deadline):
        trajectories.append(_random_trajectory(game, rng))
        _require_repeatable(game, trajectories[-1])
        plies = rng.permutation(len(trajectories[-1].rewards))[:_BRANCHES_PER_GAME].tolist()
        if any(_hides_move(game, trajectories[-1], ply, rng) for ply in {0, *plies}):
            raise InputError(
                f"{name} has hidden information: a player could not tell two moves of the other apart, and "
                f"they led to different results. {ONLY_PERFECT_INFORMATION}"
            )
    return trajectories[0]


def _random_trajectory(game: AECGame, rng: np.random.Generator) -> _Trajectory:
    position = game.start()
    trajectory = _Trajectory([position], [])
    while position.legal and not position.truncated and len(trajectory.rewards) < _TRIAL_MOVES:
        position, reward = game.play(position, int(rng.choice(position.legal)))
        trajectory.positions.append(position)
        trajectory.rewards.append(reward)
    return trajectory


def _require_repeatable(game: AECGame, trajectory: _Trajectory) -> None:
    """Play a trajectory's moves again, and raise InputError if they lead anywhere else."""
    position = game.start()
    for expected, expected_reward in zip(trajectory.positions[1:], trajectory.rewards, strict=True):
        position, reward = game.play(position, expected.moves[-1])
        if (position.information_state, reward) != (expected.information_state, expected_reward):
            raise game.stochastic_error()


def _hides_move(game: AECGame, trajectory: _Trajectory, ply: int, rng: np.random.Generator) -> bool:
    """Return whether another move at `ply` looks the same to the opponent, and yet changes what follows."""
    branch, *rest = trajectory.positions[ply:]
    other_moves = [move for move in branch.legal if move != rest[0].moves[-1]]
    if not other_moves:
        return False
    alternative, _ = game.play(branch, int(rng.choice(other_moves)))
    is_hidden = False  # The opponent has had a turn, and saw no difference.
    for (position, next_position), reward in zip(
        itertools.pairwise(rest), trajectory.rewards[ply + 1 :], strict=True
    ):
        if not alternative.legal or alternative.seat != position.seat:
            return is_hidden
        if position.seat != branch.seat:
            if alternative.information_state != position.information_state:
                return is_hidden
            is_hidden = True
        if next_position.moves[-1] not in alternative.legal:
            return False
        alternative, alternative_reward = game.play(alternative, next_position.moves[-1])
        if is_hidden and alternative_reward != reward:
            return True
    return False
