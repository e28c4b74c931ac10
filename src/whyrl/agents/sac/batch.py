"""What the actor's loss takes beside the actor's output: the critics as a function of the action."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from whyrl.nets.network import Network

Backward = Callable[[np.ndarray], np.ndarray]
"""Maps a loss's gradient with respect to Q [batch, critics] to that for the action [batch, actions]."""


class QFunction(Protocol):
    """The critics' values [batch, critics] of any actions [batch, actions], in a fixed batch of states."""

    def __call__(self, action: Tensor) -> Tensor:
        """Return the values, differentiable with respect to the action."""

    def with_backward(self, action: np.ndarray) -> tuple[np.ndarray, Backward]:
        """Return the values and their backward pass, without autograd."""


class ActorBatch(NamedTuple):
    """The arguments of the actor's loss."""

    q_function: QFunction
    noise: np.ndarray  # [batch, actions] standard normal
    entropy_weight: float  # alpha in the paper


class CriticsAt:
    """The `QFunction` of a network of critics at the observations `obs`."""

    def __init__(self, critics: Network, obs: np.ndarray) -> None:
        self._critics, self._obs = critics, obs

    def __call__(self, action: Tensor) -> Tensor:
        """Return the values [batch, critics]. No gradient reaches the critics' own weights."""
        with self._critics.frozen():
            return torch.cat(self._critics.forward(self._obs, action, training=False), 1)

    def with_backward(self, action: np.ndarray) -> tuple[np.ndarray, Backward]:
        """Return the values [batch, critics] and their backward pass, compiled if possible."""
        if not self._critics.is_compiled:
            inputs = self._critics.tensor(action).requires_grad_()
            q = self(inputs)
            return (
                q.detach().cpu().numpy(),
                lambda gradient: (
                    torch.autograd.grad(q, inputs, self._critics.tensor(gradient))[0].cpu().numpy()
                ),
            )
        compiled = self._critics.compiled_pass(self._obs, action)

        def backward(gradient: np.ndarray) -> np.ndarray:
            return compiled.input_gradient(list(gradient.T[:, :, None]), action.shape[1])

        return np.concatenate(compiled.outputs, axis=1), backward
