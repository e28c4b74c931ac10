"""Players that choose moves for a batch of positions: fixed ones, and adapters for the other kinds."""

from typing import Any, Protocol

import numpy as np

from whyrl.config.player_names import parse_baseline_name
from whyrl.core.errors import InputError
from whyrl.core.protocols import Policy
from whyrl.core.records import View
from whyrl.core.rules import ObservedPositions, PlanningState, Rules, sample_legal_actions
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.envs.games.game import Game
from whyrl.rollout.episodes import Player
from whyrl.search.base import SearchAlgorithm, SearchResult
from whyrl.search.mcts import search
from whyrl.search.minimax import minimax
from whyrl.search.rules_model import RulesModel

# How many moves minimax may try for one decision.
_COMPILED_MOVES, _PYTHON_MOVES, _MOVES_TO_A_DEPTH = 100_000, 20_000, 3_000_000
_MCTS_EXPLORATION = 2.5


class Contender(Protocol):
    def choose(self, planning_state: PlanningState) -> np.ndarray:
        """[batch]"""

    def ponder(self, planning_state: PlanningState) -> dict[str, Any]:
        """For a batch of one: its `choice`, and whatever it can say of why, as `inspect` names it."""
        return {"choice": self.choose(planning_state)}


def fixed_contender(name: str, seed: int) -> Contender:
    (kind, number), rng = parse_baseline_name(name), np.random.default_rng(seed)
    if kind == "mcts":
        assert number is not None
        return _RolloutSearch(number, rng)
    return _Minimax(number, rng) if kind == "minimax" else _Thoughtless(rng if kind == "random" else None)


class _Thoughtless(Contender):
    def __init__(self, rng: np.random.Generator | None) -> None:
        self._rng = rng

    def choose(self, planning_state: PlanningState) -> np.ndarray:
        legal = planning_state.rules.observe(planning_state.positions).legal
        return legal.argmax(1) if self._rng is None else sample_legal_actions(legal, self._rng)


class _RolloutSearch(Contender):
    """The shared tree with an even prior, and one random game to the end as each new node's value."""

    def __init__(self, simulations: int, rng: np.random.Generator) -> None:
        self._method, self._rng = SearchAlgorithm(simulations, min_value_range=2.0, c1=_MCTS_EXPLORATION), rng

    def choose(self, planning_state: PlanningState) -> np.ndarray:
        return self._search(planning_state).action

    def ponder(self, planning_state: PlanningState) -> dict[str, Any]:
        return self._search(planning_state).inspect_first_root()

    def _search(self, planning_state: PlanningState) -> SearchResult:
        def judge(positions: np.ndarray, observed: ObservedPositions) -> tuple[np.ndarray, np.ndarray]:
            # The slight noise only breaks ties, which would otherwise always go to the lowest action.
            return 1e-3 * self._rng.random(observed.legal.shape), planning_state.rules.random_rollout(
                positions, self._rng
            )

        return search(
            RulesModel(planning_state.rules, planning_state.positions, judge, take_wins=True), self._method
        )


class _Minimax(Contender):
    def __init__(self, depth: int | None, rng: np.random.Generator) -> None:
        self._depth, self._rng = depth, rng

    def choose(self, planning_state: PlanningState) -> np.ndarray:
        singly = np.split(planning_state.positions, len(planning_state.positions))
        return np.concatenate(
            [self.ponder(PlanningState(planning_state.rules, one))["choice"] for one in singly]
        )

    def ponder(self, planning_state: PlanningState) -> dict[str, Any]:
        usual = _PYTHON_MOVES if planning_state.positions.dtype == object else _COMPILED_MOVES
        most_moves = _MOVES_TO_A_DEPTH if self._depth else usual
        q_values = minimax(
            planning_state.rules, planning_state.positions, max_moves=most_moves, depth=self._depth
        ).q_values
        value = np.nanmax(q_values)
        return {
            "choice": sample_legal_actions((q_values == value)[None], self._rng),
            "value": value,
            "q_values": q_values,
        }


class PolicyContender(Contender):
    def __init__(self, policy: Policy, layout: ObservationLayout) -> None:
        self._policy, self._layout = policy, layout

    def choose(self, planning_state: PlanningState) -> np.ndarray:
        return self._policy.act(self._view(planning_state))[:, 0]

    def ponder(self, planning_state: PlanningState) -> dict[str, Any]:
        found = self._policy.inspect(self._view(planning_state))
        return found if "choice" in found else found | {"choice": self.choose(planning_state)}

    def _view(self, planning_state: PlanningState) -> View:
        observed = planning_state.rules.observe(planning_state.positions)
        return View(self._layout.encode_batch(observed.observation), observed.legal, planning_state)


class InOwnGame(Contender):
    """A contender that observes the same positions through another adapter of the game."""

    def __init__(self, contender: Contender, game: Game, own: Game) -> None:
        self._contender, self._game, self._own = contender, game, own

    def choose(self, planning_state: PlanningState) -> np.ndarray:
        return self._contender.choose(self._as_own(planning_state))

    def ponder(self, planning_state: PlanningState) -> dict[str, Any]:
        return self._contender.ponder(self._as_own(planning_state))

    def _as_own(self, planning_state: PlanningState) -> PlanningState:
        singly = np.split(planning_state.positions, len(planning_state.positions))
        positions = [self._own.from_openspiel(self._game.native_position(one)) for one in singly]
        return PlanningState(self._own, np.concatenate(positions), planning_state.moves)


class OneAtATime(Contender):
    """A player of raw observations, such as the user's function."""

    def __init__(self, player: Player, game: Game) -> None:
        self._player, self._game = player, game

    def choose(self, planning_state: PlanningState) -> np.ndarray:
        observed, actions = planning_state.rules.observe(planning_state.positions), []
        for row, (observation, legal) in enumerate(zip(observed.observation, observed.legal, strict=True)):
            position = self._game.native_position(planning_state.positions[row : row + 1])
            action = int(np.asarray(self._player.act(observation, legal.copy(), position=position)).item())
            actions.append(action)
            if not legal[action]:
                raise InputError(
                    f"The player chose {action}, which is not legal here. Give the function a parameter "
                    "action_mask, and choose an action that it allows."
                )
        return np.array(actions)


class ContenderAsPlayer:
    """The other way round: a contender for one episode of raw observations."""

    def __init__(self, contender: Contender, rules: Rules, actions: ActionLayout) -> None:
        self._contender, self._rules, self._actions = contender, rules, actions

    def reset(self) -> None:
        pass

    def act(self, observation: Any, action_mask: Any = None, *, position: Any = None) -> Any:
        positions = self._rules.position_from(observation, action_mask, position)
        assert positions is not None
        return self._actions.decode(self._contender.choose(PlanningState(self._rules, positions))[:, None])[0]
