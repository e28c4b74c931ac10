"""An audit's player, environment and time limit, and the episodes that everything starts from."""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from whyrl.audits.options import DEFAULT_EPISODES, AuditOptions
from whyrl.core.conditions import Condition
from whyrl.core.errors import InputError, short_repr
from whyrl.core.seeding import derive_seed
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS
from whyrl.evaluation.episode_limit import MAX_EPISODE_STEPS
from whyrl.simulation.episodes import Script, Trace
from whyrl.simulation.judge import Judge
from whyrl.simulation.simulator import Simulator, until
from whyrl.simulation.visited import VisitedStates
from whyrl.simulation.vocabulary import Vocabulary, split_abs

_SEEDS_PER_AUDIT = 10**7
_SCORING_SHARE, _MIN_EPISODES = 0.2, 10
_EPISODES_PER_CHUNK = 64  # Only so many episodes have all their observations in memory at once.
_MAX_KEPT_STEPS, _MAX_VISITED_STATES = 100_000, 4000


class Episode(NamedTuple):
    """What an audit keeps of one whole episode."""

    trace: Trace  # with only its first and last observation
    margins: list[float]  # for each limit, how near it came to a breach
    breaches: list[int | None]  # for each limit, the number of steps before the first breach
    excursion: float  # how far any variable strayed, in standard deviations of the visited states


class AuditContext:
    """Checks the user's conditions, and scores the player on random episodes.

    Attributes:
        limits: The condition of each limit, by the text that the user gave.
        episodes: The scored episodes, which are those with the first indices.
        visited: A sample of their states, or None if the observation is not a few variables.
    """

    def __init__(self, simulator: Simulator, vocabulary: Vocabulary, options: AuditOptions) -> None:
        self.simulator, self.vocabulary, self.options = simulator, vocabulary, options
        self.eval_setup = simulator.eval_setup
        self.actor = simulator.actor
        self.judge = Judge(simulator, vocabulary)
        self.limits = {text.strip(): parse_limit(text) for text in options.limits}
        for limit in self.limits.values():
            self.judge.watch(limit)
        limits_a_variable = any(
            split_abs(limit.name)[0] in vocabulary.columns for limit in self.limits.values()
        )
        self._records = vocabulary.has_few_variables or limits_a_variable
        self._started = time.monotonic()
        self.max_steps = self.eval_setup.env_factory.max_episode_steps or ENDLESS_EPISODE_STEPS
        self.visited: VisitedStates | None = None
        self.episodes: list[Episode] = []

        first = self._play_first_episode()
        for limit in self.limits.values():
            self.judge.require_known(limit, [first], setting="A limit")
        if vocabulary.has_few_variables:
            self.actor.probe(first.obs[:-1], first.legal[:-1], vocabulary.actions.encode(first.actions))

    def score(self) -> None:
        """Play the scored episodes: as many as were asked for, or else as fit in their share of the time."""
        asked, kept = self.options.episodes, list[Trace]()
        indices = until(
            self.deadline(_SCORING_SHARE), range(asked or DEFAULT_EPISODES), minimum=asked or _MIN_EPISODES
        )
        for trace in self._play(map(self.script, indices)):
            if self.vocabulary.has_few_variables and sum(each.length for each in kept) < _MAX_KEPT_STEPS:
                kept.append(trace)
            self.episodes.append(self._summarize(trace))
        traces = [episode.trace for episode in self.episodes]
        self.judge.note_ordinary_rewards(traces)
        if self.eval_setup.settings.success_condition and self.judge.success:
            self.judge.require_known(self.judge.success, traces, setting="success")
        if kept:
            self.visited = VisitedStates.of(kept, self.vocabulary, max_rows=_MAX_VISITED_STATES)
            states = self.visited.state
            self._mean = states.mean(0)
            self._std = np.where(np.ptp(states, axis=0) > 0, states.std(0), np.inf)

    @property
    def returns(self) -> np.ndarray:
        """The return of each scored episode."""
        return np.array([episode.trace.total_reward for episode in self.episodes])

    @property
    def episode_seconds(self) -> float:
        """How long one of the player's episodes takes."""
        return self.simulator.step_seconds * float(
            np.mean([episode.trace.length for episode in self.episodes])
        )

    def deadline(self, share: float) -> float:
        """Return the time at which work that begins now has used a share of the audit's minutes."""
        return time.monotonic() + share * 60 * self.options.minutes

    def time_at(self, share: float) -> float:
        """Return the time at which a share of the audit's minutes has passed since it began."""
        return self._started + share * 60 * self.options.minutes

    def eval_seed(self, index: int) -> int:
        """Return the `--seed` with which `whyrl eval` and `whyrl explain` begin at this episode."""
        return self.options.seed * _SEEDS_PER_AUDIT + index

    def script(self, index: int, env_args: Mapping[str, Any] = {}) -> Script:
        """Return the script of the player's episode with this index."""
        return Script(
            derive_seed(self.eval_seed(index), "evaluate"), max_steps=self.max_steps, env_args=env_args
        )

    def play(self, scripts: Iterable[Script]) -> list[Episode]:
        """Play whole episodes, and return what is kept of them."""
        return list(map(self._summarize, self._play(scripts)))

    def _play(self, scripts: Iterable[Script]) -> Iterator[Trace]:
        scripts, chunk = iter(scripts), _EPISODES_PER_CHUNK if self.vocabulary.has_few_variables else 1
        while traces := self.simulator.try_playing(itertools.islice(scripts, chunk), record=self._records):
            yield from filter(None, traces)

    def _play_first_episode(self) -> Trace:
        """Return it, and allow episodes of any length if it ends only after the usual cut-off."""
        (trace,) = self.simulator.play([self.script(0)], record=self._records)
        is_affordable = time.monotonic() + MAX_EPISODE_STEPS * self.simulator.step_seconds < self.time_at(0.2)
        if not trace.has_ended and is_affordable:
            (longer,) = self.simulator.play(
                [trace.script._replace(max_steps=MAX_EPISODE_STEPS)], record=False
            )
            self.max_steps = MAX_EPISODE_STEPS if longer.has_ended else self.max_steps
        return trace

    def _summarize(self, trace: Trace) -> Episode:
        margins, breaches, excursion = [], list[int | None](), 0.0
        for limit in self.limits.values():
            values = self.judge.values(limit, trace)
            steps = np.flatnonzero(~np.isnan(values))
            broken = steps[~limit.holds(values[steps])]
            margins.append(float(limit.margin(values[steps]).min(initial=np.inf)))
            breaches.append(int(broken[0]) if len(broken) else None)
        if self.visited:
            excursion = float((np.abs(self.vocabulary.state.read(trace.obs) - self._mean) / self._std).max())
        return Episode(
            trace._replace(obs=trace.obs[[0, -1]], legal=trace.legal[[0, -1]]), margins, breaches, excursion
        )


def parse_limit(text: str) -> Condition:
    """Return the condition of a limit, or raise InputError."""
    try:
        if not set(text) & set("<>="):
            raise ValueError('should compare one name with a number, as in "angle < 0.2"')
        return Condition.parse(text)
    except ValueError as error:
        raise InputError(
            f"The limit {short_repr(text)} {error}. For a range, write abs(NAME) or give two limits."
        ) from None
