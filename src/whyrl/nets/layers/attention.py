"""Multi-head self-attention (Vaswani et al. 2017) over a window of steps, read at the newest."""

import torch
from torch import Tensor, nn


class WindowAttention(nn.Module):
    """Only the newest step's query matters. So the key and value matrices are applied to that query and to
    its result, which is the same as applying them to every step, and a window's length cheaper."""

    def __init__(self, *, steps: int, width: int, heads: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.5 * torch.randn(steps, width))
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.key, self.value = (
            nn.Parameter(torch.randn(heads, width // heads, width) / width**0.5) for _ in range(2)
        )

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """From [batch, steps, width]: the result [batch, width], and the weights [batch, heads, steps]."""
        heads, head_width, width = self.key.shape
        tokens = tokens + self.positions
        query = self.query(tokens[:, -1]) @ (torch.block_diag(*self.key) / head_width**0.5)
        weights = torch.bmm(query.view(-1, heads, width), tokens.mT).softmax(-1)
        mixed = torch.bmm(weights, tokens).flatten(1) @ torch.block_diag(*self.value).T
        return self.output(mixed), weights
