"""A feature extractor of your own, which any algorithm can use in place of its default network.

whyrl train ppo cartpole --set encoder=examples/encoder.py:Residual --set encoder_args.width=32
"""

from torch import Tensor, nn


class Residual(nn.Module):
    """A linear layer followed by one residual block."""

    def __init__(self, input_shape: tuple[int, ...], width: int = 64) -> None:
        super().__init__()
        self.stem = nn.Linear(input_shape[0], width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU())

    def forward(self, inputs: Tensor) -> Tensor:
        """Return features [batch, width] for observations [batch, size]."""
        features = self.stem(inputs)
        return features + self.block(features)
