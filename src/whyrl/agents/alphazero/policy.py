"""AlphaZero's network, and the search that it guides."""

from typing import Any

import numpy as np
from torch import Tensor

from whyrl.agents.alphazero.settings import AlphaZeroSettings
from whyrl.core.records import View
from whyrl.core.rules import ObservedPositions, PlanningState
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.sampling import masked_argmax
from whyrl.core.state import stateful
from whyrl.nets.layers.residual import BoardHead, ResidualTower
from whyrl.nets.network import Head, Network, ObservationTensors
from whyrl.search.base import SearchAlgorithm, SearchResult, inspect_prediction
from whyrl.search.mcts import search
from whyrl.search.rules_model import RulesModel

_HEAD = "prediction"


@stateful("network", "return_scale")
class AlphaZeroPolicy:
    """Where there are no rules to search with, the network acts alone."""

    def __init__(self, env_spaces: Spaces, settings: AlphaZeroSettings) -> None:
        self._env_spaces, self._take_wins = env_spaces, settings.take_wins
        self._method = settings.search_algorithm(playing=True)
        self.network = _network(env_spaces, settings)
        self.return_scale = 1.0  # the unit of the values, in the environment's rewards

    def predict(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Logits [batch, actions] and values [batch]."""
        output = self.network.infer(_HEAD, obs)
        return output[:, :-1], np.tanh(output[:, -1]) if self._env_spaces.num_players == 2 else output[:, -1]

    def trainable_prediction(self, obs: np.ndarray) -> tuple[Tensor, Tensor]:
        return self._split(self.network.forward(obs)[0])

    def trace(self, seen: ObservationTensors, memory: Tensor | None) -> dict[str, Tensor]:
        logits, value = self._split(self.network.trace(seen)[0])
        return {"scores": logits, "value": value * self.return_scale}

    def search(
        self,
        planning_state: PlanningState,
        method: SearchAlgorithm | None = None,
        *,
        allowed: np.ndarray | None = None,
        **exploring: Any,
    ) -> SearchResult:
        model = RulesModel(
            planning_state.rules,
            planning_state.positions,
            self._judge,
            scale=self.return_scale,
            take_wins=self._take_wins,
            allowed=allowed,
        )
        return search(model, method or self._method, **exploring)

    def act(self, view: View) -> np.ndarray:
        if view.planning_state is None:
            return masked_argmax(
                self.predict(view.obs)[0], view.legal, self._env_spaces.actions.discrete_sizes
            )
        return self.search(view.planning_state, allowed=view.legal).action[:, None]

    def inspect(self, view: View) -> dict[str, Any]:
        logits, value = self.predict(view.obs)
        unaided = inspect_prediction(logits[0], view.legal[0], float(value[0]) * self.return_scale)
        if view.planning_state is None:
            return unaided
        found = self.search(view.planning_state, allowed=view.legal)
        return unaided | {"network_value": unaided["value"]} | found.inspect_first_root(self.return_scale)

    def action_scores(self, obs: np.ndarray) -> np.ndarray:
        return self.predict(obs)[0]

    def _split(self, output: Tensor) -> tuple[Tensor, Tensor]:
        return output[:, :-1], output[:, -1].tanh() if self._env_spaces.num_players == 2 else output[:, -1]

    def _judge(self, positions: np.ndarray, observed: ObservedPositions) -> tuple[np.ndarray, np.ndarray]:
        return self.predict(self._env_spaces.observations.encode_batch(observed.observation))


def _network(env_spaces: Spaces, settings: AlphaZeroSettings) -> Network:
    layout, actions = env_spaces.observations, env_spaces.actions.mask_size
    if not settings.is_residual(layout):
        return Network(layout, settings, {_HEAD: Head(actions + 1, gain=0.01)})
    planes, height, width = layout.images[0].shape
    tower = ResidualTower(planes, blocks=settings.blocks, channels=settings.channels)
    head = BoardHead(settings.channels, cells=height * width, actions=actions)
    return Network(layout, settings, {_HEAD: head}, encoder=tower)
