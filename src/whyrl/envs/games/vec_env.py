"""`GameVecEnv`: many games played at once by their `Rules`. With two players, this is self-play."""

import numpy as np

from whyrl.core.records import Step, View
from whyrl.core.rules import PlanningState, Rules, sample_legal_actions
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.state import State
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS, EnvFactory, VecEnvOptions


def vectorize_rules(env_factory: EnvFactory, env_spaces: Spaces, options: VecEnvOptions) -> "GameVecEnv":
    """Return a vectorized environment that plays its episodes by the factory's `rules`."""
    assert env_factory.rules is not None
    assert env_factory.planning_rules is not None
    return GameVecEnv(
        env_factory.rules,
        env_spaces.observations,
        planning_rules=env_factory.planning_rules,
        num_envs=options.num_envs,
        move_limit=env_factory.max_episode_steps or ENDLESS_EPISODE_STEPS,
        opening_moves=options.opening_moves,
    )


class GameVecEnv:
    """A `VecEnv` whose episodes are played by `rules`, each after up to `opening_moves` random moves.

    A snapshot is each game's seed and its moves so far.
    """

    def __init__(
        self,
        rules: Rules,
        layout: ObservationLayout,
        *,
        planning_rules: Rules,
        num_envs: int,
        move_limit: int,
        opening_moves: int,
    ) -> None:
        self.num_envs = num_envs
        self._rules, self._planning_rules, self._layout = rules, planning_rules, layout
        self._move_limit, self._opening_moves = move_limit, opening_moves

    def reset(self, first_seed: int) -> View:
        """Start a new game in every environment, with consecutive seeds from `first_seed`."""
        self._seeds = first_seed + np.arange(self.num_envs)
        self._moves: list[list[int]] = [[] for _ in self._seeds]
        self._elapsed = np.zeros(self.num_envs, np.int64)
        self._positions = self._opening_positions(self._seeds)
        return self._view()

    def planning_state(self, obs: np.ndarray) -> PlanningState:
        """Return the current positions, and the rules for a search from them."""
        return PlanningState(self._planning_rules, self._positions)

    def step(self, action: np.ndarray) -> Step:
        """Play one move in every game, and start a new game where one ends."""
        mover = self._to_play
        self._positions, reward = self._rules.play(self._positions, action[:, 0])
        for moves, move in zip(self._moves, action[:, 0].tolist(), strict=True):
            moves.append(move)
        self._elapsed += 1
        view = final = self._view()
        turn_passes, terminated = self._to_play != mover, np.logical_not(final.legal.any(1))
        truncated = ~terminated & (
            (self._elapsed >= self._move_limit) | self._rules.is_truncated(self._positions)
        )
        done_indices = np.flatnonzero(terminated | truncated)
        if len(done_indices):
            self._seeds[done_indices] += self.num_envs
            self._start_games(done_indices)
            view = self._view()
        return Step(
            view.obs, view.legal, final.obs, final.legal, reward, terminated, truncated, mover, turn_passes
        )

    def snapshot(self) -> State:
        """Return the seeds and moves of the games in progress, and their observations."""
        moves = np.array([move for moves in self._moves for move in moves], np.int64)
        return {
            "seeds": self._seeds.copy(),
            "lengths": self._elapsed.copy(),
            "moves": moves,
            "obs": self._obs,
        }

    def restore(self, snapshot: State) -> View | None:
        """Replay a snapshot's games. Return None if all match, or else the view of new games."""
        self._seeds, self._elapsed = snapshot["seeds"].copy(), snapshot["lengths"].copy()
        self._moves = [moves.tolist() for moves in np.split(snapshot["moves"], np.cumsum(self._elapsed)[:-1])]
        self._positions = self._opening_positions(self._seeds)
        if self._replay() and np.array_equal(self._view().obs, snapshot["obs"]):
            return None
        self._seeds += self.num_envs
        self._start_games(np.arange(self.num_envs))
        return self._view()

    def close(self) -> None:
        """Do nothing, since rules hold no resources."""

    def _view(self) -> View:
        observed = self._rules.observe(self._positions)
        self._obs, self._to_play = self._layout.encode_batch(observed.observation), observed.to_play
        return View(self._obs, observed.legal)

    def _start_games(self, env_indices: np.ndarray) -> None:
        self._positions[env_indices] = self._opening_positions(self._seeds[env_indices])
        self._elapsed[env_indices] = 0
        for env_index in env_indices:
            self._moves[env_index] = []

    def _opening_positions(self, seeds: np.ndarray) -> np.ndarray:
        """Return each seed's initial position after its random opening, which never ends the game."""
        rules, seeds = self._rules, (seeds % SEED_LIMIT).tolist()
        positions = rules.start(seeds)
        if not self._opening_moves:
            return positions
        for row, seed in enumerate(seeds):
            rng, position = np.random.default_rng(seed), positions[row : row + 1]
            legal = rules.observe(position).legal
            for _ in range(rng.integers(self._opening_moves + 1)):
                next_position, _ = rules.play(position, sample_legal_actions(legal, rng))
                legal = rules.observe(next_position).legal
                if not legal.any() or rules.is_truncated(next_position)[0]:
                    break
                position[:] = next_position
        return positions

    def _replay(self) -> bool:
        """Play the recorded moves from the opening positions, and return whether all were legal."""
        for ply in range(self._elapsed.max()):
            rows = np.flatnonzero(self._elapsed > ply)
            action = np.array([self._moves[row][ply] for row in rows])
            if not self._rules.observe(self._positions[rows]).legal[np.arange(len(rows)), action].all():
                return False
            self._positions[rows], _ = self._rules.play(self._positions[rows], action)
        return True
