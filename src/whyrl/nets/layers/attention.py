"""Multi-head self-attention (Vaswani et al. 2017) over a window of steps."""

import torch
from torch import Tensor, nn


class WindowAttention(nn.Module):
    """Self-attention with learned positions, computed only for the newest step of the window.

    With a single query, the key and value matrices can be applied to the query and to its result instead of
    to every step. That gives the same output, and is cheaper by a factor of the window's length.
    """

    def __init__(self, *, steps: int, width: int, heads: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.5 * torch.randn(steps, width))
        self.query, self.output = nn.Linear(width, width), nn.Linear(width, width)
        self.key, self.value = (
            nn.Parameter(torch.randn(heads, width // heads, width) / width**0.5) for _ in range(2)
        )

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output [batch, width] and weights [batch, heads, steps] for [batch, steps, width]."""
        heads, head_width, width = self.key.shape
        tokens = tokens + self.positions
        query = self.query(tokens[:, -1]) @ (torch.block_diag(*self.key) / head_width**0.5)
        weights = torch.bmm(query.view(-1, heads, width), tokens.mT).softmax(-1)
        mixed = torch.bmm(weights, tokens).flatten(1) @ torch.block_diag(*self.value).T
        return self.output(mixed), weights
