"""PPO with a GRU, which the actor and the critic share.

A stretch is cut into trails. Each is learned from as a whole, from the memory that the policy had there.
"""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from whyrl.agents.ppo.action_distribution import ACTOR_GAIN, ActionDistribution, noise_parameters
from whyrl.agents.ppo.sampler import leads_out_of_sight
from whyrl.agents.ppo.settings import PPOSettings
from whyrl.core.records import Experience, View
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.state import stateful
from whyrl.nets.compiled_pass import Pass, TorchPass
from whyrl.nets.layers.gru import GRU
from whyrl.nets.layers.mlp import MLP
from whyrl.nets.network import Head, Network, ObservationTensors


@stateful("network", "return_scale")
class RecurrentPolicy:
    def __init__(self, env_spaces: Spaces, settings: PPOSettings) -> None:
        actions, self._width = env_spaces.actions, settings.rnn_hidden_size
        self._memory = GRU(self._width, self._width)
        widths, activation = [2 * self._width, *settings.hidden[1:]], settings.activation
        self._actor = MLP(
            [*widths, actions.mask_size + actions.num_continuous],
            activation=activation,
            output_gain=ACTOR_GAIN,
        )
        self._critic = MLP([*widths, 1], activation=activation, output_gain=1.0)
        self.network = Network(
            env_spaces.observations,
            settings.model_copy(update={"hidden": settings.hidden[:1]}),
            {"entry": Head(self._width)},
            parts={"memory": self._memory, "actor": self._actor, "critic": self._critic},
            free_parameters=noise_parameters(actions, settings),
        )
        self._outputs = ActionDistribution(actions, self.network)
        self.return_scale = 1.0  # the critic's unit, in the environment's rewards
        self._state = np.zeros((0, self._width), np.float32)

    @property
    def outputs(self) -> ActionDistribution:
        return self._outputs

    @property
    def rnn_hidden_size(self) -> int:
        return self._width

    def fork(self, seed: int | None) -> "RecurrentPolicy":
        player = copy.copy(self)
        player._state = self._state[:0]
        return player

    def act(self, view: View) -> np.ndarray:
        output, _, self._state = self.step(view, self._state)
        return self._outputs.most_likely(output, view.legal)

    def inspect(self, view: View) -> dict[str, Any]:
        output, value, _ = self.step(view, self._state)
        found = {
            "value": float(value[0, 0] * self.return_scale),
            **self._outputs.describe(output, view.legal),
        }
        return found | {"choice": self._outputs.most_likely(output, view.legal)}

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        state = self._state if len(self._state) else np.zeros((1, self._width), np.float32)
        return self.infer(obs, state.repeat(len(obs), 0), np.zeros((1, len(obs)), bool))[0]

    def trace(self, seen: ObservationTensors, memory: Tensor) -> dict[str, Tensor]:
        entry = self.network.trace(seen)[0].tanh()
        memory = self._memory(entry[None], memory)[0]
        return {"scores": self._actor(torch.cat((entry, memory), 1)), "next_memory": memory}

    def step(self, view: View, state: np.ndarray) -> list[np.ndarray]:
        assert view.elapsed is not None
        if len(state) != len(view.obs):
            state = np.zeros((len(view.obs), self._width), np.float32)
        return self.infer(view.obs, state, view.elapsed[None] == 0)

    def infer(self, obs: np.ndarray, state: np.ndarray, first: np.ndarray) -> list[np.ndarray]:
        with torch.no_grad():
            return [part.cpu().numpy() for part in self.run(obs, state, first, learning=False)]

    def run(self, obs: np.ndarray, state: np.ndarray, first: np.ndarray, *, learning: bool) -> list[Tensor]:
        """The actor's and critic's outputs, and the memory after each step. `first` is [time, batch]."""
        network = self.network
        entry = network.forward(obs, learning=learning)[0].tanh()
        keeps = network.tensor((~first[..., None]).astype(np.float32))
        states = self._memory(entry.view(*first.shape, -1), network.tensor(state), keeps).flatten(0, 1)
        features = torch.cat((entry, states), 1)
        return [self._actor(features), self._critic(features), states]


@stateful("state", "states", "first")
class TrailReader:
    def __init__(self, policy: RecurrentPolicy, settings: PPOSettings) -> None:
        self._policy, length, num_envs = policy, settings.rollout_steps, settings.num_envs
        self._trail_steps = max(steps for steps in range(1, settings.unroll_steps + 1) if length % steps == 0)
        self.state = np.zeros((num_envs, settings.rnn_hidden_size), np.float32)  # that it acts on next
        # The memory before each step of the latest stretch, and last what the next stretch begins with.
        self.states = np.zeros((length + 1, num_envs, settings.rnn_hidden_size), np.float32)
        self.first = np.zeros((length, num_envs), bool)

    @property
    def trail_steps(self) -> int:
        return self._trail_steps

    def explore(self, view: View, rng: np.random.Generator) -> np.ndarray:
        output, _, self.state[:] = self._policy.step(view, self.state)
        return self._policy.outputs.sample(output, view.legal, rng)

    def values(self, stretch: Experience) -> tuple[np.ndarray, np.ndarray]:
        self.first[:], self.states[0] = stretch.first, self.states[-1]
        _, value, states = self._policy.infer(stretch.flat().obs, self.states[0], self.first)
        self.states[1:] = states.reshape(*self.first.shape, -1)
        self.state[:] = self.states[-1]
        value, unknown = value.reshape(self.first.shape).astype(float), leads_out_of_sight(stretch)
        final_value, goes_on = np.roll(value, -1, axis=0), np.zeros((1, unknown.sum()), bool)
        final_value[unknown] = self._policy.infer(
            stretch.final_obs[unknown], self.states[1:][unknown], goes_on
        )[1][:, 0]
        return value, final_value

    def actor_outputs(self, obs: np.ndarray) -> np.ndarray:
        return self._policy.infer(obs, self.states[0], self.first)[0]

    def forward(self, obs: np.ndarray, rows: np.ndarray) -> Pass:
        state = self.states.reshape(-1, self.states.shape[2])[rows[0]]
        return TorchPass(self._policy.run(obs, state, self.first.ravel()[rows], learning=True)[:2])
