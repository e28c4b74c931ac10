"""PPO's recurrent actor-critic policy."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.ppo.action_distribution import ACTOR_GAIN, ActionDistribution, initial_log_std
from whyrl.agents.ppo.settings import PPOSettings
from whyrl.core.records import View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.nets.layers.gru import GRU
from whyrl.nets.layers.mlp import MLP
from whyrl.nets.network import Head, Network, ObservationTensors


@stateful("network", "return_scale")
class RecurrentPPOPolicy:
    """An embedding of the observation and a GRU over it, which the actor and the critic both read."""

    def __init__(self, env_spaces: Spaces, settings: PPOSettings) -> None:
        actions, self._hidden_size = env_spaces.actions, settings.rnn_hidden_size
        self._gru = GRU(self._hidden_size, self._hidden_size)
        widths, activation = [2 * self._hidden_size, *settings.hidden[1:]], settings.activation
        num_outputs = actions.mask_size + actions.num_continuous
        self._actor = MLP([*widths, num_outputs], activation=activation, output_gain=ACTOR_GAIN)
        self._critic = MLP([*widths, 1], activation=activation, output_gain=1.0)
        self.network = Network(
            env_spaces.observations,
            settings.model_copy(update={"hidden": settings.hidden[:1]}),
            {"embedding": Head(self._hidden_size)},
            parts={"gru": self._gru, "actor": self._actor, "critic": self._critic},
            free_parameters=initial_log_std(actions, settings),
        )
        self._distribution = ActionDistribution(actions, self.network)
        self.return_scale = 1.0  # The critic's output times this is a return in the environment's rewards.
        self._rnn_state = self._initial_state(0)  # `act` gives it a row for each environment

    @property
    def distribution(self) -> ActionDistribution:
        """The action distribution that the actor's output parameterises."""
        return self._distribution

    @property
    def rnn_hidden_size(self) -> int:
        """The width of the GRU's hidden state."""
        return self._hidden_size

    def fork(self, seed: int | None) -> "RecurrentPPOPolicy":
        """Return a policy that shares these weights and has a fresh hidden state."""
        forked = copy.copy(self)
        forked._rnn_state = self._initial_state(0)
        return forked

    def act(self, view: View) -> np.ndarray:
        """Return the most likely legal action for each environment, and advance the hidden state."""
        actor_output, _, self._rnn_state = self.step(view, self._rnn_state)
        return self._distribution.mode(actor_output, view.legal)

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the value, the distribution and the action for a batch of one, leaving the state alone."""
        actor_output, value, _ = self.step(view, self._rnn_state)
        return {
            "value": float(value[0, 0] * self.return_scale),
            **self._distribution.describe(actor_output, view.legal),
            "choice": self._distribution.mode(actor_output, view.legal),  # what `act` would return
        }

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        """Return the actor's output if each row of `obs` were the next observation of the one episode."""
        rnn_state = self._rnn_state if len(self._rnn_state) else self._initial_state(1)
        return self.infer(obs, rnn_state.repeat(len(obs), 0), np.zeros((1, len(obs)), bool))[0]

    def trace(self, obs: ObservationTensors, rnn_state: Tensor) -> dict[str, Tensor]:
        """Return the actor's output and the next hidden state, using only operations that can be exported."""
        embedding = self.network.trace(obs)[0].tanh()
        next_state = self._gru(embedding[None], rnn_state)[0]
        return {"scores": self._actor(torch.cat((embedding, next_state), 1)), "next_memory": next_state}

    def step(self, view: View, rnn_state: np.ndarray) -> list[np.ndarray]:
        """Return the actor's output, the value and the next hidden state, after one step."""
        assert view.elapsed is not None
        if len(rnn_state) != len(view.obs):
            rnn_state = self._initial_state(len(view.obs))
        return self.infer(view.obs, rnn_state, view.elapsed[None] == 0)

    def infer(self, obs: np.ndarray, rnn_state: np.ndarray, first: np.ndarray) -> list[np.ndarray]:
        """Return what `unroll` does, as arrays and without gradients."""
        with torch.no_grad():
            return [output.cpu().numpy() for output in self.unroll(obs, rnn_state, first, training=False)]

    def unroll(
        self, obs: np.ndarray, rnn_state: np.ndarray, first: np.ndarray, *, training: bool
    ) -> list[Tensor]:
        """Return the actor's output, the value and the next hidden state, each [time * batch, ...].

        `obs` is [time * batch, obs_size], and `rnn_state` [batch, hidden] is the state before the first step.
        The state is reset where `first` [time, batch] says that an episode begins.
        """
        network = self.network
        embedding = network.forward(obs, training=training)[0].tanh()
        continues = network.tensor((~first[..., None]).astype(np.float32))
        states = self._gru(embedding.view(*first.shape, -1), network.tensor(rnn_state), continues)
        states = states.flatten(0, 1)
        features = torch.cat((embedding, states), 1)
        return [self._actor(features), self._critic(features), states]

    def _initial_state(self, batch_size: int) -> np.ndarray:
        return np.zeros((batch_size, self._hidden_size), np.float32)
