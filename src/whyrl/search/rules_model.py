"""The real rules as a search model: exact moves, masks and endings, with a guess at the rest."""

from collections.abc import Callable

import numpy as np

from whyrl.core.rules import ObservedPositions, Rules
from whyrl.search.base import NodeOutput

EvaluateFn = Callable[[np.ndarray, ObservedPositions], tuple[np.ndarray, np.ndarray]]
"""Positions that are not over, and the sight of them -> logits [batch, actions] and values [batch]."""


class RulesModel:
    """Rewards are divided by `scale`, the unit of the judge's values. `allowed` narrows the roots' actions.

    With `take_wins`, a player who can win at once is given no other move, where the rules can tell.
    """

    def __init__(
        self,
        rules: Rules,
        positions: np.ndarray,
        judge: EvaluateFn,
        *,
        scale: float = 1.0,
        take_wins: bool = False,
        allowed: np.ndarray | None = None,
    ) -> None:
        self._rules, self._roots, self._judge = rules, positions, judge
        self._scale, self._take_wins, self._allowed = scale, take_wins, allowed
        self._rows = np.arange(len(positions))

    def root(self, nodes: int) -> NodeOutput:
        self._positions = np.empty((nodes, *self._roots.shape), self._roots.dtype)
        return self._keep(0, self._roots, np.zeros(len(self._roots)))

    def expand(self, parent: np.ndarray, action: np.ndarray, node: int) -> NodeOutput:
        return self._keep(node, *self._rules.play(self._positions[parent, self._rows], action))

    def _keep(self, node: int, positions: np.ndarray, reward: np.ndarray) -> NodeOutput:
        self._positions[node] = positions
        observed = self._rules.observe(positions)
        legal, in_doubt = observed.legal, ~observed.terminal
        logits, value = np.zeros(legal.shape, np.float32), np.zeros(len(legal), np.float32)
        if node == 0 and self._allowed is not None:
            legal = legal & self._allowed
        if self._take_wins and (wins := self._rules.winning_moves(positions)) is not None:
            wins &= legal
            can_win = np.asarray(wins.any(1))
            legal, in_doubt = np.where(can_win[:, None], wins, legal), in_doubt & ~can_win
            value[can_win] = 1 / self._scale
        if in_doubt.all():
            logits[:], value[:] = self._judge(positions, observed)
        elif in_doubt.any():
            logits[in_doubt], value[in_doubt] = self._judge(positions[in_doubt], observed.select(in_doubt))
        return NodeOutput(logits, value, legal, observed.to_play, (reward / self._scale).astype(np.float32))
