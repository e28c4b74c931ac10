"""MuZero's representation, dynamics, prediction and decoder: as MLPs, or residual for boards and pixels.

An MLP's dynamics add a change to the latent state, so that standing still is free and small steps are exact.
Planes are made anew instead, since a move turns a board round to the other player's side.
"""

import math

import torch
from torch import Tensor, nn

from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.nets.layers.mlp import MLP
from whyrl.nets.layers.residual import BoardHead, ResidualTower
from whyrl.nets.network import Head, Network
from whyrl.search.latent_model import LATENT_LIMIT

REPRESENTATION = "representation"
_ACTION_PLANES = 4
_LARGEST_LATENT_SIDE = 8  # Pixels are halved until they fit. A board keeps its cells.
_LARGEST_BOARD_SIDE = 19
_LARGEST_DECODED_SIDE = 32
_OUTCOME_WIDTH = 32


def clip_latent(latent: Tensor) -> Tensor:
    return nn.functional.hardtanh(latent, -LATENT_LIMIT, LATENT_LIMIT)


class Standardized(nn.Module):
    """Planes with a mean of 0 and a variance of 1. Convolutions would soon push them all to the limit."""

    def forward(self, planes: Tensor) -> Tensor:
        cells = planes.permute(0, 2, 3, 1)
        return nn.functional.layer_norm(cells, cells.shape[1:]).permute(0, 3, 1, 2)


class VectorDynamics(nn.Module):
    def __init__(self, mlp: MLP, *, latent_size: int, actions: int, outcomes: int) -> None:
        super().__init__()
        self.mlp, self._sizes, self._actions = mlp, [latent_size, outcomes], actions

    def forward(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The next latent state, and the outcome: the reward, then with two players a logit of passing."""
        one_hot = latent.new_zeros(action.shape[0], self._actions).scatter_(1, action[:, None], 1.0)
        change, outcome = self.mlp.forward(torch.cat((latent, one_hot), 1)).split_with_sizes(self._sizes, 1)
        return clip_latent(latent + change), outcome


class PlaneDynamics(nn.Module):
    """Each action has learned planes. Where the actions are the cells, they begin as a mark on that cell."""

    def __init__(self, shape: tuple[int, int, int], *, blocks: int, actions: int, outcomes: int) -> None:
        super().__init__()
        channels, height, width = shape
        planes = 0.3 * torch.randn(actions, 1, 1, _ACTION_PLANES).repeat(1, height, width, 1)
        if actions in (height * width, height * width + 1):
            planes = (
                torch.eye(actions, height * width).view(-1, height, width, 1).repeat(1, 1, 1, _ACTION_PLANES)
            )
        elif actions == width:  # Perhaps columns.
            planes[..., 0] = torch.eye(width)[:, None]
        self.action_planes = nn.Parameter(planes)
        self.tower = ResidualTower(channels + _ACTION_PLANES, blocks=blocks, channels=channels)
        self.project = nn.Conv2d(channels, channels, 1)
        self.outcome = MLP([2 * channels, _OUTCOME_WIDTH, outcomes], activation="relu", output_gain=0.0)
        self.standardize = Standardized()

    def forward(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        # index_select, because the gradient of plain indexing sums in an order that varies between runs.
        planes = self.action_planes.index_select(0, action).permute(0, 3, 1, 2)
        features = self.tower(torch.cat((latent, planes), 1))
        cells = features.permute(0, 2, 3, 1).flatten(1, 2)
        outcome = self.outcome.forward(torch.cat((cells.mean(1), cells.max(1).values), 1))
        return self.standardize(self.project(features)), outcome


class PlaneDecoder(nn.Module):
    def __init__(self, channels: int, decoded: tuple[int, int, int]) -> None:
        super().__init__()
        self._size = decoded[1:]
        self.inner = nn.Conv2d(channels, channels, 3, padding=1)
        self.outer = nn.Conv2d(channels, decoded[0], 1)

    def forward(self, latent: Tensor) -> Tensor:
        if latent.shape[2:] != self._size:
            latent = nn.functional.interpolate(latent, self._size, mode="bilinear")
        return self.outer(self.inner(latent).relu_()).flatten(1)


def decoded_shapes(env_spaces: Spaces) -> list[tuple[int, int, int]]:
    """The decoder draws each image of the latest frame, made small. After them comes that frame's vector."""
    shapes = [image.shape for image in env_spaces.observations.images]
    return [(c, min(h, _LARGEST_DECODED_SIDE), min(w, _LARGEST_DECODED_SIDE)) for c, h, w in shapes]


def build_network(env_spaces: Spaces, settings: MuZeroSettings, *, bins: int) -> Network:
    layout, actions = env_spaces.observations, env_spaces.actions.mask_size
    outcomes = bins + (env_spaces.num_players == 2)
    parts: dict[str, nn.Module]
    if settings.is_residual(layout, largest=math.inf):
        planes, height, width = layout.images[0].shape
        encoder, shape = _plane_encoder(planes * layout.frames, height, width, settings)
        parts = {
            "dynamics": PlaneDynamics(shape, blocks=settings.blocks, actions=actions, outcomes=outcomes),
            "prediction": BoardHead(shape[0], cells=shape[1] * shape[2], actions=actions, values=bins),
        }
        if settings.decoder:
            parts["decoder"] = PlaneDecoder(shape[0], decoded_shapes(env_spaces)[0])
        return Network(layout, settings, {REPRESENTATION: Standardized()}, encoder=encoder, parts=parts)

    def mlp(inputs: int, outputs: int, gain: float) -> MLP:
        return MLP([inputs, *settings.hidden, outputs], activation=settings.activation, output_gain=gain)

    size = settings.latent_size
    dynamics = mlp(size + actions, size + outcomes, 0.01)
    parts = {
        "dynamics": VectorDynamics(dynamics, latent_size=size, actions=actions, outcomes=outcomes),
        "prediction": mlp(size, actions + bins, 0.01),
    }
    if settings.decoder:
        decoded = sum(map(math.prod, decoded_shapes(env_spaces))) + len(layout.names)
        parts["decoder"] = mlp(size, decoded, 0.1)
    return Network(layout, settings, {REPRESENTATION: Head(size)}, parts=parts)


def _plane_encoder(
    planes: int, height: int, width: int, settings: MuZeroSettings
) -> tuple[nn.Module, tuple[int, int, int]]:
    layers: list[nn.Module] = []
    if max(height, width) > _LARGEST_BOARD_SIDE:
        while max(height, width) > _LARGEST_LATENT_SIDE:
            filters = settings.channels if layers else max(1, settings.channels // 2)
            halving = nn.Conv2d(planes, filters, 3, stride=2, padding=1)
            nn.init.kaiming_normal_(halving.weight, nonlinearity="relu")
            layers += [halving, nn.ReLU(inplace=True)]
            planes, height, width = filters, (height + 1) // 2, (width + 1) // 2
    encoder = nn.Sequential(
        *layers, ResidualTower(planes, blocks=settings.blocks, channels=settings.channels)
    )
    return encoder.to(memory_format=torch.channels_last), (settings.channels, height, width)  # type: ignore[call-overload]
