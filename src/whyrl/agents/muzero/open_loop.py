"""Open-loop play ("blind" on the command line): between observations, MuZero follows its own dynamics."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.records import View
from whyrl.core.rules import PlanningState
from whyrl.core.spaces.observations import ObservationLayout

if TYPE_CHECKING:
    from whyrl.agents.muzero.policy import MuZeroPolicy


class OpenLoopPolicy:
    """A MuZero policy that observes step 0 and every `refresh`-th step. It always knows the legal actions."""

    def __init__(self, policy: "MuZeroPolicy", layout: ObservationLayout, refresh: int) -> None:
        self._policy, self._layout, self._refresh = policy, layout, refresh
        self._predicted_latent: np.ndarray | None = None  # after the latest action in each environment

    def act(self, view: View) -> np.ndarray:
        """Return the best actions [num_envs, width], and advance the latent states by them."""
        latent = self._current_latent(view)
        action = self._policy.search(latent, view.legal).action_rows
        self._predicted_latent = self._policy.advance(latent, self._policy.edges.actions_of(action))[0]
        return action

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the prediction and the search's statistics for a batch of one, without advancing it."""
        return self._policy.inspect_latent(self._current_latent(view), view.legal)

    def _current_latent(self, view: View) -> np.ndarray:
        if view.planning_state and view.planning_state.rules.players == 2:
            return self._latent_in_game(view.planning_state)
        assert view.elapsed is not None
        observes = view.elapsed % self._refresh == 0
        if observes.all():
            return self._policy.represent(view.obs)
        assert self._predicted_latent is not None
        latent = self._predicted_latent.copy()
        if observes.any():
            latent[observes] = self._policy.represent(view.obs[observes])
        return latent

    def _latent_in_game(self, planning_state: PlanningState) -> np.ndarray:
        """Encode the last observed position, and apply the dynamics for both players' moves since then."""
        rules, moves = planning_state.rules, planning_state.moves
        if moves is None:
            raise InputError("A blind agent needs the moves of its game, and was given only a position.")
        starts = rules.start([0, 1])
        if rules.chance or len(np.unique(rules.position_keys(starts))) > 1:
            raise InputError(
                "A blind agent can play only a game with no dice, that always begins in the same position."
            )
        num_moves = np.array([len(game) for game in moves])
        last_observed = num_moves - num_moves % self._refresh
        positions = starts[:1].repeat(len(moves), 0)
        _apply_moves(positions, rules.play, moves, np.zeros_like(num_moves), last_observed)
        latent = self._policy.represent(self._layout.encode_batch(rules.observe(positions).observation))
        _apply_moves(latent, self._policy.advance, moves, last_observed, num_moves)
        return latent


def _apply_moves(
    states: np.ndarray,
    step: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]],
    moves: Sequence[Sequence[int]],
    start: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Advance each of `states` in place by `step`, through its game's moves from `start` up to `stop`."""
    for ply in range(start.min(), stop.max()):
        games = np.flatnonzero((start <= ply) & (ply < stop))
        if len(games):
            action = np.array([moves[game][ply] for game in games.tolist()])
            states[games] = step(states[games], action)[0]
