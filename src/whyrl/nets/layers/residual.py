"""A residual tower for board games, and a policy and value head for it, as in AlphaZero.

There is no batch normalisation. Each block is initialised as the identity instead, which trains as well at
these depths, makes acting faster, and needs no separate training and evaluation modes.
"""

import torch
from torch import Tensor, nn

_HEAD_PLANES = 8
_HEAD_WIDTH = 64


class ResidualTower(nn.Module):
    """A 3x3 convolution followed by residual blocks of two 3x3 convolutions each."""

    def __init__(self, planes: int, *, blocks: int, channels: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(planes, channels, 3, padding=1)
        # The first and the second convolution of each residual block.
        self.inner = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(blocks))
        self.outer = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(blocks))
        for name, weights in self.named_parameters():
            if name.startswith("outer"):
                nn.init.zeros_(weights)
            elif weights.ndim > 1:
                nn.init.kaiming_normal_(weights, nonlinearity="relu")
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, planes: Tensor) -> Tensor:
        """Return the features [batch, channels, height, width] of [batch, planes, height, width]."""
        features = self.stem(planes).relu_()
        for inner, outer in zip(self.inner, self.outer, strict=True):
            features = outer(inner(features).relu_()).add_(features).relu_()
        return features


class BoardHead(nn.Module):
    """A head that gives the policy's logits and the value from a residual tower's features.

    If the actions are the board's cells, and perhaps a pass, a 1x1 convolution adds to each cell's own logit,
    so that what is learned in one place carries over to the others.
    """

    def __init__(self, channels: int, *, cells: int, actions: int, values: int = 1) -> None:
        super().__init__()
        self.narrow = nn.Linear(channels, _HEAD_PLANES)  # a 1x1 convolution
        self.whole = nn.Linear(cells * _HEAD_PLANES + channels, _HEAD_WIDTH)  # sees the whole board
        self.output = nn.Linear(_HEAD_WIDTH, actions + values)
        self.per_cell = nn.Linear(channels, 1) if actions in (cells, cells + 1) else None
        for layer in filter(None, (self.output, self.per_cell)):  # The first policy is uniform.
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> Tensor:
        """Return [batch, actions + values]: the logits, and then the value."""
        cells = features.permute(0, 2, 3, 1).flatten(1, 2)
        summary = torch.cat((self.narrow(cells).relu_().flatten(1), cells.mean(1)), 1)
        output = self.output(self.whole(summary).relu_())
        if self.per_cell is None:
            return output
        cell_logits = self.per_cell(cells)[..., 0]
        return output + nn.functional.pad(cell_logits, (0, output.shape[1] - cells.shape[1]))
