"""Attention DQN's policy: its Q-values, and how a trained agent acts on them."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.attention_dqn.network import MatchFeatures, NetworkOutput, SequenceNetwork
from whyrl.agents.attention_dqn.predictors import FEATURE_SCALE, PREDICTOR_NAMES
from whyrl.agents.attention_dqn.recurrent_state import RecurrentState, StepContext
from whyrl.agents.attention_dqn.settings import AttentionDQNSettings, has_opponent
from whyrl.core.errors import InputError
from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.core.spaces.sampling import masked_argmax, masked_sample, masked_softmax
from whyrl.core.state import stateful
from whyrl.envs.rps.game import NO_THROW, PAYOFF
from whyrl.nets.network import Head, Network, ObservationTensors
from whyrl.nets.normalizer import Normalizer


@stateful("network", "return_scale")
class AttentionPolicy:
    """A Q-network over a window of stacked frames. It acts greedily, or samples at `play_temperature`."""

    def __init__(
        self, env_spaces: Spaces, settings: AttentionDQNSettings, normalizer: Normalizer | None = None
    ) -> None:
        if (settings.predictors or settings.fallback) and not has_opponent(env_spaces):
            raise InputError(f"predictors and fallback are for rps, not for {settings.env}.")
        self._settings, self._action_sizes = settings, env_spaces.actions.discrete_sizes
        self._frame_layout = ObservationLayout(
            env_spaces.observations.space,
            image_layout=settings.effective_image_layout,
            max_items=settings.max_items,
        )
        predicts_opponent = settings.opponent_head and has_opponent(env_spaces)
        self._body = SequenceNetwork(
            settings, env_spaces.actions.mask_size, predicts_opponent=predicts_opponent
        )
        # Each frame is projected to a token on its own, after any encoder.
        self.network = Network(
            self._frame_layout,
            settings.model_copy(update={"hidden": ()}),
            {"projection": Head(settings.width, gain=2.0)},
            parts={"body": self._body},
            normalizer=normalizer,
        )
        self.return_scale = 1.0  # A Q-value times this is a return in the environment's rewards.
        self._payoff = self.network.tensor(PAYOFF.T.copy())  # [opponent's throw, own throw]
        self._state: RecurrentState | None = None
        self._rng = np.random.default_rng(0)

    @property
    def rnn_hidden_size(self) -> int:
        """The width of the GRU's hidden state; 0 if there is no GRU."""
        return self._settings.rnn_hidden_size

    @property
    def play_temperature(self) -> float:
        """The temperature of the softmax over Q-values that `act` samples from; 0 is greedy."""
        return self._settings.play_temperature

    def fork(self, seed: int | None) -> "AttentionPolicy":
        """Return a policy that shares these weights, with a fresh recurrent state and random generator."""
        forked = copy.copy(self)
        forked._state, forked._rng = None, np.random.default_rng(seed)
        return forked

    def act(self, view: View) -> np.ndarray:
        """Return an action for each environment, and advance the recurrent state."""
        if self._state is None or len(self._state.rnn_state) != len(view.obs):
            self._state = RecurrentState(self._settings, len(view.obs))
        return self._choose(self.step(view, self._state)[0], view.legal, self._rng)

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the Q-values, the action and the attention for a batch of one, leaving the state alone."""
        if self._state and len(self._state.rnn_state) == 1:
            state = copy.deepcopy(self._state)
        else:
            state = RecurrentState(self._settings, 1)
        acting_values, _, output = self.step(view, state)
        q_values = self.q_values(output).cpu().numpy() * self.return_scale
        q_values = np.where(view.legal, q_values, -np.inf)[0]
        details = {"q_values": q_values, "value": float(q_values.max())}
        details["choice"] = self._choose(acting_values, view.legal, copy.deepcopy(self._rng))
        if self.play_temperature:
            details["probabilities"] = masked_softmax(acting_values, view.legal, self.play_temperature)[0]
        if self._settings.fallback:
            details["falling_back"] = bool(state.is_falling_back[0])
        if output.opponent_logits is not None:
            details["opponent_probabilities"] = output.opponent_logits[0].softmax(0).cpu().numpy()
        if output.step_weights is not None:
            details["attention"] = output.step_weights[0].mean(0).cpu().numpy()
        if output.predictor_weights is not None and output.head_gains is not None:
            head_shares = output.head_gains[0].abs() / output.head_gains[0].abs().sum()
            weights = (head_shares @ output.predictor_weights[0]).view(3, -1).T.cpu().numpy()
            details["predictor_attention"] = dict(zip(PREDICTOR_NAMES, weights, strict=True))
        return details

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        """Return the Q-values if each row of `obs` were the next observation of the one episode."""
        context = StepContext.zeros(self._settings, len(obs))
        if self._state and self.rnn_hidden_size:
            context.rnn_state[:] = self._state.rnn_state
        with torch.no_grad():
            output = self.unroll(obs, context, self.network.tensor(context.rnn_state), training=False)
            return self.q_values(output).cpu().numpy()

    def trace(self, obs: ObservationTensors, rnn_state: Tensor | None) -> dict[str, Tensor]:
        """Return the Q-values and any next hidden state, using only operations that can be exported."""
        settings, layout = self._settings, self._frame_layout
        if settings.predictors or settings.fallback:
            raise InputError(
                "This agent's predictors and fallback are compiled code, which ONNX cannot hold. "
                "Use whyrl.load, or train with --preset classic."
            )
        frames = ObservationTensors(
            [
                pixels.reshape(-1, *image.shape)
                for pixels, image in zip(obs.pixels, layout.images, strict=True)
            ],
            None if obs.vector is None else obs.vector.reshape(-1, layout.vector_size),
        )
        tokens = self.network.trace(frames)[0].view(-1, settings.frame_stack, settings.width)
        if rnn_state is None:
            empty_state = tokens[:, 0, :0]
            return {"scores": self.q_values(self._body(tokens, None, empty_state))}
        output = self._body(tokens, None, rnn_state)
        return {"scores": self.q_values(output), "next_memory": output.rnn_state}

    def step(self, view: View, state: RecurrentState) -> tuple[np.ndarray, StepContext, NetworkOutput]:
        """Advance `state` by one step. Return the Q-values to act on, the step's context and the output.

        Where the agent falls back to uniform throws, the Q-values to act on are all equal.
        """
        if not self._settings.is_recurrent:
            view = view._replace(elapsed=np.zeros(len(view.obs)))
        context = state.advance(view)
        with torch.no_grad():
            output = self.unroll(view.obs, context, self.network.tensor(context.rnn_state), training=False)
            q_values = self.q_values(output).cpu().numpy()
        state.rnn_state[:] = output.rnn_state.cpu().numpy()
        if self._settings.fallback:
            state.intended_probabilities[:] = masked_softmax(q_values, view.legal, self.play_temperature)
            q_values[state.is_falling_back] = 0
        return q_values, context, output

    def unroll(
        self, obs: np.ndarray, context: StepContext, rnn_state: Tensor, *, training: bool
    ) -> NetworkOutput:
        """Run the network over sequences that start from `rnn_state` [batch, rnn_hidden_size].

        `obs` and `context` have [time * batch] rows. The context's own `rnn_state` is not read.
        """
        tensor, match = self.network.tensor, None
        frames = obs.reshape(-1, self._frame_layout.size)
        tokens = self.network.forward(frames, training=training)[0].view(len(obs), -1, self._settings.width)
        if self._settings.predictors:
            match = MatchFeatures(
                predictor_features=tensor(context.predictor_features).float().mul_(1 / FEATURE_SCALE),
                elapsed=tensor(context.elapsed),
                lead=tensor(context.lead),
                opponent_last_throw=tensor(obs[:, -NO_THROW - 1 : -1]),
            )
        return self._body(tokens, match, rnn_state)

    def q_values(self, output: NetworkOutput) -> Tensor:
        """Return the Q-values [rows, actions], in units of `return_scale`."""
        payoff = self.expected_payoff(output)
        return output.values if payoff is None else output.values + payoff

    def expected_payoff(self, output: NetworkOutput) -> Tensor | None:
        """Return each throw's payoff [rows, throw] against the predicted throw, if `expected_payoff` is on.

        It carries no gradient, since the prediction is trained only by its own loss.
        """
        if output.opponent_logits is None or not self._settings.expected_payoff:
            return None
        return output.opponent_logits.detach().softmax(1) @ self._payoff / self.return_scale

    def identity_logits(self, output: NetworkOutput) -> Tensor:
        """Return the logits [rows, opponents] of which opponent is being played."""
        assert self._body.identity_head is not None
        return self._body.identity_head(output.features)

    def newest_frames(self, obs: np.ndarray) -> np.ndarray:
        """Return the last frame of each stacked observation."""
        return obs[:, -self._frame_layout.size :]

    def _choose(self, q_values: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.play_temperature:
            uniform = rng.random((len(legal), 1))
            return masked_sample(q_values, legal, self._action_sizes, self.play_temperature, uniform)
        return masked_argmax(q_values, legal, self._action_sizes)
