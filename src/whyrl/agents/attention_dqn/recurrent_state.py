"""What attention DQN carries from one step of an episode to the next, for a batch of episodes."""

from typing import NamedTuple

import numpy as np

from whyrl.agents.attention_dqn.predictors import FEATURE_SHAPE, Predictors
from whyrl.agents.attention_dqn.settings import AttentionDQNSettings
from whyrl.core.records import View
from whyrl.core.state import stateful
from whyrl.envs.rps.game import NO_THROW, PAYOFF, last_throws


class Notes(NamedTuple):
    """All that the network needs at one step, beside the observation."""

    state: np.ndarray  # [..., memory] before the step
    readings: np.ndarray  # [..., *READINGS], or of no size
    elapsed: np.ndarray
    lead: np.ndarray

    @staticmethod
    def blank(settings: AttentionDQNSettings, *shape: int) -> "Notes":
        readings = np.zeros((*shape, *(FEATURE_SHAPE if settings.predictors else (0,))), np.int8)
        state = np.zeros((*shape, settings.rnn_hidden_size), np.float32)
        return Notes(state, readings, np.zeros(shape, np.int64), np.zeros(shape, np.float32))


@stateful("state", "predictors", "lead", "intended", "drawdown")
class RecurrentState:
    def __init__(self, settings: AttentionDQNSettings, episodes: int) -> None:
        self._fallback, self._no_readings = settings.fallback, np.zeros((episodes, 0), np.int8)
        self.state = np.zeros((episodes, settings.rnn_hidden_size), np.float32)
        self.predictors = Predictors(episodes) if settings.predictors else None
        self.lead = np.zeros(episodes, np.float32)
        self.intended = np.zeros((episodes, len(PAYOFF)))  # the chances that it would have thrown by
        self.drawdown = np.zeros(episodes)  # how far the payoff of those is below its peak

    @property
    def is_losing(self) -> np.ndarray:
        """[episodes]. Uniform throws cannot be beaten, and what it would have thrown is still scored, so it
        comes back when it has found an edge."""
        return self.drawdown > (self._fallback or np.inf)

    def take_in(self, view: View) -> Notes:
        assert view.elapsed is not None
        elapsed, readings = view.elapsed.astype(np.int64), self._no_readings
        if not elapsed.all():
            self.state[elapsed == 0] = 0
        if self.predictors or self._fallback:
            last = np.where(elapsed[:, None] > 0, last_throws(view.obs), NO_THROW)
            goes_on, (mine, theirs) = (last != NO_THROW).all(1), last.T % NO_THROW
            self.lead[:] = (self.lead + PAYOFF[mine, theirs]) * goes_on
            gain = (self.intended * PAYOFF.T[theirs]).sum(1)
            if self._fallback:
                # An opponent could play badly only to lure it back. So the further behind, the warier.
                gain *= np.where(self.is_losing, 2 ** (np.minimum(self.lead, 0) / self._fallback), 1)
            self.drawdown[:] = np.maximum(self.drawdown - gain, 0) * goes_on
            if self.predictors:
                readings = self.predictors.read(last)
        return Notes(self.state.copy(), readings, elapsed, self.lead.copy())
