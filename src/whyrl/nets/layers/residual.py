"""A residual tower for boards, and a head that reads a policy and a value off it.

There is no batch normalisation. Each block starts as the identity instead, which trains as well at these
depths, makes acting faster, and leaves one network where there would be two modes.
"""

import torch
from torch import Tensor, nn

_HEAD_PLANES = 8
_HEAD_WIDTH = 64


class ResidualTower(nn.Module):
    def __init__(self, planes: int, *, blocks: int, channels: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(planes, channels, 3, padding=1)
        self.inner = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(blocks))
        self.outer = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(blocks))
        for name, weights in self.named_parameters():
            if name.startswith("outer"):
                nn.init.zeros_(weights)
            elif weights.ndim > 1:
                nn.init.kaiming_normal_(weights, nonlinearity="relu")
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, planes: Tensor) -> Tensor:
        """[batch, channels, height, width]"""
        features = self.stem(planes).relu_()
        for inner, outer in zip(self.inner, self.outer, strict=True):
            features = outer(inner(features).relu_()).add_(features).relu_()
        return features


class BoardHead(nn.Module):
    """Gives [batch, actions + values]: the logits, then the value.

    Where the actions are the cells (and perhaps a pass), each cell also speaks for its own logit, so that
    what is learned in one place holds in all.
    """

    def __init__(self, channels: int, *, cells: int, actions: int, values: int = 1) -> None:
        super().__init__()
        self.narrow = nn.Linear(channels, _HEAD_PLANES)
        self.whole = nn.Linear(cells * _HEAD_PLANES + channels, _HEAD_WIDTH)
        self.output = nn.Linear(_HEAD_WIDTH, actions + values)
        self.per_cell = nn.Linear(channels, 1) if actions in (cells, cells + 1) else None
        for layer in filter(None, (self.output, self.per_cell)):  # The first policy is uniform.
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, features: Tensor) -> Tensor:
        cells = features.permute(0, 2, 3, 1).flatten(1, 2)
        summary = torch.cat((self.narrow(cells).relu_().flatten(1), cells.mean(1)), 1)
        output = self.output(self.whole(summary).relu_())
        if self.per_cell is None:
            return output
        return output + nn.functional.pad(self.per_cell(cells)[..., 0], (0, output.shape[1] - cells.shape[1]))
