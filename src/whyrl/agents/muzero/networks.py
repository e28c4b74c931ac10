"""MuZero's networks: representation h, dynamics g, prediction f, and an optional decoder.

Vector observations get MLPs, whose dynamics predict the change of the latent state, so that small steps are
easy to learn. Boards and images get residual networks, whose dynamics predict the next planes outright,
because each move flips a board to the other player's point of view.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from whyrl.agents.muzero.settings import MuZeroSettings
from whyrl.core.spaces.env_spaces import Spaces
from whyrl.core.spaces.observations import ObservationLayout
from whyrl.nets.layers.mlp import MLP
from whyrl.nets.layers.residual import BoardHead, ResidualTower
from whyrl.nets.network import Head, Network
from whyrl.search.latent_edges import Edges
from whyrl.search.latent_model import LATENT_LIMIT

REPRESENTATION = "representation"
_ACTION_PLANES = 4
_MAX_BOARD_SIDE = 19  # Up to this size, the latent planes have the size of the observation.
_MAX_LATENT_SIDE = 8  # A larger image is halved until it fits this.
_MAX_DECODED_SIDE = 32
_REWARD_HEAD_WIDTH = 32


def clip_latent(latent: Tensor) -> Tensor:
    """Clip latent states to a fixed range, in place of the paper's min-max scaling."""
    return nn.functional.hardtanh(latent, -LATENT_LIMIT, LATENT_LIMIT)


class PlaneNorm(nn.Module):
    """Layer normalisation of latent planes, without which convolutions would soon drive them to the clip."""

    def forward(self, planes: Tensor) -> Tensor:
        """Return `planes` [batch, channels, height, width] with mean 0 and variance 1 in each sample."""
        cells = planes.permute(0, 2, 3, 1)
        return nn.functional.layer_norm(cells, cells.shape[1:]).permute(0, 3, 1, 2)


