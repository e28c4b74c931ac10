"""The forward pass of `AttentionNetwork` as one Numba call, reading the weights that PyTorch trains.

The batch is processed `WIDTH` rows at a time, one for each SIMD lane. A buffer is [features, WIDTH], flat.
"""

import numpy as np
from numba import njit

from whyrl.nets.kernels.mlp_inference import affine, tanh
from whyrl.nets.kernels.simd import WIDTH
from whyrl.system.jit import njit_without_allocation

_HALF, _ONE = np.float32(0.5), np.float32(1)
_kernel = njit_without_allocation(cache=True, error_model="numpy", fastmath={"contract"})


@_kernel
def _attend(scores: np.ndarray, is_parent: np.ndarray, num_states: int, total: np.ndarray) -> None:
    """Turn `scores` in place into attention times the number of parents. The action's weight comes last."""
    num_parents = _ONE
    # A softmax in which the action's score is 0. `total` holds the maximum first, and then the sum.
    for lane in range(WIDTH):
        scores[num_states * WIDTH + lane] = total[lane] = 0
    for state in range(num_states):
        num_parents += is_parent[state]
        for lane in range(WIDTH):
            offset = state * WIDTH + lane
            scores[offset] = scores[offset] if is_parent[state] else -np.inf
            total[lane] = max(total[lane], scores[offset])
    for state in range(num_states + 1):
        for lane in range(WIDTH):
            scores[state * WIDTH + lane] -= total[lane]
    for offset in range((num_states + 1) * WIDTH):
        half = tanh(_HALF * scores[offset])  # exp(x) = (1 + tanh(x/2)) / (1 - tanh(x/2)), which vectorises
        scores[offset] = (_ONE + half) / (_ONE - half)
    for lane in range(WIDTH):
        total[lane] = 0
    for state in range(num_states + 1):
        for lane in range(WIDTH):
            total[lane] += scores[state * WIDTH + lane]
    for state in range(num_states + 1):
        for lane in range(WIDTH):
            scores[state * WIDTH + lane] *= num_parents / total[lane]


@_kernel
def _decode(weights: np.ndarray, layers: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    """Run an MLP on `source`, which it overwrites, and leave the result in `target`."""
    for depth in range(len(layers)):
        affine(weights, layers[depth], source, target)
        if depth + 1 == len(layers):
            return
        for offset in range(layers[depth, 1] * WIDTH):
            half = _HALF * target[offset]
            source[offset] = half + half * tanh(half)  # SiLU


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def attention_forward(
    weights: np.ndarray,
    score_layers: np.ndarray,
    decoder_layers: np.ndarray,
    column_variable: np.ndarray,
    graph: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    """Return [members, outputs, width, batch] for `columns` [members, columns, batch].

    `score_layers` and `decoder_layers` are the layer tables of the two stacked MLPs, and `graph` is float32.
    """
    (num_members, num_columns, batch), num_outputs = columns.shape, len(graph)
    action_columns, num_states = score_layers[0, 0, 0], score_layers[0, 0, 1]
    size = WIDTH * max(num_columns + 1, decoder_layers[0, :, 1].max())
    inputs, source = np.zeros(size, np.float32), np.zeros(size, np.float32)
    target, total = np.zeros(size, np.float32), np.zeros(WIDTH, np.float32)
    result = np.empty((num_members, num_outputs, decoder_layers[0, -1, 1], batch), np.float32)
    for member in range(num_members):
        for start in range(0, batch, WIDTH):
            lanes = min(WIDTH, batch - start)
            for column in range(num_columns):
                for lane in range(lanes):
                    inputs[column * WIDTH + lane] = columns[member, column, start + lane]
            for output in range(num_outputs):
                network = member * num_outputs + output
                for index in range(action_columns):
                    column = num_columns - action_columns + index
                    is_parent = graph[output, column_variable[column]]
                    for lane in range(WIDTH):
                        source[index * WIDTH + lane] = is_parent * inputs[column * WIDTH + lane]
                affine(weights, score_layers[network, 0], source, target)
                _attend(target, graph[output], num_states, total)
                for column in range(num_columns):
                    is_parent = graph[output, column_variable[column]]
                    attention_offset = min(column_variable[column], num_states) * WIDTH
                    for lane in range(WIDTH):
                        offset = column * WIDTH + lane
                        source[offset] = is_parent * inputs[offset] * target[attention_offset + lane]
                _decode(weights, decoder_layers[network], source, target)
                for entry in range(result.shape[2]):
                    for lane in range(lanes):
                        result[member, output, entry, start + lane] = target[entry * WIDTH + lane]
    return result
