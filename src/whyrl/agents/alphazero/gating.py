"""The gating match of AlphaGo Zero, which decides whether a new network replaces the best so far."""

import numpy as np

from whyrl.agents.alphazero.policy import AlphaZeroPolicy
from whyrl.core.rules import Rules
from whyrl.rollout.matches import play_games, play_match
from whyrl.rollout.openings import sample_openings


def challenger_score(
    rules: Rules, challenger: AlphaZeroPolicy, best: AlphaZeroPolicy, *, games: int, seed: int
) -> float:
    """Return the challenger's fraction of the points, where a draw counts as half.

    With one player, both policies play the same episodes, and the higher return wins each.
    """
    if rules.players == 2:
        return play_match(rules, challenger, best, sample_openings(rules, games, seed=seed)).points
    starts, no_moves = rules.start(range(seed, seed + games)), [()] * games
    challenger_returns = play_games(rules, starts, no_moves, [challenger]).returns
    best_returns = play_games(rules, starts, no_moves, [best]).returns
    return float(np.sign(challenger_returns - best_returns).mean() + 1) / 2
