"""AlphaZero's network, and the search that it guides."""

from typing import Any

import numpy as np
from torch import Tensor

from whyrl.agents.alphazero.settings import AlphaZeroSettings
from whyrl.core.interface import Interface
from whyrl.core.records import View
from whyrl.core.rules import Sight, Situation
from whyrl.core.sampling import best_choices
from whyrl.core.state import stateful
from whyrl.nets.network import Head, Network, Seen
from whyrl.nets.residual import BoardHead, Tower
from whyrl.search.contract import Found, Method, unaided_view
from whyrl.search.rules_model import RulesModel
from whyrl.search.search import search

_HEAD = "prediction"


@stateful
class SearchPolicy:
    """Where there are no rules to search with, the network acts alone."""

    def __init__(self, interface: Interface, settings: AlphaZeroSettings) -> None:
        self._interface, self._take_wins = interface, settings.take_wins
        self._method = settings.method(playing=True)
        self.network = _network(interface, settings)
        self.return_scale = 1.0  # the unit of the values, in the environment's rewards

    def predict(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Logits [batch, actions] and values [batch]."""
        output = self.network.infer(_HEAD, obs)
        return output[:, :-1], np.tanh(output[:, -1]) if self._interface.players == 2 else output[:, -1]

    def trainable_prediction(self, obs: np.ndarray) -> tuple[Tensor, Tensor]:
        return self._split(self.network.forward(obs)[0])

    def trace(self, seen: Seen, memory: Tensor | None) -> dict[str, Tensor]:
        logits, value = self._split(self.network.trace(seen)[0])
        return {"scores": logits, "value": value * self.return_scale}

    def think(
        self,
        situation: Situation,
        method: Method | None = None,
        *,
        allowed: np.ndarray | None = None,
        **exploring: Any,
    ) -> Found:
        model = RulesModel(
            situation.rules,
            situation.positions,
            self._judge,
            scale=self.return_scale,
            take_wins=self._take_wins,
            allowed=allowed,
        )
        return search(model, method or self._method, **exploring)

    def act(self, view: View) -> np.ndarray:
        if view.situation is None:
            return best_choices(self.predict(view.obs)[0], view.legal, self._interface.actions.choices)
        return self.think(view.situation, allowed=view.legal).action[:, None]

    def inspect(self, view: View) -> dict[str, Any]:
        logits, value = self.predict(view.obs)
        unaided = unaided_view(logits[0], view.legal[0], float(value[0]) * self.return_scale)
        if view.situation is None:
            return unaided
        found = self.think(view.situation, allowed=view.legal)
        return unaided | {"network_value": unaided["value"]} | found.of_first_root(self.return_scale)

    def leanings(self, obs: np.ndarray) -> np.ndarray:
        return self.predict(obs)[0]

    def _split(self, output: Tensor) -> tuple[Tensor, Tensor]:
        return output[:, :-1], output[:, -1].tanh() if self._interface.players == 2 else output[:, -1]

    def _judge(self, positions: np.ndarray, sight: Sight) -> tuple[np.ndarray, np.ndarray]:
        return self.predict(self._interface.observations.encode_batch(sight.observation))


def _network(interface: Interface, settings: AlphaZeroSettings) -> Network:
    layout, actions = interface.observations, interface.actions.mask_size
    if not settings.is_residual(layout):
        return Network(layout, settings, {_HEAD: Head(actions + 1, gain=0.01)})
    planes, height, width = layout.images[0].shape
    tower = Tower(planes, blocks=settings.blocks, channels=settings.channels)
    head = BoardHead(settings.channels, cells=height * width, actions=actions)
    return Network(layout, settings, {_HEAD: head}, encoder=tower)
