"""What attention DQN carries from one step of an episode to the next."""

from typing import NamedTuple

import numpy as np

from whyrl.agents.attention_dqn.predictors import FEATURE_SHAPE, Predictors
from whyrl.agents.attention_dqn.settings import AttentionDQNSettings
from whyrl.core.records import View
from whyrl.core.state import stateful
from whyrl.envs.rps.game import NO_THROW, PAYOFF, last_throws


class StepContext(NamedTuple):
    """The network's inputs at one step, other than the observation."""

    rnn_state: np.ndarray  # [..., rnn_hidden_size] before the step
    predictor_features: np.ndarray  # [..., *FEATURE_SHAPE] int8, or [..., 0] without predictors
    elapsed: np.ndarray  # [...] steps into the episode
    lead: np.ndarray  # [...] wins minus losses

    @staticmethod
    def zeros(settings: AttentionDQNSettings, *shape: int) -> "StepContext":
        """Return a context of zeros with the given leading axes."""
        feature_shape = FEATURE_SHAPE if settings.predictors else (0,)
        return StepContext(
            rnn_state=np.zeros((*shape, settings.rnn_hidden_size), np.float32),
            predictor_features=np.zeros((*shape, *feature_shape), np.int8),
            elapsed=np.zeros(shape, np.int64),
            lead=np.zeros(shape, np.float32),
        )


@stateful("rnn_state", "predictors", "lead", "intended_probabilities", "drawdown")
class RecurrentState:
    """The GRU's hidden state, the predictors and the running score, for a batch of episodes."""

    def __init__(self, settings: AttentionDQNSettings, num_envs: int) -> None:
        self._fallback, self._no_features = settings.fallback, np.zeros((num_envs, 0), np.int8)
        self.rnn_state = np.zeros((num_envs, settings.rnn_hidden_size), np.float32)
        self.predictors = Predictors(num_envs) if settings.predictors else None
        self.lead = np.zeros(num_envs, np.float32)  # wins minus losses
        # The policy's own probabilities for the last throw, even if it fell back to a uniform throw.
        self.intended_probabilities = np.zeros((num_envs, len(PAYOFF)))
        self.drawdown = np.zeros(num_envs)  # how far the total payoff of those is below its peak

    @property
    def is_falling_back(self) -> np.ndarray:
        """Whether each episode's drawdown is past `fallback`, so that the agent throws uniformly.

        Uniform throws cannot be exploited. The intended throws are still scored meanwhile, so the agent
        returns to them once they would be winning again.
        """
        return self.drawdown > (self._fallback or np.inf)

    def advance(self, view: View) -> StepContext:
        """Take in the newest observation, and return the context in which the network sees it."""
        assert view.elapsed is not None
        elapsed, features = view.elapsed.astype(np.int64), self._no_features
        if not elapsed.all():
            self.rnn_state[elapsed == 0] = 0
        if self.predictors or self._fallback:
            throws = np.where(elapsed[:, None] > 0, last_throws(view.obs), NO_THROW)
            self._update_scores(throws)
            if self.predictors:
                features = self.predictors.update(throws)
        return StepContext(self.rnn_state.copy(), features, elapsed, self.lead.copy())

    def _update_scores(self, throws: np.ndarray) -> None:
        """Update the lead and the drawdown with the last throws [num_envs, 2]. NO_THROW resets them."""
        continues = (throws != NO_THROW).all(1)
        own_throw, opponent_throw = throws.T % NO_THROW
        self.lead[:] = (self.lead + PAYOFF[own_throw, opponent_throw]) * continues
        payoff = (self.intended_probabilities * PAYOFF.T[opponent_throw]).sum(1)
        if self._fallback:
            # An opponent might play badly only to lure the agent back, so payoffs count less when behind.
            payoff *= np.where(self.is_falling_back, 2 ** (np.minimum(self.lead, 0) / self._fallback), 1)
        self.drawdown[:] = np.maximum(self.drawdown - payoff, 0) * continues