class VectorDynamics(nn.Module):
    """The dynamics function g for a latent vector. Its MLP takes the latent state and an edge.

    An edge is an index [batch], which stands for its one-hot vector, or a vector [batch, edge size].
    """

    def __init__(self, mlp: MLP, *, latent_size: int, num_actions: int, num_outputs: int) -> None:
        super().__init__()
        self.mlp, self._output_sizes, self._num_actions = mlp, [latent_size, num_outputs], num_actions

    def forward(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next latent states, and [batch, outputs]: reward logits, and any turn logit.

        The turn logit exists in two-player games, and predicts whether the other player moves next.
        """
        if action.ndim == 1:
            action = latent.new_zeros(action.shape[0], self._num_actions).scatter_(1, action[:, None], 1.0)
        output = self.mlp.forward(torch.cat((latent, action), 1))
        change, step_output = output.split_with_sizes(self._output_sizes, 1)
        return clip_latent(latent + change), step_output


class PlaneDynamics(nn.Module):
    """The dynamics function g for latent planes. Each action is encoded by learned planes of its own."""

    def __init__(
        self, shape: tuple[int, int, int], *, blocks: int, num_actions: int, num_outputs: int
    ) -> None:
        super().__init__()
        channels, height, width = shape
        planes = 0.3 * torch.randn(num_actions, 1, 1, _ACTION_PLANES).repeat(1, height, width, 1)
        num_cells = height * width
        if num_actions in (num_cells, num_cells + 1):  # The actions are the cells, and perhaps a pass.
            cell_marks = torch.eye(num_actions, num_cells).view(-1, height, width, 1)
            planes = cell_marks.repeat(1, 1, 1, _ACTION_PLANES)
        elif num_actions == width:  # The actions may be the columns, as in Connect Four.
            planes[..., 0] = torch.eye(width)[:, None]
        self.action_planes = nn.Parameter(planes)
        self.tower = ResidualTower(channels + _ACTION_PLANES, blocks=blocks, channels=channels)
        self.project = nn.Conv2d(channels, channels, 1)
        self.reward_head = MLP(
            [2 * channels, _REWARD_HEAD_WIDTH, num_outputs], activation="relu", output_gain=0.0
        )
        self.norm = PlaneNorm()

    def forward(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next latent planes, and [batch, outputs]: reward logits, and any turn logit."""
        if action.ndim == 1:
            # Not plain indexing, whose gradient is summed in an order that varies between runs.
            planes = self.action_planes.index_select(0, action)
        else:
            planes = (action @ self.action_planes.flatten(1)).unflatten(1, self.action_planes.shape[1:])
        features = self.tower(torch.cat((latent, planes.permute(0, 3, 1, 2)), 1))
        cells = features.permute(0, 2, 3, 1).flatten(1, 2)  # [batch, height * width, channels]
        output = self.reward_head.forward(torch.cat((cells.mean(1), cells.max(1).values), 1))
        return self.norm(self.project(features)), output


class PlaneDecoder(nn.Module):
    """Reconstructs an image of `decoded_shape` (channels, height, width) from latent planes."""

    def __init__(self, channels: int, decoded_shape: tuple[int, int, int]) -> None:
        super().__init__()
        self._size = decoded_shape[1:]
        self.inner = nn.Conv2d(channels, channels, 3, padding=1)
        self.outer = nn.Conv2d(channels, decoded_shape[0], 1)

    def forward(self, latent: Tensor) -> Tensor:
        """Return the flattened images [batch, channels * height * width]."""
        if latent.shape[2:] != self._size:
            latent = nn.functional.interpolate(latent, self._size, mode="bilinear")
        return self.outer(self.inner(latent).relu_()).flatten(1)


def build_network(env_spaces: Spaces, settings: MuZeroSettings, edges: Edges, *, num_bins: int) -> Network:
    """Return the representation network, with the modules "dynamics", "prediction" and any "decoder".

    The prediction network outputs what `edges` describes, then `num_bins` logits of the value.
    """
    layout, num_actions, num_logits = env_spaces.observations, edges.size, edges.policy_size + edges.num_codes
    num_outputs = num_bins + 1 if env_spaces.num_players == 2 else num_bins  # the reward, and a turn logit
    parts: dict[str, nn.Module]
    if settings.is_residual(layout):
        planes, height, width = layout.images[0].shape
        encoder, shape = _plane_encoder(planes * layout.frames, height, width, settings)
        parts = {
            "dynamics": PlaneDynamics(
                shape, blocks=settings.blocks, num_actions=num_actions, num_outputs=num_outputs
            ),
            "prediction": BoardHead(shape[0], cells=shape[1] * shape[2], actions=num_logits, values=num_bins),
        }
        if settings.decoder:
            parts["decoder"] = PlaneDecoder(shape[0], _decoded_shapes(layout)[0])
        return Network(layout, settings, {REPRESENTATION: PlaneNorm()}, encoder=encoder, parts=parts)

    def mlp(inputs: int, outputs: int, *, gain: float) -> MLP:
        return MLP([inputs, *settings.hidden, outputs], activation=settings.activation, output_gain=gain)

    latent_size = settings.latent_size
    dynamics = mlp(latent_size + num_actions, latent_size + num_outputs, gain=0.01)
    parts = {
        "dynamics": VectorDynamics(
            dynamics, latent_size=latent_size, num_actions=num_actions, num_outputs=num_outputs
        ),
        "prediction": mlp(latent_size, num_logits + num_bins, gain=0.01),
    }
    if settings.decoder:
        decoded_size = sum(map(math.prod, _decoded_shapes(layout))) + len(layout.names)
        parts["decoder"] = mlp(latent_size, decoded_size, gain=0.1)
    return Network(layout, settings, {REPRESENTATION: Head(latent_size)}, parts=parts)


def decoder_target(network: Network, layout: ObservationLayout, obs: np.ndarray) -> Tensor:
    """Return [rows, size]: the latest frame's images, downsampled, followed by its normalised vector."""
    parts = []
    for image, (channels, height, width) in zip(layout.images, _decoded_shapes(layout), strict=True):
        latest_frame = network.scaled_pixels(obs, image)[:, -channels:]
        parts.append(nn.functional.adaptive_avg_pool2d(latest_frame, (height, width)).flatten(1))
    if layout.vector_size:
        vector = network.normalizer.apply(layout.vector(obs))
        parts.append(network.tensor(vector[:, -len(layout.names) :]))
    return torch.cat(parts, 1)


def _decoded_shapes(layout: ObservationLayout) -> list[tuple[int, int, int]]:
    """Return the channels, height and width at which the decoder reconstructs each image."""
    shapes = [image.shape for image in layout.images]
    return [(c, min(h, _MAX_DECODED_SIDE), min(w, _MAX_DECODED_SIDE)) for c, h, w in shapes]


def _plane_encoder(
    planes: int, height: int, width: int, settings: MuZeroSettings
) -> tuple[nn.Module, tuple[int, int, int]]:
    """Return the representation network for an image, and the shape of its latent planes."""
    layers: list[nn.Module] = []
    if max(height, width) > _MAX_BOARD_SIDE:
        while max(height, width) > _MAX_LATENT_SIDE:
            filters = settings.channels if layers else max(1, settings.channels // 2)
            downsample = nn.Conv2d(planes, filters, 3, stride=2, padding=1)
            nn.init.kaiming_normal_(downsample.weight, nonlinearity="relu")
            layers += [downsample, nn.ReLU(inplace=True)]
            planes, height, width = filters, (height + 1) // 2, (width + 1) // 2
    encoder = nn.Sequential(
        *layers, ResidualTower(planes, blocks=settings.blocks, channels=settings.channels)
    )
    return encoder.to(memory_format=torch.channels_last), (settings.channels, height, width)  # type: ignore[call-overload]
