"""A learned model of which actions are legal."""

import numpy as np
import torch

from whyrl.causal.world_model.ensemble import WorldModel
from whyrl.core.spaces.actions import ActionLayout
from whyrl.core.spaces.sampling import masked_argmax
from whyrl.core.state import stateful
from whyrl.nets.flat_parameters import FlatModule
from whyrl.nets.layers.stacked_mlp import StackedMLP
from whyrl.nets.optimizer import Adam

_MASK_HIDDEN = (64, 64)


@stateful("network", "optimizer")
class ActionMaskModel:
    """Predicts the action mask of a state, since the real environment gives none for an imagined state."""

    def __init__(self, model: WorldModel, actions: ActionLayout, rng: np.random.Generator) -> None:
        self._model, self._actions = model, actions
        self._is_state = model.encoder.column_variable < len(model.schema.state)
        widths = [int(self._is_state.sum()), *_MASK_HIDDEN, actions.mask_size]
        self.network = FlatModule(StackedMLP(1, widths, rng))
        self.optimizer = Adam(self.network, epsilon=1e-8)

    def update(self, state: np.ndarray, legal: np.ndarray) -> None:
        """Take one gradient step on real states [batch, state variables] and masks [batch, mask size]."""
        target = torch.from_numpy(legal.astype(np.float32))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(self._logits(state), target)
        self.optimizer.step(loss, learning_rate=5e-3, max_norm=None)

    @torch.no_grad()
    def legal(self, state: np.ndarray) -> np.ndarray:
        """Return the predicted masks. The most probable value of each discrete choice is always legal."""
        logits, sizes = self._logits(state).numpy(), self._actions.discrete_sizes
        legal = logits > 0
        most_probable = masked_argmax(logits, np.ones_like(legal), sizes) + np.cumsum(sizes) - sizes
        np.put_along_axis(legal, most_probable, True, axis=1)
        return legal

    def _logits(self, state: np.ndarray) -> torch.Tensor:
        inputs = np.pad(state, ((0, 0), (0, len(self._model.schema.action))))
        columns = torch.from_numpy(self._model.encoder.encode(inputs)[self._is_state])
        return self.network.module.forward(columns[None])[0].T
