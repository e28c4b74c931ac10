"""Gradient steps on a PyTorch loss, with a checked shortcut for small MLPs.

On a small MLP, autograd's overhead is several times the arithmetic. So an algorithm may also supply the
gradient of its loss, derived by hand, and the MLP then learns through compiled kernels. The loss function
remains the definition: the shortcut is compared with autograd before it is used, and dropped if they differ.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from whyrl.core.errors import notice
from whyrl.nets.network import Network
from whyrl.nets.optimizer import Adam

# Catches a term that is switched on during training by something other than the loss's arguments.
RECHECK_EVERY = 1000  # steps

LossFunction = Callable[..., dict[str, Tensor]]
"""Maps `(outputs, *arguments)` to named scalar terms, whose sum is minimised.

`outputs` is a list with the output of each of the network's heads, followed by its free parameters.
"""


class CheckCase(NamedTuple):
    """Made-up inputs of a loss function, on which its hand-derived gradient is compared with autograd."""

    outputs: list[np.ndarray]
    arguments: tuple[Any, ...]
    tolerance: float = 1e-3  # relative to the norm of the gradient


class HandDerivedGradient(Protocol):
    """The gradient of one loss function with respect to the network's outputs, in NumPy."""

    def gradients(self, outputs: list[np.ndarray], /, *arguments: Any) -> list[np.ndarray]:
        """Return the gradient of the loss with respect to each of `outputs`."""

    def check_cases(self, rng: np.random.Generator, /, *arguments: Any) -> Iterator[CheckCase]:
        """Yield variations of `arguments` that reach every branch of the loss, the most typical one first."""


class StepResult(NamedTuple):
    """What one gradient step computed."""

    outputs: list[np.ndarray]  # of the network, before the step
    gradient_norm: float  # before clipping
    terms: dict[str, float]  # of the loss; empty unless a report was asked for


class LossMinimizer:
    """Trains a network on a loss function, by autograd or by a hand-derived gradient that matches it."""

    def __init__(
        self,
        network: Network,
        optimizer: Adam,
        loss_function: LossFunction,
        hand_derived: HandDerivedGradient | None,
    ) -> None:
        self._network, self._optimizer, self._loss_function = network, optimizer, loss_function
        self._hand_derived = hand_derived if network.is_compiled else None
        self._steps = 0  # in this process, so that the first step after a resume is checked too

    def step(
        self,
        obs: np.ndarray,
        *arguments: Any,
        learning_rate: float,
        max_norm: float | None,
        report: bool,
        action: np.ndarray | None = None,
        forward: Callable[[np.ndarray], list[Tensor]] | None = None,
    ) -> StepResult:
        """Take one step on `loss_function(network(obs, action), *arguments)`.

        `forward` replaces the network's own forward pass where autograd is used.
        """
        if self._steps % RECHECK_EVERY == 0:
            self._check_hand_derived(arguments)
        self._steps += 1

        if self._hand_derived:
            compiled = self._network.compiled_pass(obs, action)
            outputs = compiled.outputs
            gradients = self._hand_derived.gradients(outputs, *arguments)
            terms = self._loss_function(list(map(torch.from_numpy, outputs)), *arguments) if report else {}
            norm = self._optimizer.step_with_gradient(
                lambda flat_gradient: compiled.backward(gradients, flat_gradient),
                learning_rate=learning_rate,
                max_norm=max_norm,
            )
        else:
            network = self._network
            forward = forward or partial(
                network.forward, action=None if action is None else network.tensor(action)
            )
            tensors = [*forward(obs), *network.free_parameters]
            outputs = [tensor.detach().cpu().numpy().copy() for tensor in tensors]
            terms = self._loss_function(tensors, *arguments)
            norm = self._optimizer.step(total_loss(terms), learning_rate=learning_rate, max_norm=max_norm)
        return StepResult(
            outputs, norm, {name: term.item() for name, term in terms.items()} if report else {}
        )

    def _check_hand_derived(self, arguments: tuple[Any, ...]) -> None:
        """Switch to autograd for good if the hand-derived gradient is not that of the loss function.

        The real batch would not do: an edit to PPO's clipping, say, has no effect while every ratio is 1.
        The cases come from a generator of their own, so the check changes nothing that is learned.
        """
        if (hand_derived := self._hand_derived) is None:
            return
        cases = hand_derived.check_cases(np.random.default_rng(0), *arguments)
        if self._steps > 0:
            cases = islice(cases, 1)
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            if all(self._matches_autograd(hand_derived, case) for case in cases):
                return
        self._hand_derived = None
        notice(
            "The loss function has been edited: it does not match the hand-derived gradient that small MLPs "
            "learn by. Training uses autograd on the edited loss instead, which is slower."
        )

    def _matches_autograd(self, hand_derived: HandDerivedGradient, case: CheckCase) -> bool:
        outputs = [torch.tensor(output, requires_grad=True) for output in case.outputs]
        loss = total_loss(self._loss_function(outputs, *case.arguments))
        gradients = torch.autograd.grad(loss, [*outputs, *self._network.parameters()], allow_unused=True)
        if any(gradient is not None for gradient in gradients[len(outputs) :]):
            return False  # The loss reads the weights directly, as an L2 penalty does.
        expected = [
            np.zeros_like(output) if gradient is None else gradient.numpy()
            for output, gradient in zip(case.outputs, gradients, strict=False)
        ]
        actual = hand_derived.gradients(case.outputs, *case.arguments)
        # One output's gradient may be a sum that cancels, leaving only rounding errors of the others' size.
        floor = 0.1 * max(np.linalg.norm(gradient) for gradient in actual)
        return all(
            np.linalg.norm(by_hand - by_autograd) <= case.tolerance * max(np.linalg.norm(by_hand), floor)
            for by_hand, by_autograd in zip(actual, expected, strict=True)
        )


def total_loss(terms: dict[str, Tensor]) -> Tensor:
    """Return the sum of a loss's terms."""
    first, *rest = terms.values()
    return sum(rest, first)
