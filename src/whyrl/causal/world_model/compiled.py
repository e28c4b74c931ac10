"""The forward pass of `trunks.Attending` as one compiled call, over the memory that torch trains."""

import numpy as np
from numba import njit

from whyrl.nets.kernels.mlp_inference import affine, tanh
from whyrl.nets.kernels.simd import WIDTH

_HALF, _ONE = np.float32(0.5), np.float32(1)
_helper = njit(cache=True, error_model="numpy", fastmath={"contract"}, _nrt=False)


@_helper
def _attend(scores: np.ndarray, is_parent: np.ndarray, states: int, total: np.ndarray) -> None:
    """Turns `scores` into attention, times the number that share it. The action's comes after the states'."""
    sharing = _ONE
    for lane in range(WIDTH):
        scores[states * WIDTH + lane] = total[lane] = 0
    for state in range(states):
        sharing += is_parent[state]
        for lane in range(WIDTH):
            at = state * WIDTH + lane
            scores[at] = scores[at] if is_parent[state] else -np.inf
            total[lane] = max(total[lane], scores[at])
    for state in range(states + 1):
        for lane in range(WIDTH):
            scores[state * WIDTH + lane] -= total[lane]
    for at in range((states + 1) * WIDTH):
        half = tanh(_HALF * scores[at])  # exp would not vectorise
        scores[at] = (_ONE + half) / (_ONE - half)
    for lane in range(WIDTH):
        total[lane] = 0
    for state in range(states + 1):
        for lane in range(WIDTH):
            total[lane] += scores[state * WIDTH + lane]
    for state in range(states + 1):
        for lane in range(WIDTH):
            scores[state * WIDTH + lane] *= sharing / total[lane]


@_helper
def _decode(weights: np.ndarray, layers: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    for depth in range(len(layers)):
        affine(weights, layers[depth], source, target)
        for at in range(layers[depth, 1] * WIDTH * (depth + 1 < len(layers))):
            half = _HALF * target[at]
            source[at] = half + half * tanh(half)  # SiLU


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def attention_forward(
    weights: np.ndarray,
    scoring: np.ndarray,
    decoding: np.ndarray,
    owner: np.ndarray,
    graph: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    """`scoring` and `decoding` are the two MLPs' layer tables, and `graph` is float32."""
    (members, width, batch), outputs = columns.shape, len(graph)
    action_columns, states = scoring[0, 0, 0], scoring[0, 0, 1]
    size = WIDTH * max(width + 1, decoding[0, :, 1].max())
    rows, source = np.zeros(size, np.float32), np.zeros(size, np.float32)
    target, total = np.zeros(size, np.float32), np.zeros(WIDTH, np.float32)
    result = np.empty((members, outputs, decoding[0, -1, 1], batch), np.float32)
    for member in range(members):
        for first in range(0, batch, WIDTH):
            lanes = min(WIDTH, batch - first)
            for column in range(width):
                for lane in range(lanes):
                    rows[column * WIDTH + lane] = columns[member, column, first + lane]
            for output in range(outputs):
                network = member * outputs + output
                for index in range(action_columns):
                    column = width - action_columns + index
                    seen = graph[output, owner[column]]
                    for lane in range(WIDTH):
                        source[index * WIDTH + lane] = seen * rows[column * WIDTH + lane]
                affine(weights, scoring[network, 0], source, target)
                _attend(target, graph[output], states, total)
                for column in range(width):
                    seen, share = graph[output, owner[column]], min(owner[column], states) * WIDTH
                    for lane in range(WIDTH):
                        at = column * WIDTH + lane
                        source[at] = seen * rows[at] * target[share + lane]
                _decode(weights, decoding[network], source, target)
                for entry in range(result.shape[2]):
                    for lane in range(lanes):
                        result[member, output, entry, first + lane] = target[entry * WIDTH + lane]
    return result
