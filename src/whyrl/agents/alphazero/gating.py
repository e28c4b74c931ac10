"""The match that decides whether a new network replaces the old."""

import numpy as np

from whyrl.agents.alphazero.policy import AlphaZeroPolicy
from whyrl.core.rules import Rules
from whyrl.rollout.matches import Choose, play_games, play_match
from whyrl.rollout.openings import sample_openings


def challenger_score(
    rules: Rules, challenger: AlphaZeroPolicy, holder: AlphaZeroPolicy, *, games: int, seed: int
) -> float:
    """Its share of the points. With one player, both play the same episodes and the higher return wins."""
    new, old = _choosing(challenger), _choosing(holder)
    if rules.players == 2:
        return play_match(rules, new, old, sample_openings(rules, games, seed=seed)).points
    starts = rules.start(range(seed, seed + games))
    ours, theirs = (play_games(rules, starts, [[]] * games, [player]).returns for player in (new, old))
    return float(np.sign(ours - theirs).mean() + 1) / 2


def _choosing(policy: AlphaZeroPolicy) -> Choose:
    return lambda planning_state: policy.search(planning_state).action
