"""Policies for turn-based games: the baselines, plain searches, and adapters for networks and functions.

They act on a view's `planning_state`. The searches also serve in a single-agent environment that has rules.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from whyrl.config.player_names import parse_baseline_name
from whyrl.core.errors import InputError
from whyrl.core.protocols import Policy, inspect_policy
from whyrl.core.records import View
from whyrl.core.rules import ObservedPositions, PlanningState, Rules, sample_legal_actions
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.envs.games.game import Game
from whyrl.players.user_function import UserFunction
from whyrl.search.base import SearchAlgorithm, SearchResult
from whyrl.search.chance_model import ChanceModel
from whyrl.search.mcts import search
from whyrl.search.minimax import minimax
from whyrl.search.rules_model import RulesModel

# The number of moves that minimax may try for one decision.
_MINIMAX_MOVES_COMPILED = 100_000
_MINIMAX_MOVES_PYTHON = 20_000
_MINIMAX_MOVES_FIXED_DEPTH = 3_000_000
_MCTS_EXPLORATION = 2.5


def baseline_game_policy(name: str, seed: int) -> Policy:
    """Return the policy `random`, `first`, `mcts:N`, `minimax` or `minimax:DEPTH`."""
    kind, number = parse_baseline_name(name)
    rng = np.random.default_rng(seed)
    if kind == "mcts":
        assert number is not None
        return MCTSPolicy(number, rng)
    if kind == "minimax":
        return MinimaxPolicy(number, rng)
    return RandomMovePolicy(rng) if kind == "random" else FirstMovePolicy()


def planning_state_of(view: View) -> PlanningState:
    """Return the rules and positions of a view that is known to have them."""
    assert view.planning_state is not None
    return view.planning_state


def split_positions(positions: np.ndarray) -> list[np.ndarray]:
    """Return each position as a batch of one."""
    return np.split(positions, len(positions))


class FirstMovePolicy:
    """Always makes the lowest legal move."""

    def act(self, view: View) -> np.ndarray:
        """Return the lowest legal move in each game."""
        return view.legal.argmax(1)[:, None]


class RandomMovePolicy:
    """Samples legal moves uniformly."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def act(self, view: View) -> np.ndarray:
        """Return a random legal move in each game."""
        return sample_legal_actions(view.legal, self._rng)[:, None]


class MCTSPolicy:
    """Monte Carlo tree search with a uniform prior, and one random rollout as each new node's value."""

    def __init__(self, simulations: int, rng: np.random.Generator) -> None:
        self._algorithm = SearchAlgorithm(simulations, min_value_range=2.0, c1=_MCTS_EXPLORATION)
        self._rng = rng

    def act(self, view: View) -> np.ndarray:
        """Return the action that the search chooses in each position."""
        return self._search(view).action[:, None]

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the search's choice, value and visit counts for a batch of one."""
        return self._search(view).inspect_first_root()

    def _search(self, view: View) -> SearchResult:
        rules, root_positions, _ = planning_state_of(view)

        def evaluate(positions: np.ndarray, observed: ObservedPositions) -> tuple[np.ndarray, np.ndarray]:
            # The slight noise only breaks ties, which would otherwise always go to the lowest action.
            logits = 1e-3 * self._rng.random(observed.legal.shape)
            return logits, rules.random_rollout(positions, self._rng)

        if rules.chance:
            return search(ChanceModel(rules, root_positions, evaluate, self._rng), self._algorithm)
        return search(RulesModel(rules, root_positions, evaluate, take_wins=True), self._algorithm)


class MinimaxPolicy:
    """Minimax to a fixed `depth`, or as deep as a budget of moves allows. Ties are broken at random."""

    def __init__(self, depth: int | None, rng: np.random.Generator) -> None:
        self._depth, self._rng = depth, rng

    def act(self, view: View) -> np.ndarray:
        """Return a best action in each position."""
        rules, positions, _ = planning_state_of(view)
        return np.concatenate([self._solve(rules, one)["choice"] for one in split_positions(positions)])

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the choice, the value and each action's value for a batch of one."""
        rules, position, _ = planning_state_of(view)
        return self._solve(rules, position)

    def _solve(self, rules: Rules, position: np.ndarray) -> dict[str, Any]:
        if self._depth:
            max_moves = _MINIMAX_MOVES_FIXED_DEPTH
        else:
            max_moves = _MINIMAX_MOVES_PYTHON if position.dtype == object else _MINIMAX_MOVES_COMPILED
        q_values = minimax(rules, position, max_moves=max_moves, depth=self._depth).q_values
        value = np.nanmax(q_values)
        choice = sample_legal_actions((q_values == value)[None], self._rng)[:, None]
        return {"choice": choice, "value": value, "q_values": q_values}


class EncodingPolicy:
    """Encodes a game's positions as the observations that a learned policy was trained on.

    `convert` turns the positions into those of another adapter of the same game, if the policy needs that.
    """

    def __init__(
        self,
        policy: Policy,
        layout: ObservationLayout,
        convert: Callable[[PlanningState], PlanningState] | None = None,
    ) -> None:
        self._policy, self._layout, self._convert = policy, layout, convert

    def act(self, view: View) -> np.ndarray:
        """Return the learned policy's move in each game."""
        return self._policy.act(self._encode(view))

    def inspect(self, view: View) -> dict[str, Any]:
        """Return what the learned policy reports about a batch of one."""
        return inspect_policy(self._policy, self._encode(view))

    def _encode(self, view: View) -> View:
        planning_state = planning_state_of(view)
        if self._convert:
            planning_state = self._convert(planning_state)
        observed = planning_state.rules.observe(planning_state.positions)
        return View(self._layout.encode_batch(observed.observation), observed.legal, planning_state)


def convert_positions(source: Game, target: Game, planning_state: PlanningState) -> PlanningState:
    """Return the positions of one adapter of an OpenSpiel game as those of another."""
    positions = [
        target.from_openspiel(source.native_position(position))
        for position in split_positions(planning_state.positions)
    ]
    return PlanningState(target, np.concatenate(positions), planning_state.moves)


class GameFunctionPolicy:
    """The user's function as a policy for a game. It is called on one position at a time."""

    def __init__(self, function: Callable[..., Any], game: Game) -> None:
        self._function, self._game = UserFunction(function, game.action_space), game

    def act(self, view: View) -> np.ndarray:
        """Return the function's move in each game, or raise InputError if one is illegal."""
        rules, positions, _ = planning_state_of(view)
        observations, moves = rules.observe(positions).observation, []
        for observation, legal, position in zip(
            observations, view.legal, split_positions(positions), strict=True
        ):
            action = self._function(observation, legal.copy(), self._game.native_position(position))
            move = int(np.asarray(action).item())
            if not legal[move]:
                raise InputError(
                    f"The player chose {move}, which is not legal here. Give the function a parameter "
                    "action_mask, and choose an action that it allows."
                )
            moves.append(move)
        return np.array(moves)[:, None]
