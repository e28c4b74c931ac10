"""Compares two moves in a game with chance, over many throws of dice that are not the real game's."""

from collections.abc import Sequence

import numpy as np

from whyrl.core.intervals import t_margin
from whyrl.core.protocols import Policy
from whyrl.core.rules import Rules
from whyrl.core.seeding import derive_seed
from whyrl.explanations.board.answer import BoardVerification
from whyrl.explanations.board.lines import LinePlayer, Ply
from whyrl.rollout.matches import play_games

LINE_SAMPLES, GAME_SAMPLES = 24, 200
_CONFIDENCE = 0.9


def sampled_values(policy: Policy, rules: Rules, ply: Ply, moves: Sequence[int], length: int) -> np.ndarray:
    """Return [samples, moves, length]: the mover's value after each ply. A sample's lines share its dice."""
    values = np.empty((LINE_SAMPLES, len(moves), length))
    for sample, position in enumerate(_with_other_dice(rules, ply, LINE_SAMPLES)[:, None]):
        player = LinePlayer(policy, rules, {ply.history: ply.search})
        for index, move in enumerate(moves):
            line = player.values(player.play(position, ply.history, [move], length))
            values[sample, index] = np.pad(line, (0, length - len(line)), "edge")
    return values


def mean_interval(gaps: np.ndarray) -> tuple[float, float]:
    """Return the 90% interval of the mean of some gaps, each from dice of its own."""
    mean, margin = float(gaps.mean()), t_margin(gaps, confidence=_CONFIDENCE)
    return mean - margin, mean + margin


def play_out(
    policy: Policy, rules: Rules, ply: Ply, moves: Sequence[int], move_limit: int
) -> BoardVerification | None:
    """Return the mover's mean results after two moves, or None if a game was stopped before its end."""
    positions, returns = _with_other_dice(rules, ply, GAME_SAMPLES), []
    for move in moves:
        after, reward = rules.play(positions, np.full(len(positions), move))
        histories = [[*ply.history, move]] * len(positions)
        games = play_games(rules, after, histories, (policy, policy), move_limit=move_limit)
        if games.cut_off.any():
            return None
        returns.append(reward + (-games.returns if ply.seat else games.returns))
    gaps = returns[0] - returns[1]
    means = [float(each.mean()) for each in returns]
    return BoardVerification(float(gaps.mean()), means, None, mean_interval(gaps))


def _with_other_dice(rules: Rules, ply: Ply, count: int) -> np.ndarray:
    assert rules.chance is not None
    seed = derive_seed(len(ply.history), "dice of an explanation")
    generators = np.random.default_rng(seed).spawn(count)
    return np.concatenate([rules.chance.with_dice(ply.position, rng)[0] for rng in generators])
