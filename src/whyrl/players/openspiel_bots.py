"""OpenSpiel's bots as policies, and policies as OpenSpiel bots."""

from collections.abc import Callable
from typing import Any

import numpy as np

from whyrl.config.player_names import parse_baseline_name
from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.core.protocols import Policy
from whyrl.core.records import View, game_view
from whyrl.core.rules import PlanningState
from whyrl.envs.games.game import Game
from whyrl.envs.games.openspiel import is_same_game, load_game, pyspiel_module
from whyrl.envs.rps.bots import OPENSPIEL_GAME
from whyrl.envs.rps.game import THROWS, no_throws, throws_view
from whyrl.players.games import planning_state_of, split_positions

_MCTS_EXPLORATION, _MCTS_MEGABYTES = 2.0, 1000  # as in OpenSpiel's own examples


class OpenSpielBotPolicy:
    """One of OpenSpiel's bots for a turn-based game, by name.

    `mcts:N` is OpenSpiel's MCTS with N simulations, random rollouts and its solver.
    """

    def __init__(self, name: str, game: Game, env: str, seed: int) -> None:
        self._openspiel_game, self._rng = _openspiel_game(game, env), np.random.default_rng(seed)
        self._game, self._make_bot = game, _bot_constructor(name, self._openspiel_game)

    def act(self, view: View) -> np.ndarray:
        """Return the bot's move in each game, after replaying that game's moves in OpenSpiel."""
        (_, positions, histories), actions = planning_state_of(view), []
        assert histories is not None
        for position, history in zip(split_positions(positions), histories, strict=True):
            state = self._openspiel_game.new_initial_state()
            for move in self._game.native_position(position).history() if self._game.chance else history:
                state.apply_action(move)
            bot = self._make_bot(state.current_player(), int(self._rng.integers(2**31)))
            actions.append(bot.step(state))
        return np.array(actions)[:, None]


def as_turn_based_bot(policy: Policy, game: Game, env: str, player_id: int) -> Any:
    """Return a `pyspiel.Bot` that plays a turn-based game with `policy`."""
    pyspiel, openspiel_game = pyspiel_module(), _openspiel_game(game, env)
    if player_id not in range(game.players):
        allowed = "0 or 1" if game.players == 2 else "0"
        raise InputError(f"player_id should be {allowed}, not {short_repr(player_id)}.")

    class TurnBasedBot(pyspiel.Bot):  # type: ignore[name-defined]
        """A bot with no memory, which can therefore play from any state."""

        def player_id(self) -> int:
            return player_id

        def restart_at(self, state: Any) -> None:
            pass

        def provides_policy(self) -> bool:
            return True

        def step(self, state: Any) -> int:
            if not is_same_game(state.get_game(), openspiel_game):
                raise InputError(f"This agent plays {openspiel_game}, not {state.get_game()}.")
            if state.is_terminal():
                raise InputError("The game is over, so there is no move to choose.")
            if state.is_chance_node():
                raise InputError("This is a chance node, so there is no move to choose.")
            return int(policy.act(game_view(PlanningState(game, game.from_openspiel(state)))).item())

        def step_with_policy(self, state: Any) -> tuple[list[tuple[int, float]], int]:
            action = self.step(state)
            return [(action, 1.0)], action

        def get_policy(self, state: Any) -> list[tuple[int, float]]:
            return self.step_with_policy(state)[0]

    return TurnBasedBot()


def as_matrix_game_bot(policy: Policy, player_id: int) -> Any:
    """Return a `pyspiel.Bot` that plays OpenSpiel's repeated Rock-Paper-Scissors with `policy`."""
    pyspiel = pyspiel_module()
    if player_id not in (0, 1):
        raise InputError(f"player_id should be 0 or 1, not {short_repr(player_id)}.")

    class MatrixGameBot(pyspiel.Bot):  # type: ignore[name-defined]
        """A bot that shows its policy whichever throws of a state's history it has not yet seen."""

        def __init__(self) -> None:
            super().__init__()
            self._next_throw = 0
            self._seen: list[int] | None = None  # OpenSpiel's history: two throws for each round

        def player_id(self) -> int:
            return player_id

        def restart(self) -> None:
            self._seen = None

        def restart_at(self, state: Any) -> None:
            self._seen = None

        def step(self, state: Any) -> int:
            game, history = state.get_game(), state.history()
            if "matrix_rps" not in str(game) or game.num_distinct_actions() != len(THROWS):
                raise InputError(f"This agent plays {OPENSPIEL_GAME}, not {game}.")
            if state.is_terminal():
                raise InputError("The match is over, so there is no throw to choose.")
            if self._seen is None or history[: len(self._seen)] != self._seen:
                self._seen = []
                self._next_throw = policy.act(throws_view(no_throws(1), elapsed=0)).item()
            for index in range(len(self._seen), len(history), 2):
                own_first = np.array([[history[index + player_id], history[index + 1 - player_id]]])
                self._next_throw = policy.act(throws_view(own_first, elapsed=index // 2 + 1)).item()
            self._seen = history
            return self._next_throw

    return MatrixGameBot()


def _openspiel_game(game: Game, env: str) -> Any:
    if game.openspiel_name is None:
        size = " at this size (its Othello is 8x8)" if env == "othello" else ""
        raise InputError(f"OpenSpiel has no {env}{size}, so its bots cannot play this game.")
    return load_game(game.openspiel_name)


def _bot_constructor(name: str, game: Any) -> Callable[[int, int], Any]:
    """Return a function that makes the named bot from a player id and a seed."""
    pyspiel = pyspiel_module()
    if name.lower().startswith("mcts"):
        _, simulations = parse_baseline_name(name)
        return lambda _, seed: pyspiel.MCTSBot(
            game,
            pyspiel.RandomRolloutEvaluator(1, seed),
            _MCTS_EXPLORATION,
            simulations,
            _MCTS_MEGABYTES,
            True,  # solve
            seed,
            False,  # verbose
        )
    bot_names = sorted(pyspiel.bots_that_can_play_game(game))
    if name not in bot_names:
        raise InputError(
            f"OpenSpiel has no bot {short_repr(name)} for this game.{did_you_mean(name, bot_names)} "
            f"Choose from: {', '.join(f'bot:{bot}' for bot in ['mcts:N', *bot_names])}."
        )
    if name == "uniform_random":
        return pyspiel.make_uniform_random_bot
    return lambda player_id, _: pyspiel.load_bot(name, game, player_id)
