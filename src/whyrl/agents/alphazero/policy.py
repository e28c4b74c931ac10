"""AlphaZero's policy-value network, and the search that it guides."""

from typing import Any

import numpy as np
from torch import Tensor

from whyrl.agents.alphazero.settings import AlphaZeroSettings
from whyrl.core.errors import InputError
from whyrl.core.records import View
from whyrl.core.rules import ObservedPositions, PlanningState
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import masked_argmax
from whyrl.core.state import stateful
from whyrl.nets.layers.ntuple import NTupleEncoder
from whyrl.nets.layers.residual import BoardHead, ResidualTower
from whyrl.nets.network import Head, Network, ObservationTensors
from whyrl.search import mcts
from whyrl.search.base import SearchAlgorithm, SearchModel, SearchResult, inspect_state
from whyrl.search.chance_model import ChanceModel
from whyrl.search.rules_model import RulesModel

_HEAD = "prediction"  # It outputs the policy logits, then the value, then any afterstate value.


@stateful("network", "return_scale")
class AlphaZeroPolicy:
    """Acts by a search over the environment's rules, or by the network alone where there are none."""

    def __init__(self, env_spaces: Spaces, settings: AlphaZeroSettings) -> None:
        self._env_spaces, self._take_wins = env_spaces, settings.take_wins
        self._solves, self._num_values = settings.solver and settings.take_wins, 1 + settings.afterstate_value
        self._bounded_value = env_spaces.num_players == 2  # A game's value goes through tanh.
        self._play_search = settings.search_algorithm(playing=True)
        self.network = _build_network(env_spaces, settings)
        self.return_scale = 1.0  # The network's values times this are in the environment's reward units.

    def predict(
        self, obs: np.ndarray, is_afterstate: np.ndarray | bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the policy logits [batch, actions] and the values [batch], without gradients."""
        output, count = self.network.infer(_HEAD, obs), self._num_values
        value = (
            output[:, -count]
            if is_afterstate is False
            else np.where(is_afterstate, output[:, -1], output[:, -count])
        )
        return output[:, :-count], np.tanh(value) if self._bounded_value else value

    def forward(self, obs: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the policy logits [batch, actions] and the values [batch, values], with gradients."""
        return self._split_output(self.network.forward(obs)[0])

    def search(
        self,
        planning_state: PlanningState,
        algorithm: SearchAlgorithm | None = None,
        *,
        allowed: np.ndarray | None = None,
        rng: np.random.Generator | None = None,
        temperature: float | np.ndarray = 1.0,
    ) -> SearchResult:
        """Search from a batch of positions, by default as in evaluation. `rng` adds exploration noise."""
        rules, positions, _ = planning_state
        algorithm, scale = algorithm or self._play_search, self.return_scale
        model: SearchModel
        if rules.chance:
            if self._num_values == 1:
                raise InputError("This game has chance, so alphazero needs afterstate_value=true.")
            samples = rng or np.random.default_rng(0)
            model = ChanceModel(
                rules, positions, self._evaluate_with_afterstates, samples, scale=scale, allowed=allowed
            )
        else:
            solves = self._solves and rules.decisive_moves(positions[:1]) is not None
            algorithm = algorithm._replace(solver=solves)
            model = RulesModel(
                rules,
                positions,
                self._evaluate_leaves,
                scale=scale,
                take_wins=self._take_wins,
                solves=solves,
                allowed=allowed,
            )
        return mcts.search(model, algorithm, rng=rng, temperature=temperature)

    def act(self, view: View) -> np.ndarray:
        """Return the best actions [num_envs, 1]."""
        if view.planning_state is None:
            logits, _ = self.predict(view.obs)
            return masked_argmax(logits, view.legal, self._env_spaces.actions.discrete_sizes)
        return self.search(view.planning_state, allowed=view.legal).action[:, None]

    def inspect(self, view: View) -> dict[str, Any]:
        """Return the network's prediction for a batch of one, and a search's statistics if it can run."""
        logits, value = self.predict(view.obs)
        result = None if view.planning_state is None else self.search(view.planning_state, allowed=view.legal)
        return inspect_state(logits, value, view.legal, result, scale=self.return_scale)

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        """Return the policy logits [batch, actions], without a search."""
        return self.predict(obs)[0]

    def trace(self, obs: ObservationTensors, rnn_state: Tensor | None) -> dict[str, Tensor]:
        """Return the logits and the value using only PyTorch operations, for export to ONNX."""
        logits, value = self._split_output(self.network.trace(obs)[0])
        return {"scores": logits, "value": value[:, 0] * self.return_scale}

    def _split_output(self, output: Tensor) -> tuple[Tensor, Tensor]:
        logits, values = output[:, : -self._num_values], output[:, -self._num_values :]
        return logits, values.tanh() if self._bounded_value else values

    def _evaluate_leaves(
        self, positions: np.ndarray, observed: ObservedPositions
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.predict(self._env_spaces.observations.encode_batch(observed.observation))

    def _evaluate_with_afterstates(
        self, positions: np.ndarray, observed: ObservedPositions
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.predict(
            self._env_spaces.observations.encode_batch(observed.observation), observed.terminal
        )


def _build_network(env_spaces: Spaces, settings: AlphaZeroSettings) -> Network:
    layout, num_actions = env_spaces.observations, env_spaces.actions.mask_size
    num_values = 1 + settings.afterstate_value
    if not settings.is_residual(layout):
        encoder = None
        if settings.network == "ntuple":
            shape = layout.images[0].shape
            encoder = NTupleEncoder(shape, length=settings.tuple_length, channels=settings.channels)
        return Network(layout, settings, {_HEAD: Head(num_actions + num_values, gain=0.01)}, encoder=encoder)
    planes, height, width = layout.images[0].shape
    tower = ResidualTower(planes, blocks=settings.blocks, channels=settings.channels)
    head = BoardHead(settings.channels, cells=height * width, actions=num_actions, values=num_values)
    return Network(layout, settings, {_HEAD: head}, encoder=tower)
