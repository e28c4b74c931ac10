"""Systems with a known graph: each variable decays, and is driven by noise and a tanh network of others."""

import numpy as np

from whyrl.causal.transitions import Schema, Transitions, block_indices
from whyrl.core.variables import Variable

_HIDDEN, _NOISE = 8, 0.3
_BURN_IN_STEPS, _PILOT_STEPS, _PILOTS = 100, 2000, 8


class RandomSystem:
    """Beside itself, each variable has 1 to 4 parents, some of which turn out to matter little.

    A system can drift to where its tanh units saturate, and then many parents have no effect. A `scaled`
    system cannot, because its networks divide each variable by its root mean square.
    """

    def __init__(self, variables: int, seed: int, *, scaled: bool) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._parents = np.zeros((variables, variables), bool)
        for row in range(variables):
            others = np.delete(np.arange(variables), row)
            self._parents[row, rng.choice(others, rng.integers(1, 5), replace=False)] = True
        self.edges = self._parents | np.eye(variables, dtype=bool)
        self.schema = Schema(tuple(Variable(f"x{number}") for number in range(variables)), (), ())
        self._input_weights = rng.standard_normal((variables, _HIDDEN, variables)) * self._parents[:, None]
        self._input_weights /= np.sqrt(self._parents.sum(1))[:, None, None]
        self._bias, self._output_weights = rng.standard_normal((2, variables, _HIDDEN)) * [
            [[0.5]],
            [[_HIDDEN**-0.5]],
        ]
        self._decay, self._scale = rng.uniform(0.5, 0.9, variables), np.ones(variables)
        for _ in range(_PILOTS * scaled):
            size = np.sqrt(np.square(self.simulate(_PILOT_STEPS).inputs).mean(0))
            self._scale = np.sqrt(self._scale * size)  # half way, since the size depends on the scale

    def simulate(self, steps: int) -> Transitions:
        """Simulate the system, and return `steps` transitions from after a burn-in."""
        state = np.zeros((_BURN_IN_STEPS + steps + 1, len(self._decay)))
        for time in range(1, len(state)):
            noise = _NOISE * self._rng.standard_normal(len(self._decay))
            state[time] = self._decay * state[time - 1] + self._drive(state[time - 1]) + noise
        state = state[_BURN_IN_STEPS:]
        return Transitions(state[:-1], state[1:], block_indices(np.arange(steps), num_envs=1))

    def true_strengths(self, states: np.ndarray) -> np.ndarray:
        """Return the strength of each edge between variables, in nats per step.

        It is measured by shuffling the part of the parent that the other variables do not predict.
        """
        precision = np.linalg.inv(np.cov(states.T))
        residuals, strengths = (states - states.mean(0)) @ precision / precision.diagonal(), []
        for row, column in np.argwhere(self._parents):
            shuffled = states.copy()
            shuffled[:, column] += self._rng.permutation(residuals[:, column]) - residuals[:, column]
            change = self._drive(states, row) - self._drive(shuffled, row)
            strengths.append(np.log1p(change.var() / 2 / _NOISE**2) / 2)
        return np.array(strengths)

    def _drive(self, state: np.ndarray, rows: int | slice = slice(None)) -> np.ndarray:
        bias = self._bias[rows]
        hidden = np.inner(state / self._scale, self._input_weights[rows]) + bias
        return (self._output_weights[rows] * (np.tanh(hidden) - np.tanh(bias))).sum(-1)
