"""Systems with a known graph: each variable keeps part of itself and adds a noisy tanh network of others."""

import numpy as np

from whyrl.causal.transitions import Schema, Transitions, blocks_of
from whyrl.core.variables import Variable

_HIDDEN, _NOISE = 8, 0.3


def random_system(variables: int, steps: int, seed: int) -> tuple[Schema, Transitions, np.ndarray]:
    """And the true edges. Beside itself, each has 1 to 4 parents, some of which turn out to matter little."""
    rng = np.random.default_rng(seed)
    edges = np.zeros((variables, variables), bool)
    for row in range(variables):
        edges[row, rng.choice(np.delete(np.arange(variables), row), rng.integers(1, 5), replace=False)] = True
    inner = rng.standard_normal((variables, _HIDDEN, variables)) * edges[:, None]
    inner /= np.sqrt(edges.sum(1))[:, None, None]
    bias, outer = rng.standard_normal((2, variables, _HIDDEN)) * [[[0.5]], [[_HIDDEN**-0.5]]]
    kept, state = rng.uniform(0.5, 0.9, variables), np.zeros((steps + 101, variables))
    for time in range(1, len(state)):
        pushed = (outer * (np.tanh(inner @ state[time - 1] + bias) - np.tanh(bias))).sum(1)
        state[time] = kept * state[time - 1] + pushed + _NOISE * rng.standard_normal(variables)
    schema = Schema(tuple(Variable(f"x{number}") for number in range(variables)), (), ())
    data = Transitions(state[100:-1], state[101:], blocks_of(np.arange(steps), copies=1))
    return schema, data, edges | np.eye(variables, dtype=bool)
