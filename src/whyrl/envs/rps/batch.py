"""Many matches at once, behind the batched contract. They begin and end together."""

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.records import Step, View
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.state import State
from whyrl.core.throws import GENERATED, ITSELF, PAYOFF, THROWS, Thrower, as_frames, no_throws
from whyrl.envs.rps.arguments import Arguments
from whyrl.envs.rps.bots import Bots, bot_names
from whyrl.envs.rps.generated import Generated


class Matches:
    def __init__(self, arguments: Arguments, copies: int, *, with_outcomes: bool = True) -> None:
        self.copies, self._arguments, self._with_outcomes = copies, arguments, with_outcomes
        self._paired = 2 * int(arguments.self_play * copies / 2 + 0.5)  # The first copies play each other.
        self._paired = min(self._paired, copies - copies % 2)
        self._pool = arguments.pool() if arguments.generated < 1 and self._paired < copies else []
        self._numbers = [bot_names().index(name) for name in self._pool]
        self._legal, self._never = np.ones((copies, len(THROWS)), bool), np.zeros(copies, bool)
        self._made = np.zeros((arguments.throws, copies), np.int8)

    def reset(self, first_seed: int) -> View:
        self._first_seed, self._elapsed, self._last = first_seed, 0, no_throws(self.copies)
        self._opponents = np.full((self.copies, 1), float(ITSELF))
        seeds, names = (first_seed + np.arange(self.copies)) % SEED_LIMIT, []
        for copy in range(self._paired, self.copies):
            rng = np.random.default_rng(seeds[copy])
            if rng.random() < self._arguments.generated:
                self._opponents[copy] = GENERATED
            else:
                drawn = rng.integers(len(self._pool))
                self._opponents[copy] = self._numbers[drawn]
                names.append(self._pool[drawn])
        self._throwers: list[tuple[np.ndarray, Thrower]] = []
        if len(copies := np.flatnonzero(self._opponents < GENERATED)):
            self._throwers.append((copies, Bots(names, seeds[copies].tolist())))
        if len(copies := np.flatnonzero(self._opponents == GENERATED)):
            self._throwers.append((copies, Generated(seeds[copies].tolist())))
        return View(as_frames(self._last), self._legal)

    def step(self, action: np.ndarray) -> Step:
        mine, theirs = action[:, 0], np.empty(self.copies, np.int64)
        theirs[: self._paired] = mine[np.arange(self._paired) ^ 1]
        for copies, thrower in self._throwers:
            theirs[copies] = thrower(self._last[copies, ::-1])
        self._last, self._made[self._elapsed] = np.column_stack((mine, theirs)), mine
        self._elapsed += 1
        outcomes, is_over = self._opponents if self._with_outcomes else None, self._elapsed == len(self._made)
        final_obs, reward = as_frames(self._last), PAYOFF[mine, theirs].astype(float)
        obs = self.reset(self._first_seed + self.copies).obs if is_over else final_obs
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
