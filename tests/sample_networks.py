"""Custom encoders, as users write them."""

import torch
from torch import nn


class Moody(nn.Module):
    """Has randomness, running statistics, a frozen weight and an unused one: all must survive a resume."""

    def __init__(self, input_shape, width=8):
        super().__init__()
        self.frozen = nn.Linear(input_shape[0], width).requires_grad_(False)
        self.unused = nn.Linear(1, 1)
        self.layers = nn.Sequential(
            nn.Linear(width, width), nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Tanh()
        )

    def forward(self, inputs):
        return self.layers(self.frozen(inputs))


class Lazy(nn.Module):
    """Takes no input shape, and learns it from its first batch."""

    def __init__(self):
        super().__init__()
        self.layer = nn.LazyLinear(16)

    def forward(self, inputs):
        return self.layer(inputs.flatten(1)).tanh()


class ManyParts(nn.Module):
    """Takes a dict of two images and a vector."""

    def __init__(self, input_shape):
        super().__init__()
        assert input_shape == {"camera": (3, 9, 7), "depth": (2, 5, 5), "vector": (14,)}

    def forward(self, inputs):
        return torch.cat([part.flatten(1) for part in inputs.values()], 1)


class NotFlat(nn.Module):
    """Returns features of the wrong shape."""

    def forward(self, inputs):
        return inputs[:, None]


class GoesNaN(Lazy):
    """Returns NaN from its eleventh training pass on."""

    calls = 0

    def forward(self, inputs):
        self.calls += self.training
        return super().forward(inputs) * (float("nan") if self.calls > 10 else 1.0)
