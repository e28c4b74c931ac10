"""Users' Python games that are stochastic, or that share state between positions."""

import random

import numpy as np
import pytest
from helpers import game_of

import whyrl


class Coins:
    """Guess 20 fair coins."""

    players, action_count = 1, 2

    def start(self, seed):
        return 0, seed

    def legal_actions(self, position):
        return [0, 1] if position[0] < 20 else []

    def play(self, position, action):
        return (position[0] + 1, position[1]), float(action == self.coin(position))

    def observe(self, position):
        return [position[0]]

    def to_play(self, position):
        return position[0] % 2

    def coin(self, position):
        return random.Random(str(position)).randrange(2)


class FreshCoins(Coins):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def coin(self, position):
        return self.rng.integers(2)


class ShownCoins(Coins):
    def observe(self, position):
        return [position[0], position[1]]


class KeepsStateInAttributes(Coins):
    def start(self, seed):
        self.made = 0
        return 0, 0

    def play(self, position, action):
        self.made += 1
        return (self.made, 0), 0.0


class ReturnsOneList(Coins):
    def __init__(self):
        self.position = [0, 0]

    def play(self, position, action):
        self.position[0] = position[0] + 1
        return self.position, 0.0


class StartsInOneList(ShownCoins):
    def __init__(self):
        self.position = [0, 0]

    def start(self, seed):
        self.position[1] = seed
        return self.position


@pytest.mark.parametrize("game_class", [Coins, FreshCoins])
def test_a_stochastic_game_is_played_but_never_searched(game_class):
    assert whyrl.evaluate("first", game_class, episodes=50).mean_return == pytest.approx(10, abs=1)
    with pytest.raises(whyrl.InputError, match="would see the coming dice"):
        whyrl.evaluate("mcts:10", game_class, episodes=1)
    with pytest.raises(whyrl.InputError, match="is stochastic or has hidden information"):
        whyrl.evaluate("random", type("ForTwo", (game_class,), {"players": 2}))


def test_a_seeded_start_that_is_observed_is_searched():
    assert whyrl.evaluate("minimax:1", ShownCoins, episodes=2).returns == [20, 20]


@pytest.mark.parametrize(
    ("game_class", "message"),
    [
        (KeepsStateInAttributes, "in its own attributes"),
        (ReturnsOneList, r"play\(\) changed the position"),
        (StartsInOneList, r"start\(\) changed a position"),
    ],
)
def test_a_game_that_shares_its_state_is_refused(game_class, message):
    with pytest.raises(whyrl.InputError, match=message):
        game_of(game_class)
