"""Attention DQN's action values, and how it acts on them."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.attention_dqn.network import Match, Output, SequenceNetwork
from whyrl.agents.attention_dqn.predictors import FEATURE_SCALE, PREDICTOR_NAMES
from whyrl.agents.attention_dqn.recurrent_state import Notes, RecurrentState
from whyrl.agents.attention_dqn.settings import AttentionDQNSettings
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
    def __init__(
        self, env_spaces: Spaces, settings: AttentionDQNSettings, normalizer: Normalizer | None = None
    ) -> None:
        self._settings, self._choices = settings, env_spaces.actions.discrete_sizes
        self._frame = ObservationLayout(
            env_spaces.observations.space,
            image_layout=settings.effective_image_layout,
            max_items=settings.max_items,
        )
        self._body = SequenceNetwork(settings, env_spaces.actions.mask_size)
        # Each frame is projected alone, after any encoder.
        self.network = Network(
            self._frame,
            settings.model_copy(update={"hidden": ()}),
            {"projection": Head(settings.width, gain=2.0)},
            parts={"body": self._body},
            normalizer=normalizer,
        )
        self.return_scale = 1.0  # the unit of the Q-values, in the environment's rewards
        self._payoff = self.network.tensor(PAYOFF.T.copy())
        self._mind: RecurrentState | None = None
        self._rng = np.random.default_rng(0)

    @property
    def rnn_hidden_size(self) -> int:
        return self._settings.rnn_hidden_size

    @property
    def play_temperature(self) -> float:
        return self._settings.play_temperature

    def fork(self, seed: int | None) -> "AttentionPolicy":
        player = copy.copy(self)
        player._mind, player._rng = None, np.random.default_rng(seed)
        return player

    def act(self, view: View) -> np.ndarray:
        if self._mind is None or len(self._mind.state) != len(view.obs):
            self._mind = RecurrentState(self._settings, len(view.obs))
        return self._choose(self.consider(view, self._mind)[0], view.legal, self._rng)

    def inspect(self, view: View) -> dict[str, Any]:
        mind = (
            copy.deepcopy(self._mind)
            if self._mind and len(self._mind.state) == 1
            else RecurrentState(self._settings, 1)
        )
        acted_on, _, output = self.consider(view, mind)
        q_values = self.q_values(output).cpu().numpy() * self.return_scale
        q_values = np.where(view.legal, q_values, -np.inf)[0]
        found = {"q_values": q_values, "value": float(q_values.max())}
        found["choice"] = self._choose(acted_on, view.legal, copy.deepcopy(self._rng))
        if self._settings.play_temperature:
            found["probabilities"] = masked_softmax(acted_on, view.legal, self._settings.play_temperature)[0]
        if self._settings.fallback:
            found["falling_back"] = bool(mind.is_losing[0])
        if output.guess is not None:
            found["opponent_probabilities"] = output.guess[0].softmax(0).cpu().numpy()
        if output.step_weights is not None:
            found["attention"] = output.step_weights[0].mean(0).cpu().numpy()
        if output.predictor_weights is not None and output.head_gains is not None:
            shares = output.head_gains[0].abs() / output.head_gains[0].abs().sum()
            weights = (shares @ output.predictor_weights[0]).view(3, -1).T.cpu().numpy()
            found["predictor_attention"] = dict(zip(PREDICTOR_NAMES, weights, strict=True))
        return found

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        notes = Notes.blank(self._settings, len(obs))
        notes.state[:] = self._mind.state if self._mind and self._settings.rnn_hidden_size else 0
        with torch.no_grad():
            output = self.run(obs, notes, self.network.tensor(notes.state), learning=False)
            return self.q_values(output).cpu().numpy()

    def trace(self, seen: ObservationTensors, memory: Tensor | None) -> dict[str, Tensor]:
        settings = self._settings
        if settings.predictors or settings.fallback:
            raise InputError(
                "This agent's predictors and fallback are compiled code, which ONNX cannot hold. "
                "Use whyrl.load, or train with --preset classic."
            )
        frames = ObservationTensors(
            [
                part.reshape(-1, *image.shape)
                for part, image in zip(seen.pixels, self._frame.images, strict=True)
            ],
            None if seen.vector is None else seen.vector.reshape(-1, self._frame.vector_size),
        )
        tokens = self.network.trace(frames)[0].view(-1, settings.frame_stack, settings.width)
        output = self._body(tokens, None, tokens[:, 0, :0] if memory is None else memory)
        return {"scores": self.q_values(output)} | ({} if memory is None else {"next_memory": output.state})

    def consider(self, view: View, mind: RecurrentState) -> tuple[np.ndarray, Notes, Output]:
        """Moves `mind` on by a step. The values to act on are all equal where it falls back."""
        notes = mind.take_in(
            view if self._settings.is_recurrent else view._replace(elapsed=np.zeros(len(view.obs)))
        )
        with torch.no_grad():
            output = self.run(view.obs, notes, self.network.tensor(notes.state), learning=False)
            q_values = self.q_values(output).cpu().numpy()
        mind.state[:] = output.state.cpu().numpy()
        if self._settings.fallback:
            mind.intended[:] = masked_softmax(q_values, view.legal, self._settings.play_temperature)
            q_values[mind.is_losing] = 0
        return q_values, notes, output

    def run(self, obs: np.ndarray, notes: Notes, state: Tensor, *, learning: bool) -> Output:
        """`obs` and `notes` have a row for each step of each episode in `state`, time first."""
        network, match = self.network, None
        frames = obs.reshape(-1, self._frame.size)
        tokens = network.forward(frames, learning=learning)[0].view(len(obs), -1, self._settings.width)
        if self._settings.predictors:
            readings = network.tensor(notes.readings).float().mul_(1 / FEATURE_SCALE)
            their_last = network.tensor(obs[:, -NO_THROW - 1 : -1])
            match = Match(readings, network.tensor(notes.elapsed), network.tensor(notes.lead), their_last)
        return self._body(tokens, match, state)

    def q_values(self, output: Output) -> Tensor:
        payoff = self.expected_payoff(output)
        return output.values if payoff is None else output.values + payoff

    def expected_payoff(self, output: Output) -> Tensor | None:
        """[rows, throw]. Only its own loss teaches the guess, so this carries no gradient."""
        if output.guess is None or not self._settings.expected_payoff:
            return None
        return output.guess.detach().softmax(1) @ self._payoff / self.return_scale

    def identity_logits(self, output: Output) -> Tensor:
        assert self._body.identity is not None
        return self._body.identity(output.features)

    def newest_frames(self, obs: np.ndarray) -> np.ndarray:
        return obs[:, -self._frame.size :]

    def _choose(self, q_values: np.ndarray, legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if temperature := self._settings.play_temperature:
            return masked_sample(q_values, legal, self._choices, temperature, rng.random((len(legal), 1)))
        return masked_argmax(q_values, legal, self._choices)
