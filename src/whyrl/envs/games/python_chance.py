"""The chance nodes of a game in plain Python, which lists their outcomes.

docs/games.md describes `chance_outcomes`. To its users, a move includes the throws that follow it, so only a
search ever sees a chance node.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from whyrl.core.errors import InputError, RunError, short_repr
from whyrl.envs.games.dice import Dice
from whyrl.envs.games.positions import CachedPosition, object_array, reporting_game_errors

if TYPE_CHECKING:
    from whyrl.envs.games.python_game import PythonGame

_MAX_THROWS_IN_A_ROW = 10_000


class PythonChance:
    """Adds chance nodes to a `PythonGame`, as its `Chance`."""

    def __init__(self, rules: "PythonGame", game: Any, name: str) -> None:
        self._rules, self._game, self._name = rules, game, name

    def branch(self, positions: np.ndarray, choice: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions after one move, or the outcome with that index, and the mover's rewards."""
        children, rewards = [], np.empty(len(positions))
        with reporting_game_errors(self._name):
            for row, (cached, index) in enumerate(zip(positions, choice.tolist(), strict=True)):
                edge = cached.outcomes[index][0] if cached.outcomes else index
                position, rewards[row] = self._rules.play_one(cached.position, edge)
                children.append(self._rules.cache(position, self._outcomes(position), cached.to_play))
        return object_array(children), rewards

    def probabilities(self, positions: np.ndarray) -> list[list[float]]:
        """Return the probability of each outcome of each position. There are none where a player moves."""
        return [[probability for _, probability in cached.outcomes] for cached in positions]

    def without_dice(self, positions: np.ndarray) -> np.ndarray:
        """Return the same positions with nothing in them that says what will be thrown."""
        return object_array([cached._replace(dice=None, throws=0) for cached in positions])

    def with_dice(self, positions: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return positions whose throws come from `rng`, past any chance node, and the rewards of that."""
        with reporting_game_errors(self._name):
            thrown = [
                self.throw(cached.position, Dice(rng), 0)
                if cached.outcomes
                else (cached._replace(dice=Dice(rng), throws=0), 0.0)
                for cached in positions
            ]
        return object_array([cached for cached, _ in thrown]), np.array([reward for _, reward in thrown])

    def generator(self, position: np.ndarray) -> np.random.Generator:
        """Return the generator that the later throws of a new game come from, for a batch of one."""
        return position[0].dice.rng

    def last_throws(self, position: np.ndarray) -> list[str]:
        """Return the names of the outcomes since the last move, for a batch of one."""
        return [self._rules.edge_name(before, outcome) for before, outcome in position[0].events]

    def throw(self, position: Any, dice: Dice | None, throws: int) -> tuple[CachedPosition, float]:
        """Throw the dice until a player is to move, and return that position and the rewards on the way."""
        events, total = list[tuple[Any, Any]](), 0.0
        while outcomes := self._outcomes(position):
            if dice is None or len(events) == _MAX_THROWS_IN_A_ROW:
                raise RunError(
                    f"In {self._name}, chance_outcomes() never lets a player move."
                    if dice
                    else "This position has no dice."
                )
            outcome = outcomes[dice.choose(throws + len(events), (each for _, each in outcomes))][0]
            events.append((position, outcome))
            position, reward = self._rules.play_one(position, outcome)
            total += reward
        cached = self._rules.cache(position)._replace(dice=dice, throws=throws + len(events), events=events)
        return cached, total

    def _outcomes(self, position: Any) -> Sequence[tuple[Any, float]]:
        if not (listed := self._game.chance_outcomes(position)):
            return ()
        try:
            outcomes = [pair for pair in (listed.items() if isinstance(listed, dict) else listed) if pair[1]]
            is_valid = math.isclose(sum(abs(each) for _, each in outcomes), 1, abs_tol=1e-4)
            is_valid = is_valid and min(each for _, each in outcomes) > 0
        except (TypeError, ValueError, LookupError):
            is_valid = False
        if not is_valid:
            raise InputError(
                "chance_outcomes() should list (outcome, probability) pairs whose probabilities add up to 1, "
                f"not {short_repr(listed)}."
            )
        return outcomes
