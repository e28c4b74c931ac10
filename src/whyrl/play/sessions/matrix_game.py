"""One match of a repeated matrix game, such as Rock-Paper-Scissors, in the terminal."""

import contextlib
import secrets
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.protocols import Policy, policy_outputs
from whyrl.core.records import View
from whyrl.core.seeding import SEED_LIMIT
from whyrl.core.task import Task
from whyrl.play.sessions.setup import SessionSetup
from whyrl.play.terminal import Quit, Terminal
from whyrl.rollout.matrix_games import play_rounds

_HELP = "r, p or s throws (or 1, 2, 3), and q ends the match."
_MIN_CONFIDENCE = 0.37  # A prediction less probable than this is hardly better than a uniform guess.
_WIN, _DRAW, _LOSS = 1, 0, -1  # the sign of a payoff
_LABELS_AND_STYLES = {_WIN: ("win ", "green"), _DRAW: ("draw", None), _LOSS: ("loss", "red")}


def play_matrix_game(setup: SessionSetup) -> dict[str, Any]:
    """Play one match, and return its result. If a person plays, each round is printed."""
    if setup.players == [None, None]:
        raise InputError("Two people cannot throw at once on one keyboard. Give an agent or a bot as --p2.")
    task, num_throws = setup.env_factory.task, setup.env_factory.max_episode_steps
    seed = setup.seed
    if seed is None:  # A person could learn the throws of a fixed seed by heart.
        seed = secrets.randbelow(SEED_LIMIT) if None in setup.players else 0
    policies, human, human_index = setup.make_policies(seed), None, 0
    if None in policies:
        human_index = policies.index(None)
        program = policies[1 - human_index]
        assert program is not None
        opponent = _PredictionRecorder(program)
        human = _HumanPolicy(task, setup.terminal, opponent)
        policies[human_index], policies[1 - human_index] = human, opponent
        setup.terminal.print(f"You play {setup.names[1 - human_index]}, for {num_throws:,} throws. {_HELP}")

    first, second = policies
    assert first is not None
    assert second is not None
    history: list[list[int]] = []
    with contextlib.suppress(Quit):
        for throws in islice(play_rounds(first, second, 1), num_throws):
            pair = throws[0].tolist()
            history.append(pair)
            if human:
                human.print_round(pair[human_index], pair[1 - human_index])

    result = _summarize(task, setup.names, history, finished=len(history) == num_throws)
    if human and human.was_predicted:
        accuracy, uniform = np.mean(human.was_predicted), 1 / len(task.action_names)
        result["verdict"] += f" It predicted {accuracy:.0%} of your throws; guessing gets {uniform:.0%}."
    return result


def _summarize(
    task: Task, names: Sequence[str], history: Sequence[Sequence[int]], *, finished: bool
) -> dict[str, Any]:
    payoffs = [task.payoffs[first][second] for first, second in history]
    outcomes = Counter(np.sign(payoffs).tolist())
    return {
        "returns": [sum(payoffs), -sum(payoffs)],
        "moves": [[task.action_names[throw] for throw in pair] for pair in history],
        "finished": finished,
        "verdict": (
            f"After {len(history):,} throws: {names[0]} won {outcomes[_WIN]}, "
            f"{names[1]} won {outcomes[_LOSS]}, {outcomes[_DRAW]} drawn."
        ),
    }


class _PredictionRecorder:
    """Acts as another policy does, and keeps that policy's probabilities for its opponent's throw."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.probabilities: np.ndarray | None = None

    def act(self, view: View) -> np.ndarray:
        self.probabilities = policy_outputs(self._policy, view).get("opponent_probabilities")
        return self._policy.act(view)


class _HumanPolicy:
    """Asks a person for throws, and shows them how each round went."""

    def __init__(self, task: Task, terminal: Terminal, opponent: _PredictionRecorder) -> None:
        self._task, self._terminal, self._opponent = task, terminal, opponent
        self._throw_of_key = {
            key: throw
            for throw, name in enumerate(task.action_names)
            for key in (name, name[0], str(throw + 1))
        }
        self._typed_ahead: list[int] = []  # A line may hold several throws.
        self._outcomes = Counter[int]()
        self.was_predicted: list[bool] = []

    def act(self, view: View) -> np.ndarray:
        while not self._typed_ahead:
            keys = []
            for word in self._terminal.ask_key("throw: ").lower().replace(",", " ").split():
                keys += [word] if word in self._throw_of_key else list(word)
            if all(key in self._throw_of_key for key in keys):
                self._typed_ahead = [self._throw_of_key[key] for key in keys]
            else:
                self._terminal.print(_HELP, style="red")
        return np.array([[self._typed_ahead.pop(0)]])

    def print_round(self, own_throw: int, opponent_throw: int) -> None:
        names, outcomes = self._task.action_names, self._outcomes
        outcome = int(np.sign(self._task.payoffs[own_throw][opponent_throw]))
        outcomes[outcome] += 1
        label, style = _LABELS_AND_STYLES[outcome]
        line = f"{outcomes.total():4}  you {names[own_throw]:8}  it {names[opponent_throw]:8}"
        line += f"  {label}  {outcomes[_WIN]}-{outcomes[_LOSS]}"
        if (probabilities := self._opponent.probabilities) is not None:
            prediction = int(probabilities.argmax())
            self.was_predicted.append(prediction == own_throw)
            remark = ", close to chance" if probabilities[prediction] < _MIN_CONFIDENCE else ""
            line += f"  it predicted {names[prediction]} ({probabilities[prediction]:.0%}{remark})"
        self._terminal.print(line, style=style)
