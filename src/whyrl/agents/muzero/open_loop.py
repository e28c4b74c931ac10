"""MuZero with a real observation only now and then. In between, its own dynamics say where it is."""

from typing import Any

import numpy as np

from whyrl.agents.muzero.policy import MuZeroPolicy
from whyrl.core.errors import InputError
from whyrl.core.records import View
from whyrl.core.rules import PlanningState
from whyrl.core.spaces.observations import ObservationLayout


class OpenLoopPolicy:
    """It sees step 0 of an episode and every `refresh` steps after. It always knows what is legal."""

    def __init__(self, policy: MuZeroPolicy, layout: ObservationLayout, refresh: int) -> None:
        self._policy, self._layout, self._refresh = policy, layout, refresh
        self._expected: np.ndarray | None = None  # where each copy's latest action should have led

    def act(self, view: View) -> np.ndarray:
        latent = self._belief(view)
        action = self._policy.search(latent, view.legal).action
        self._expected = self._policy.latent_networks.step(latent, action)[0]
        return action[:, None]

    def inspect(self, view: View) -> dict[str, Any]:
        return self._policy.inspect_latent(self._belief(view), view.legal)

    def _belief(self, view: View) -> np.ndarray:
        if view.planning_state and view.planning_state.rules.players == 2:
            return self._belief_in_a_game(view.planning_state)
        assert view.elapsed is not None
        if (sees := view.elapsed % self._refresh == 0).all():
            return self._policy.represent(view.obs)
        assert self._expected is not None
        latent = self._expected.copy()
        if sees.any():
            latent[sees] = self._policy.represent(view.obs[sees])
        return latent

    def _belief_in_a_game(self, planning_state: PlanningState) -> np.ndarray:
        """It hears both players' moves, and goes through them from the last position that it saw."""
        rules, moves = planning_state.rules, planning_state.moves
        if moves is None:
            raise InputError("A blind agent needs the moves of its game, and was given only a position.")
        lengths = np.array([len(made) for made in moves])
        seen_at = lengths - lengths % self._refresh

        def play(positions: np.ndarray, first: np.ndarray, last: np.ndarray, advance: Any) -> np.ndarray:
            for time in range(first.min(), last.max()):
                if len(rows := np.flatnonzero((first <= time) & (time < last))):
                    positions[rows] = advance(
                        positions[rows], np.array([moves[row][time] for row in rows.tolist()])
                    )[0]
            return positions

        starts = rules.start([0, 1])
        if len(np.unique(rules.position_keys(starts))) > 1:
            raise InputError("A blind agent can play only a game that always begins in the same position.")
        seen = play(starts[:1].repeat(len(moves), 0), np.zeros_like(lengths), seen_at, rules.play)
        latent = self._policy.represent(self._layout.encode_batch(rules.observe(seen).observation))
        return play(latent, seen_at, lengths, self._policy.latent_networks.step)
