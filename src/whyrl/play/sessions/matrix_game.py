"""A match of Rock-Paper-Scissors in the terminal."""

from typing import Any

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.seeding import derive_seed
from whyrl.envs.rps.game import PAYOFF, THROWS, Thrower, no_throws
from whyrl.play.terminal import Quit, Terminal
from whyrl.rollout.matrix_games import PolicyThrower
from whyrl.runs.players import LoadedPlayer, thrower_for

_KEYS = {key: throw for throw, name in enumerate(THROWS) for key in (name, name[0], str(throw + 1))}
_HELP = "r, p or s throws (or 1, 2, 3), and q ends the match."
_NO_GUESS = 0.37  # With no throw likelier than this, the agent knows nothing.


class MatrixGameSession:
    """A player of None is the person."""

    def __init__(
        self,
        names: list[str],
        players: list[LoadedPlayer | None],
        terminal: Terminal,
        *,
        throws: int,
        seed: int,
    ) -> None:
        if players == [None, None]:
            raise InputError(
                "Two people cannot throw at once on one keyboard. Give an agent or a bot as --p2."
            )
        self._names, self._terminal, self._throws = names, terminal, throws
        self._throwers: list[Thrower | None] = [
            None
            if player is None
            else thrower_for(player, throws=throws)([derive_seed(seed, f"seat {seat}")])
            for seat, player in enumerate(players)
        ]
        self._person = players.index(None) if None in players else None
        self._typed: list[int] = []
        self._foreseen: list[bool] = []

    def play(self) -> dict[str, Any]:
        last, made, results = no_throws(1), list[list[int]](), {1: 0, 0: 0, -1: 0}
        if self._person is not None:
            self._terminal.print(
                f"You play {self._names[1 - self._person]}, for {self._throws:,} throws. {_HELP}"
            )
        try:
            while len(made) < self._throws:
                seen, guess = (last, last[:, ::-1]), self._guess(last)
                # The others throw first, so they cannot have seen the person's.
                throws = [
                    thrower and int(thrower(view)[0])
                    for thrower, view in zip(self._throwers, seen, strict=True)
                ]
                pair = [self._ask() if throw is None else throw for throw in throws]
                last = np.array([pair])
                made.append(pair)
                results[int(PAYOFF[pair[0], pair[1]])] += 1
                if self._person is not None:
                    self._tell(pair, guess, results, len(made))
        except Quit:
            pass
        lead, wins = results[1] - results[-1], zip(self._names, (results[1], results[-1]), strict=True)
        score = ", ".join(f"{name} won {count}" for name, count in wins)
        verdict = f"After {len(made):,} throws: {score}, {results[0]} drawn."
        if self._foreseen:
            verdict += f" It foresaw {np.mean(self._foreseen):.0%} of your throws; chance is 33%."
        moves = [[THROWS[throw] for throw in pair] for pair in made]
        return {
            "returns": [lead, -lead],
            "moves": moves,
            "finished": len(made) == self._throws,
            "verdict": verdict,
        }

    def _guess(self, last: np.ndarray) -> np.ndarray | None:
        """The agent's chances for the person's next throw."""
        agent = None if self._person is None else self._throwers[1 - self._person]
        if not isinstance(agent, PolicyThrower):
            return None
        return agent.inspect(last if self._person else last[:, ::-1]).get("opponent_probabilities")

    def _ask(self) -> int:
        """A line may hold several throws."""
        while not self._typed:
            words = self._terminal.ask_key("throw: ").lower().replace(",", " ").split()
            keys = [key for word in words for key in ([word] if word in _KEYS else word)]
            if all(key in _KEYS for key in keys):
                self._typed = [_KEYS[key] for key in keys]
            else:
                self._terminal.print(_HELP, style="red")
        return self._typed.pop(0)

    def _tell(self, pair: list[int], guess: np.ndarray | None, results: dict[int, int], count: int) -> None:
        side = -1 if self._person else 1
        mine, theirs = pair[::side]
        result, style = {1: ("win ", "green"), 0: ("draw", None), -1: ("loss", "red")}[
            int(PAYOFF[mine, theirs])
        ]
        line = f"{count:4}  you {THROWS[mine]:8}  it {THROWS[theirs]:8}"
        line += f"  {result}  {results[side]}-{results[-side]}"
        if guess is not None:
            likeliest = int(guess.argmax())
            self._foreseen.append(likeliest == mine)
            line += f"  it predicted {THROWS[likeliest]} ({guess[likeliest]:.0%}"
            line += ", hardly a guess)" if guess[likeliest] < _NO_GUESS else ")"
        self._terminal.print(line, style=style)
