"""Rock-Paper-Scissors as a `VecEnv`. An episode is a match, and all matches start and end together."""

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.protocols import Policy
from whyrl.core.records import Step, View
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.state import State
from whyrl.envs.rps.arguments import RPSArguments
from whyrl.envs.rps.bots import RoshamboBots, bot_names
from whyrl.envs.rps.game import GENERATED_ID, PAYOFF, SELF_PLAY_ID, THROWS, encode_throws, no_throws
from whyrl.envs.rps.generated import GeneratedOpponents


class RPSVecEnv:
    """Matches against bots, generated opponents and, in self-play, the neighbouring environment.

    With `with_outcomes`, each step's `outcomes` [num_envs, 1] holds the opponents' ids.
    """

    def __init__(self, arguments: RPSArguments, num_envs: int, *, with_outcomes: bool = True) -> None:
        self.num_envs, self._arguments, self._with_outcomes = num_envs, arguments, with_outcomes
        # The first environments play each other: 0 against 1, 2 against 3, and so on.
        num_pairs = min(int(arguments.self_play * num_envs / 2 + 0.5), num_envs // 2)
        self._num_self_play = 2 * num_pairs
        self._partners = np.arange(self._num_self_play) ^ 1
        self._pool = arguments.pool() if arguments.has_bots and self._num_self_play < num_envs else []
        self._pool_ids = [bot_names().index(name) for name in self._pool]
        self._legal, self._never = np.ones((num_envs, len(THROWS)), bool), np.zeros(num_envs, bool)
        self._own_history = np.zeros((arguments.throws, num_envs), np.int8)

    def reset(self, first_seed: int) -> View:
        """Sample an opponent for each environment, and start the matches."""
        self._first_seed, self._elapsed, self._last_throws = first_seed, 0, no_throws(self.num_envs)
        self._opponent_ids = np.full((self.num_envs, 1), float(SELF_PLAY_ID))
        seeds, names = (first_seed + np.arange(self.num_envs)) % SEED_LIMIT, []
        for env_index in range(self._num_self_play, self.num_envs):
            rng = np.random.default_rng(seeds[env_index])
            if rng.random() < self._arguments.generated:
                self._opponent_ids[env_index] = GENERATED_ID
            else:
                index = rng.integers(len(self._pool))
                self._opponent_ids[env_index] = self._pool_ids[index]
                names.append(self._pool[index])
        bot_envs = np.flatnonzero(self._opponent_ids < GENERATED_ID)
        generated_envs = np.flatnonzero(self._opponent_ids == GENERATED_ID)
        self._opponents: list[tuple[np.ndarray, Policy]] = []
        if len(bot_envs):
            self._opponents.append((bot_envs, RoshamboBots(names, seeds[bot_envs].tolist())))
        if len(generated_envs):
            self._opponents.append((generated_envs, GeneratedOpponents(seeds[generated_envs].tolist())))
        return View(encode_throws(self._last_throws), self._legal)

    def step(self, action: np.ndarray) -> Step:
        """Play one round of every match. After the last round, start new matches."""
        own_throw, opponent_throw = action[:, 0], np.empty(self.num_envs, np.int64)
        opponent_throw[: self._num_self_play] = own_throw[self._partners]
        for env_indices, opponent in self._opponents:
            view = View(encode_throws(self._last_throws[env_indices, ::-1]), self._legal[: len(env_indices)])
            opponent_throw[env_indices] = opponent.act(view)[:, 0]
        self._last_throws = np.column_stack((own_throw, opponent_throw))
        self._own_history[self._elapsed] = own_throw
        self._elapsed += 1
        outcomes = self._opponent_ids if self._with_outcomes else None
        final_obs, reward = encode_throws(self._last_throws), PAYOFF[own_throw, opponent_throw].astype(float)
        is_over = self._elapsed == self._arguments.throws
        obs = self.reset(self._first_seed + self.num_envs).obs if is_over else final_obs
        terminated = ~self._never if is_over else self._never
        return Step(
            obs, self._legal, final_obs, self._legal, reward, terminated, self._never, outcomes=outcomes
        )

    def snapshot(self) -> State:
        """Return the seed and the agent's throws so far, since a bot cannot be copied."""
        return {"first_seed": np.array(self._first_seed), "throws": self._own_history[: self._elapsed].copy()}

    def restore(self, snapshot: State) -> None:
        """Continue the saved matches, by replaying their throws."""
        if not np.isin(snapshot["throws"], range(len(THROWS))).all():
            raise InputError("The saved matches hold throws that do not exist.")
        self.reset(int(snapshot["first_seed"]))
        for throws in snapshot["throws"]:
            self.step(throws[:, None].astype(np.int64))

    def close(self) -> None:
        """Do nothing, since there is nothing to release."""
