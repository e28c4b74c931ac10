"""Many matches at once, behind the batched contract. They begin and end together."""

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.records import Step, View
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.state import State
from whyrl.envs.rps.arguments import RPSArguments
from whyrl.envs.rps.bots import RoshamboBots, bot_names
from whyrl.envs.rps.game import GENERATED_ID, PAYOFF, SELF_PLAY_ID, THROWS, Thrower, encode_throws, no_throws
from whyrl.envs.rps.generated import GeneratedOpponents


class RPSVecEnv:
    def __init__(self, arguments: RPSArguments, num_envs: int, *, with_outcomes: bool = True) -> None:
        self.num_envs, self._arguments, self._with_outcomes = num_envs, arguments, with_outcomes
        self._paired = 2 * int(arguments.self_play * num_envs / 2 + 0.5)  # The first copies play each other.
        self._paired = min(self._paired, num_envs - num_envs % 2)
        self._pool = arguments.pool() if arguments.generated < 1 and self._paired < num_envs else []
        self._numbers = [bot_names().index(name) for name in self._pool]
        self._legal, self._never = np.ones((num_envs, len(THROWS)), bool), np.zeros(num_envs, bool)
        self._made = np.zeros((arguments.throws, num_envs), np.int8)

    def reset(self, first_seed: int) -> View:
        self._first_seed, self._elapsed, self._last = first_seed, 0, no_throws(self.num_envs)
        self._opponents = np.full((self.num_envs, 1), float(SELF_PLAY_ID))
        seeds, names = (first_seed + np.arange(self.num_envs)) % SEED_LIMIT, []
        for copy in range(self._paired, self.num_envs):
            rng = np.random.default_rng(seeds[copy])
            if rng.random() < self._arguments.generated:
                self._opponents[copy] = GENERATED_ID
            else:
                drawn = rng.integers(len(self._pool))
                self._opponents[copy] = self._numbers[drawn]
                names.append(self._pool[drawn])
        self._throwers: list[tuple[np.ndarray, Thrower]] = []
        if len(num_envs := np.flatnonzero(self._opponents < GENERATED_ID)):
            self._throwers.append((num_envs, RoshamboBots(names, seeds[num_envs].tolist())))
        if len(num_envs := np.flatnonzero(self._opponents == GENERATED_ID)):
            self._throwers.append((num_envs, GeneratedOpponents(seeds[num_envs].tolist())))
        return View(encode_throws(self._last), self._legal)

    def step(self, action: np.ndarray) -> Step:
        mine, theirs = action[:, 0], np.empty(self.num_envs, np.int64)
        theirs[: self._paired] = mine[np.arange(self._paired) ^ 1]
        for num_envs, thrower in self._throwers:
            theirs[num_envs] = thrower(self._last[num_envs, ::-1])
        self._last, self._made[self._elapsed] = np.column_stack((mine, theirs)), mine
        self._elapsed += 1
        outcomes, is_over = self._opponents if self._with_outcomes else None, self._elapsed == len(self._made)
        final_obs, reward = encode_throws(self._last), PAYOFF[mine, theirs].astype(float)
        obs = self.reset(self._first_seed + self.num_envs).obs if is_over else final_obs
        legal, over = self._legal, self._never | is_over
        return Step(obs, legal, final_obs, legal, reward, over, self._never, outcomes=outcomes)

    def snapshot(self) -> State:
        """A bot cannot be copied, so the matches in progress are kept as the throws that they have seen."""
        return {"first_seed": np.array(self._first_seed), "throws": self._made[: self._elapsed].copy()}

    def restore(self, snapshot: State) -> None:
        if not np.isin(snapshot["throws"], range(len(THROWS))).all():
            raise InputError("The saved matches hold throws that do not exist.")
        self.reset(int(snapshot["first_seed"]))
        for throws in snapshot["throws"]:
            self.step(throws[:, None].astype(np.int64))

    def close(self) -> None:
        pass
