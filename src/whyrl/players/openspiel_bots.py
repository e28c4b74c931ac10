"""Both ways between our contenders and OpenSpiel's bots."""

from collections.abc import Callable
from typing import Any

import numpy as np

from whyrl.config.player_names import parse_baseline_name
from whyrl.core.errors import InputError, did_you_mean, short_repr
from whyrl.core.rules import PlanningState
from whyrl.envs.games.game import Game
from whyrl.envs.games.openspiel import is_same_game, load_game, pyspiel_module
from whyrl.envs.rps.bots import OPENSPIEL_GAME
from whyrl.envs.rps.game import THROWS, no_throws
from whyrl.players.games import Contender
from whyrl.rollout.episodes import Player

_MCTS_EXPLORATION, _MCTS_MEGABYTES = 2.0, 1000  # as in OpenSpiel's own examples


class OpenSpielBot(Contender):
    """`mcts:N` is OpenSpiel's MCTS with N random rollouts and its solver. Other names are its own bots'."""

    def __init__(self, name: str, game: Game, env: str, seed: int) -> None:
        self._game, self._rng = _twin(game, env), np.random.default_rng(seed)
        self._make = _bot_maker(name, self._game)

    def choose(self, planning_state: PlanningState) -> np.ndarray:
        assert planning_state.moves is not None
        actions = []
        for moves in planning_state.moves:
            state = self._game.new_initial_state()
            for move in moves:
                state.apply_action(move)
            actions.append(self._make(state.current_player(), int(self._rng.integers(2**31))).step(state))
        return np.array(actions)


def as_bot(contender: Contender, game: Game, env: str, player_id: int) -> Any:
    pyspiel, twin = pyspiel_module(), _twin(game, env)
    if player_id not in range(game.players):
        raise InputError(
            f"player_id should be {'0 or 1' if game.players == 2 else 0}, not {short_repr(player_id)}."
        )

    class AgentBot(pyspiel.Bot):  # type: ignore[name-defined]
        """It remembers nothing, so it plays from whatever state it is handed."""

        def player_id(self) -> int:
            return player_id

        def restart_at(self, state: Any) -> None:
            pass

        def provides_policy(self) -> bool:
            return True

        def step(self, state: Any) -> int:
            if not is_same_game(state.get_game(), twin):
                raise InputError(f"This agent plays {twin}, not {state.get_game()}.")
            if state.is_terminal():
                raise InputError("The game is over, so there is no move to choose.")
            return int(contender.choose(PlanningState(game, game.from_openspiel(state)))[0])

        def step_with_policy(self, state: Any) -> tuple[list[tuple[int, float]], int]:
            action = self.step(state)
            return [(action, 1.0)], action

        def get_policy(self, state: Any) -> list[tuple[int, float]]:
            return self.step_with_policy(state)[0]

    return AgentBot()


def as_throwing_bot(new_player: Callable[[], Player], player_id: int) -> Any:
    """For Rock-Paper-Scissors as OpenSpiel repeats it."""
    pyspiel = pyspiel_module()
    if player_id not in (0, 1):
        raise InputError(f"player_id should be 0 or 1, not {short_repr(player_id)}.")

    class ThrowingBot(pyspiel.Bot):  # type: ignore[name-defined]
        """It goes through whatever throws of a state's history it has not yet seen."""

        def __init__(self) -> None:
            super().__init__()
            self._player, self._throw = new_player(), 0
            self._history: list[int] | None = None

        def player_id(self) -> int:
            return player_id

        def restart(self) -> None:
            self._history = None

        def restart_at(self, state: Any) -> None:
            self._history = None

        def step(self, state: Any) -> int:
            game, history, seen = state.get_game(), state.history(), self._history
            if "matrix_rps" not in str(game) or game.num_distinct_actions() != len(THROWS):
                raise InputError(f"This agent plays {OPENSPIEL_GAME}, not {game}.")
            if state.is_terminal():
                raise InputError("The match is over, so there is no throw to choose.")
            if seen is None or history[: len(seen)] != seen:
                self._player.reset()
                seen, self._throw = [], self._player.act(no_throws(1)[0])
            for pair in np.reshape(history[len(seen) :], (-1, 2)):
                self._throw = self._player.act(pair[::-1] if player_id else pair)
            self._history = history
            return int(self._throw)

    return ThrowingBot()


def _twin(game: Game, env: str) -> Any:
    if game.openspiel_name is None:
        size = " at this size (its Othello is 8x8)" if env == "othello" else ""
        raise InputError(f"OpenSpiel has no {env}{size}, so its bots and this game cannot meet.")
    return load_game(game.openspiel_name)


def _bot_maker(name: str, game: Any) -> Callable[[int, int], Any]:
    """(seat, seed) -> a new bot."""
    pyspiel = pyspiel_module()
    if name.lower().startswith("mcts"):
        _, rollouts = parse_baseline_name(name)
        return lambda _, seed: pyspiel.MCTSBot(
            game,
            pyspiel.RandomRolloutEvaluator(1, seed),
            _MCTS_EXPLORATION,
            rollouts,
            _MCTS_MEGABYTES,
            True,
            seed,
            False,
        )
    known = sorted(pyspiel.bots_that_can_play_game(game))
    if name not in known:
        raise InputError(
            f"OpenSpiel has no bot {short_repr(name)} for this game.{did_you_mean(name, known)} "
            f"Choose from: {', '.join(f'bot:{bot}' for bot in ['mcts:N', *known])}."
        )
    if name == "uniform_random":
        return pyspiel.make_uniform_random_bot
    return lambda seat, _: pyspiel.load_bot(name, game, seat)
