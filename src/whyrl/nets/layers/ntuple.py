"""An encoder for boards that looks up the pattern on each short line of cells, as n-tuple networks do.

An n-tuple network (Lucas 2008) sums one weight for each pattern. Here each pattern has an embedding, which
all lines of one direction share, and an MLP reads the embeddings of all lines.
"""

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from whyrl.core.errors import InputError

_MAX_WEIGHTS = 10**8
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


def board_lines(height: int, width: int, length: int) -> list[np.ndarray]:
    """Return, for each direction, the cells [lines, length] of the straight lines that fit on the board."""
    starts, steps = np.indices((height, width)).reshape(2, -1, 1), np.arange(length)
    lines = []
    for down, right in _DIRECTIONS:
        row, column = starts[0] + down * steps, starts[1] + right * steps
        fits = ((row < height) & (column >= 0) & (column < width)).all(1)
        lines.append((row * width + column)[fits])
    return lines


class NTupleEncoder(nn.Module):
    """Maps planes to the embedding of each line's pattern, followed by the planes themselves.

    A cell holds the first plane that is positive there, or none.
    """

    place_values: Tensor
    first_rows: Tensor
    plane_codes: Tensor

    def __init__(self, shape: tuple[int, ...], *, length: int, channels: int) -> None:
        super().__init__()
        planes, height, width = shape
        length = min(length, max(height, width))
        num_patterns, lines = (planes + 1) ** length, board_lines(height, width, length)
        # At least 8 channels are counted, so that float32 holds the number of every row exactly.
        if len(lines) * num_patterns * max(channels, 8) > _MAX_WEIGHTS:
            raise InputError(
                f"Lines of {length} cells with {planes} planes have too many patterns: their embeddings may "
                f"take {_MAX_WEIGHTS:,} weights. Lower tuple_length or channels."
            )
        cells = np.concatenate(lines)
        place_values = np.zeros((height * width, len(cells)), np.float32)
        place_values[cells, np.arange(len(cells))[:, None]] = (planes + 1) ** np.arange(length)
        first_rows = np.repeat(num_patterns * np.arange(len(lines)), [len(each) for each in lines])
        for name, values in {
            "place_values": place_values,
            "first_rows": first_rows,
            "plane_codes": np.arange(planes, 0, -1)[:, None, None],
        }.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self._cells, self._first_rows = cells, first_rows
        self.embeddings = nn.Parameter(0.1 * torch.randn(len(lines) * num_patterns, channels))

    def forward(self, planes: Tensor) -> Tensor:
        """Return the features [batch, features] of [batch, planes, height, width]."""
        codes = (planes.contiguous().sign() * self.plane_codes).amax(1).relu_().flatten(1)
        # The sums are whole numbers below 2**24, which float32 holds exactly.
        rows = torch.addmm(self.first_rows, codes, self.place_values).long()
        embedded = self.embeddings.index_select(0, rows.flatten()).view(planes.shape[0], -1)
        return torch.cat((embedded, planes.flatten(1)), 1)

    def infer(self, planes: np.ndarray) -> np.ndarray:
        """Return what `forward` does for planes that need no scaling, several times as fast, on the CPU."""
        flat = np.ascontiguousarray(planes, np.float32).reshape(*planes.shape[:2], -1)
        return _encode(flat, self._cells, self._first_rows, self.embeddings.detach().numpy())


@njit(cache=True)
def _encode(planes: np.ndarray, cells: np.ndarray, first_rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the features of `planes` [batch, planes, cells], for the lines with these `cells`."""
    batch_size, num_planes, num_cells = planes.shape
    (num_lines, length), width = cells.shape, table.shape[1]
    features = np.empty((batch_size, num_lines * width + num_planes * num_cells), np.float32)
    codes = np.empty(num_cells, np.int64)
    for board in range(batch_size):
        codes[:] = 0
        for plane in range(num_planes):
            source, target = planes[board, plane], features[board, num_lines * width + plane * num_cells :]
            for cell in range(num_cells):
                target[cell] = source[cell]
                codes[cell] = max(codes[cell], (num_planes - plane) * (source[cell] > 0))
        for line in range(num_lines):
            pattern = 0
            for place in range(length - 1, -1, -1):
                pattern = pattern * (num_planes + 1) + codes[cells[line, place]]
            row, start = np.uint64(first_rows[line] + pattern), np.uint64(line * width)
            for channel in range(np.uint64(width)):  # Unsigned indices need no check for wrapping around.
                features[board, start + channel] = table[row, channel]
    return features
